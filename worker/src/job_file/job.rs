//! One `[jobs.NAME]` table.

use std::collections::BTreeMap;

use drumlin_activities::{Age, AgeLimit, AgeUnit, Backfill, ChildPolicy, Fill, Job, Work, nearest};
use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::Spanned;

use super::backfill::{self, FetchTable, Order};
use super::{Defined, Mistake, times};

const LONGEST_NAME: usize = 64;
const MAX_FAMILY_ROWS: u64 = 100_000;
/// Unless the job says otherwise, the cap in bytes rises with the cap in rows.
const FAMILY_BYTES_A_ROW: u64 = 1024;
const LEAST_FAMILY_BYTES: u64 = 100 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Archive,
    Backfill,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Strategy {
    Rows,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JobTable {
    kind: Kind,
    strategy: Option<Strategy>,
    source: Spanned<String>,
    to: Option<Spanned<String>>,
    table: String,
    age_column: Option<Spanned<String>>,
    older_than: Option<Spanned<toml::Value>>,
    before: Option<Spanned<toml::Value>>,
    age_unit: Option<Spanned<AgeUnit>>,
    time_zone: Option<Spanned<String>>,
    #[serde(rename = "where")]
    filter: Option<Spanned<String>>,
    #[serde(default)]
    all_rows: bool,
    #[serde(default)]
    children: BTreeMap<String, ChildPolicy>,
    #[serde(default)]
    links: Vec<Spanned<String>>,
    #[serde(default)]
    allow_triggers: Vec<String>,
    max_family_rows: Option<std::num::NonZeroU32>,
    max_family_bytes: Option<std::num::NonZeroU32>,
    set: Option<Spanned<BTreeMap<String, String>>>,
    fetch: Option<FetchTable>,
    #[serde(default)]
    add_column: BTreeMap<String, Spanned<String>>,
    order: Option<Order>,
    max_rejects: Option<u64>,
}

impl JobTable {
    pub fn into_job(
        self,
        name: Spanned<String>,
        connections: &BTreeMap<String, Defined>,
    ) -> Result<Job, Mistake> {
        // The name is a folder in the store.
        let is_plain = |(at, letter): (usize, char)| {
            letter.is_ascii_alphanumeric() || (at > 0 && "-_.".contains(letter))
        };
        if !(1..=LONGEST_NAME).contains(&name.get_ref().len()) || !name.get_ref().char_indices().all(is_plain)
        {
            let rule = format!(
                "a job's name is a letter or digit, then up to {} letters, digits, `-`, `_` or `.`",
                LONGEST_NAME - 1
            );
            return Err(Mistake::at(&name, rule));
        }
        let work = self.work(&name, connections)?;
        let age = self.age()?;
        let filter = self.filter.as_ref().map(|filter| match plain_sql(filter.get_ref()).as_str() {
            "" => Err(Mistake::at(filter, "`where` is empty; remove it, or give a condition")),
            condition => Ok(condition.to_owned()),
        });
        match (age.is_some() || filter.is_some(), self.all_rows) {
            (false, false) if self.fetch.is_none() => {
                let advice =
                    "give `age_column` with `older_than` or `before`, or `where`; or say `all_rows = true`";
                return Err(Mistake::at(&name, format!("job `{name}` has no condition; {advice}")));
            }
            (true, true) => {
                return Err(Mistake::at(
                    &name,
                    format!("job `{name}` has both a condition and `all_rows`; keep one"),
                ));
            }
            _ => {}
        }
        let links = self
            .links
            .iter()
            .map(|link| link.get_ref().parse().map_err(|message: String| Mistake::at(link, message)));
        let max_family_rows = self.max_family_rows.map_or(MAX_FAMILY_ROWS, |rows| rows.get().into());
        let family_bytes = (max_family_rows * FAMILY_BYTES_A_ROW).max(LEAST_FAMILY_BYTES);
        Ok(Job {
            source: defined(&self.source, connections)?.connection.clone(),
            work,
            all_rows: self.all_rows,
            links: links.collect::<Result<_, _>>()?,
            name: name.into_inner(),
            table: self.table.trim().to_owned(),
            age,
            filter: filter.transpose()?,
            children: self.children,
            allow_triggers: self.allow_triggers,
            max_family_rows,
            max_family_bytes: self.max_family_bytes.map_or(family_bytes, |bytes| bytes.get().into()),
        })
    }

    fn work(&self, name: &Spanned<String>, connections: &BTreeMap<String, Defined>) -> Result<Work, Mistake> {
        let of_an_archive = [
            ("to", self.to.is_some()),
            ("strategy", self.strategy.is_some()),
            ("children", !self.children.is_empty()),
            ("links", !self.links.is_empty()),
            ("allow_triggers", !self.allow_triggers.is_empty()),
            ("max_family_rows", self.max_family_rows.is_some()),
            ("max_family_bytes", self.max_family_bytes.is_some()),
        ];
        let of_a_backfill = [
            ("set", self.set.is_some()),
            ("fetch", self.fetch.is_some()),
            ("add_column", !self.add_column.is_empty()),
            ("order", self.order.is_some()),
            ("max_rejects", self.max_rejects.is_some()),
        ];
        let (kind, foreign) = match self.kind {
            Kind::Archive => ("an archive", &of_a_backfill[..]),
            Kind::Backfill => ("a backfill", &of_an_archive[..]),
        };
        if let Some((key, _)) = foreign.iter().find(|(_, is_given)| *is_given) {
            return Err(Mistake::at(name, format!("job `{name}` is {kind}, which takes no `{key}`")));
        }
        Ok(match (&self.kind, &self.to) {
            (Kind::Archive, Some(to)) => Work::Archive { to: defined(to, connections)?.connection.clone() },
            (Kind::Archive, None) => return Err(Mistake::at(name, "missing key `to`")),
            (Kind::Backfill, _) => Work::Backfill(self.backfill(name, connections)?),
        })
    }

    fn backfill(
        &self,
        name: &Spanned<String>,
        connections: &BTreeMap<String, Defined>,
    ) -> Result<Backfill, Mistake> {
        let fill = match (&self.set, &self.fetch) {
            (Some(set), None) if !set.get_ref().is_empty() => Fill::Set(
                set.get_ref().iter().map(|(column, sql)| (column.clone(), plain_sql(sql))).collect(),
            ),
            (None, Some(fetch)) => {
                let Defined { connection, table, function } = defined(&fetch.api, connections)?;
                let api = backfill::api(connection.clone(), table, function.clone());
                Fill::Fetch(Box::new(
                    api.and_then(|api| fetch.to_fetch(api))
                        .map_err(|message| Mistake::at(&fetch.api, message))?,
                ))
            }
            _ => return Err(Mistake::at(name, format!("job `{name}` needs either `set` or `fetch`"))),
        };
        let mut add_columns = BTreeMap::new();
        for (column, sql_type) in &self.add_column {
            backfill::check_type(sql_type.get_ref()).map_err(|message| Mistake::at(sql_type, message))?;
            add_columns.insert(column.clone(), sql_type.get_ref().trim().to_owned());
        }
        Ok(Backfill {
            fill,
            add_columns,
            newest_first: self.order == Some(Order::Newest),
            max_rejects: self.max_rejects,
        })
    }

    fn age(&self) -> Result<Option<Age>, Mistake> {
        let Some(column) = &self.age_column else {
            let older_than =
                self.older_than.as_ref().map(Spanned::span).or(self.before.as_ref().map(Spanned::span));
            let needless = older_than
                .or(self.age_unit.as_ref().map(Spanned::span))
                .or(self.time_zone.as_ref().map(Spanned::span));
            return needless.map_or(Ok(None), |place| {
                Err(Mistake { place, message: "this needs an `age_column`".into() })
            });
        };
        let zone = self.time_zone.as_ref().map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name.get_ref()).map_err(|_| {
                Mistake::at(name, format!("`{name}` is no time zone; write one such as Europe/Oslo"))
            })
        })?;
        let limit = match (&self.older_than, &self.before) {
            (Some(span), None) => AgeLimit::OlderThan(
                times::span(&times::text(span.get_ref())).map_err(|message| Mistake::at(span, message))?,
            ),
            (None, Some(time)) => AgeLimit::Before(
                times::instant(time.get_ref(), &zone).map_err(|message| Mistake::at(time, message))?,
            ),
            _ => return Err(Mistake::at(column, "`age_column` needs either `older_than` or `before`")),
        };
        Ok(Some(Age {
            column: column.get_ref().trim().to_owned(),
            limit,
            unit: self.age_unit.as_ref().map(|unit| *unit.get_ref()),
            zone,
        }))
    }
}

fn plain_sql(written: &str) -> String {
    written.trim().trim_end_matches(';').trim_end().replace("\r\n", "\n")
}

fn defined<'a>(
    named: &Spanned<String>,
    connections: &'a BTreeMap<String, Defined>,
) -> Result<&'a Defined, Mistake> {
    connections.get(named.get_ref()).ok_or_else(|| {
        let known = connections.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        // An address here may hold a password.
        let shown = if named.get_ref().contains(':') { "an address" } else { named.get_ref() };
        Mistake::at(
            named,
            format!(
                "`{shown}` is not one of the [connections] ({known}){}",
                nearest(shown, connections.keys())
            ),
        )
    })
}
