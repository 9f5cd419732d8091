//! The keys that say which rows of which tables a job is for.

use drumlin_activities::{Age, AgeLimit, AgeUnit, ExistingRows, Part};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::keys::JobTable;
use super::mistake::Mistake;
use super::schema::Words;
use super::shorthand::{Shorthand, TextOr};
use super::times;

const MOST_TABLES: usize = 500;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    /// `table` or `schema.table`.
    table: String,
    /// In place of the job's `age_column`.
    #[schemars(with = "Option<String>")]
    age_column: Option<Spanned<String>>,
    /// In place of the job's `older_than` or `before`, as "30 days".
    #[schemars(with = "Option<String>")]
    older_than: Option<Spanned<toml::Value>>,
    /// In place of the job's `older_than` or `before`, as 2025-01-31.
    #[schemars(with = "Option<String>")]
    before: Option<Spanned<toml::Value>>,
    /// What a numeric `age_column` counts since 1970.
    #[schemars(with = "Option<Words<AgeUnit>>")]
    age_unit: Option<Spanned<AgeUnit>>,
    /// Adds `age_column` if it is missing, and says when the rows that are there expire.
    #[schemars(with = "Option<Words<ExistingRows>>")]
    add_age_column: Option<Spanned<ExistingRows>>,
    /// A SQL condition, which is added to the job's.
    #[serde(rename = "where")]
    #[schemars(with = "Option<String>")]
    filter: Option<Spanned<String>>,
    /// Selects this table's rows at any age.
    #[serde(default)]
    all_rows: bool,
}

impl Shorthand for Selection {
    const EXPECTING: &str = "a table's name, or { table = …, age_column = … }";

    fn from_text(table: String) -> Self {
        Self { table, ..Self::default() }
    }
}

impl JobTable {
    /// At least one.
    pub fn parts(&self, name: &Spanned<String>, zone: &TimeZone) -> Result<Vec<Part>, Mistake> {
        let mut own = Selection {
            table: self.table.clone().unwrap_or_default(),
            age_column: self.age_column.clone(),
            older_than: self.older_than.clone(),
            before: self.before.clone(),
            age_unit: self.age_unit.clone(),
            add_age_column: self.add_age_column.clone(),
            filter: self.filter.clone(),
            all_rows: self.all_rows,
        };
        let job = Spanned::new(name.span(), format!("job `{name}`"));
        match (&self.table, &self.tables) {
            (None, None) if self.function && self.older_than.is_some() != self.before.is_some() => {
                own.age_column = Some(Spanned::new(name.span(), String::new()));
            }
            (None, None) if self.function => {
                return Err(Mistake::at(name, format!("{job} needs either `older_than` or `before`")));
            }
            (None, None) => return Err(Mistake::at(name, "missing key `table`")),
            (Some(_), None) => {}
            (None, Some(list)) if (1..=MOST_TABLES).contains(&list.len()) => {
                let part = |listed: &Spanned<TextOr<Selection>>| {
                    let selection = listed.get_ref().0.within(&own);
                    let entry = Spanned::new(listed.span(), format!("table `{}` of {job}", selection.table));
                    selection.to_part(&entry, zone, true)
                };
                return list.iter().map(part).collect();
            }
            _ => {
                return Err(Mistake::at(
                    name,
                    format!("{job} needs either `table`, or 1 to {MOST_TABLES} `tables`"),
                ));
            }
        }
        Ok(vec![own.to_part(&job, zone, self.fetch.is_none())?])
    }
}

impl Selection {
    /// An entry of `tables` can only narrow the job's `where`, and keeps the job's age unless it says `all_rows`.
    fn within(&self, job: &Selection) -> Selection {
        let own = self.clone();
        if own.all_rows {
            return Selection { filter: own.filter.or(job.filter.clone()), ..own };
        }
        let has_limit = own.older_than.is_some() || own.before.is_some();
        let filter = match (own.filter, &job.filter) {
            (Some(own), Some(all)) => {
                let both = format!("({}\n) AND ({}\n)", plain_sql(all.get_ref()), plain_sql(own.get_ref()));
                Some(Spanned::new(own.span(), both))
            }
            (own, all) => own.or(all.clone()),
        };
        Selection {
            age_unit: own.age_unit.or(job.age_unit.clone().filter(|_| own.age_column.is_none())),
            add_age_column: own
                .add_age_column
                .or(job.add_age_column.clone().filter(|_| own.age_column.is_none())),
            age_column: own.age_column.or(job.age_column.clone()),
            older_than: own.older_than.or(job.older_than.clone().filter(|_| !has_limit)),
            before: own.before.or(job.before.clone().filter(|_| !has_limit)),
            filter,
            all_rows: job.all_rows,
            table: own.table,
        }
    }

    /// `name` is what a mistake is told of, and where it points if no key is at fault.
    fn to_part(
        &self,
        name: &Spanned<String>,
        zone: &TimeZone,
        needs_condition: bool,
    ) -> Result<Part, Mistake> {
        let age = self.age(zone)?;
        let filter = self.filter.as_ref().map(|filter| match plain_sql(filter.get_ref()).as_str() {
            "" => Err(Mistake::at(filter, "`where` is empty; remove it, or give a condition")),
            condition => Ok(condition.to_owned()),
        });
        let mistake = match (age.is_some() || filter.is_some(), self.all_rows) {
            (false, false) if needs_condition => {
                "has no condition; give `age_column` with `older_than` or `before`, or `where`; or say `all_rows = true`"
            }
            (true, true) => "has both a condition and `all_rows`; keep one",
            (_, all_rows) => {
                return Ok(Part {
                    table: self.table.trim().to_owned(),
                    age,
                    filter: filter.transpose()?,
                    all_rows,
                });
            }
        };
        Err(Mistake::at(name, format!("{name} {mistake}")))
    }

    fn age(&self, zone: &TimeZone) -> Result<Option<Age>, Mistake> {
        let Some(column) = &self.age_column else {
            let limit = self.older_than.as_ref().or(self.before.as_ref()).map(Spanned::span);
            let needless = limit
                .or(self.age_unit.as_ref().map(Spanned::span))
                .or(self.add_age_column.as_ref().map(Spanned::span));
            return needless.map_or(Ok(None), |place| {
                Err(Mistake { place, message: "this needs an `age_column`".into() })
            });
        };
        let limit = match (&self.older_than, &self.before) {
            (Some(span), None) => AgeLimit::OlderThan(
                times::span(&times::text(span.get_ref())).map_err(|message| Mistake::at(span, message))?,
            ),
            (None, Some(time)) => AgeLimit::Before(
                times::instant(time.get_ref(), zone).map_err(|message| Mistake::at(time, message))?,
            ),
            _ => return Err(Mistake::at(column, "`age_column` needs either `older_than` or `before`")),
        };
        if let (Some(add), Some(_)) = (&self.add_age_column, &self.age_unit) {
            return Err(Mistake::at(add, "the column that is added holds times, and takes no `age_unit`"));
        }
        Ok(Some(Age {
            column: column.get_ref().trim().to_owned(),
            limit,
            unit: self.age_unit.as_ref().map(|unit| *unit.get_ref()),
            zone: zone.clone(),
            add: self.add_age_column.as_ref().map(|add| *add.get_ref()),
        }))
    }
}

pub(super) fn plain_sql(written: &str) -> String {
    written.trim().trim_end_matches(';').trim_end().replace("\r\n", "\n")
}
