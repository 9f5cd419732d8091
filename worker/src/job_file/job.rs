//! One `[jobs.NAME]` table.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};

use drumlin_activities::dynamo::Strategy;
use drumlin_activities::{
    AgeUnit, Backfill, ChildPolicy, ExistingRows, Fill, Job, ParamType, Part, Purge, Work, nearest,
};
use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::Spanned;

use super::backfill::{self, FetchTable, Order};
use super::selection::{Listed, Selection, plain_sql};
use super::strategy::WrittenStrategy;
use super::{Defined, Mistake};
use crate::Drumlin;

const LONGEST_NAME: usize = 64;
const MOST_TABLES: usize = 500;
const MAX_FAMILY_ROWS: u64 = 100_000;
/// Unless the job says otherwise, the cap in bytes rises with the cap in rows.
const FAMILY_BYTES_A_ROW: u64 = 1024;
const LEAST_FAMILY_BYTES: u64 = 100 << 20;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Archive,
    Backfill,
    Purge,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JobTable {
    pub kind: Kind,
    #[serde(rename = "strategy")]
    pub written_strategy: Option<WrittenStrategy>,
    /// The same, unless it is meant for a SQL source.
    #[serde(skip)]
    pub strategy: Option<Strategy>,
    source: Option<Spanned<String>>,
    to: Option<Spanned<String>>,
    table: Option<String>,
    tables: Option<Vec<Spanned<Listed>>>,
    #[serde(default)]
    function: bool,
    add_age_column: Option<Spanned<ExistingRows>>,
    age_column: Option<Spanned<String>>,
    older_than: Option<Spanned<toml::Value>>,
    before: Option<Spanned<toml::Value>>,
    age_unit: Option<Spanned<AgeUnit>>,
    time_zone: Option<Spanned<String>>,
    #[serde(rename = "where")]
    filter: Option<Spanned<String>>,
    #[serde(default)]
    pub params: BTreeMap<String, ParamType>,
    #[serde(default)]
    all_rows: bool,
    #[serde(default)]
    children: BTreeMap<String, ChildPolicy>,
    #[serde(default)]
    links: Vec<Spanned<String>>,
    #[serde(default)]
    allow_triggers: Vec<String>,
    max_family_rows: Option<NonZeroU32>,
    max_family_bytes: Option<NonZeroU32>,
    set: Option<Spanned<BTreeMap<String, String>>>,
    fetch: Option<FetchTable>,
    #[serde(default)]
    add_column: BTreeMap<String, Spanned<String>>,
    order: Option<Order>,
    max_rejects: Option<u64>,
    #[serde(default)]
    pub lookup: Vec<String>,
    pub delete: Option<bool>,
    #[serde(default)]
    pub exclude: Vec<String>,
    pub collection: Option<String>,
    pub kms_key: Option<String>,
    pub storage_class: Option<Spanned<String>>,
    pub schedule: Option<Spanned<String>>,
    pub window: Option<Spanned<String>>,
    pub threshold_rows: Option<u64>,
    pub threshold_size: Option<Spanned<String>>,
    pub max_rows: Option<NonZeroU64>,
    #[serde(default)]
    pub approval: bool,
    pub rows_per_second: Option<NonZeroU32>,
    pub chunk_time: Option<Spanned<String>>,
    pub health_query: Option<String>,
    pub task_queue: Option<String>,
    pub ttl_attribute: Option<String>,
    pub to_table: Option<String>,
    pub version_attribute: Option<String>,
    #[serde(default)]
    pub immutable: bool,
    pub keys_from: Option<String>,
    pub keys_from_index: Option<String>,
    #[serde(default)]
    pub names: BTreeMap<String, String>,
    #[serde(default)]
    pub values: BTreeMap<String, serde_json::Value>,
    pub read_capacity: Option<NonZeroU32>,
    pub write_capacity: Option<NonZeroU32>,
    pub budget: Option<Spanned<toml::Value>>,
}

impl JobTable {
    pub fn into_job(
        mut self,
        name: Spanned<String>,
        connections: &BTreeMap<String, Defined>,
        drumlin: &Drumlin,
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
        let own_source = self.source.as_ref().and_then(|source| connections.get(source.get_ref()));
        let is_dynamo = own_source.and_then(|source| source.connection.is_dynamodb());
        let may_be_dynamo = is_dynamo.unwrap_or(self.to_table.is_some());
        let written = self.written_strategy.filter(|written| may_be_dynamo || written.on_sql().is_none());
        self.strategy = written.and_then(WrittenStrategy::on_dynamodb);
        // While the address is unknown, the job can do nothing, and its keys say what is meant.
        let is_dynamo = is_dynamo.unwrap_or_else(|| self.has_dynamo_keys());
        self.check_keys(&name, is_dynamo)?;
        let zone = self.zone()?;
        let parts = self.parts(&name, &zone)?;
        let Part { table, age, filter, all_rows } = parts[0].clone();
        let work = match (self.kind, &self.to) {
            (Kind::Archive, Some(to)) => Work::Archive { to: defined(to, connections)?.connection.clone() },
            (Kind::Archive, None) => return Err(Mistake::at(&name, "missing key `to`")),
            (Kind::Backfill, _) => Work::Backfill(self.backfill(&name, connections)?),
            (Kind::Purge, _) if self.function => {
                Work::Purge(Purge::Function(drumlin.deleters.get(name.get_ref()).cloned()))
            }
            (Kind::Purge, _) => Work::Purge(Purge::Tables(parts.into())),
        };
        let source = match &self.source {
            Some(source) => defined(source, connections)?.connection.clone(),
            None if self.function && self.health_query.is_none() => Default::default(),
            None => return Err(Mistake::at(&name, "missing key `source`")),
        };
        let links = self
            .links
            .iter()
            .map(|link| link.get_ref().parse().map_err(|message: String| Mistake::at(link, message)));
        let max_family_rows = self.max_family_rows.map_or(MAX_FAMILY_ROWS, |rows| rows.get().into());
        let family_bytes = (max_family_rows * FAMILY_BYTES_A_ROW).max(LEAST_FAMILY_BYTES);
        let job = Job {
            name: name.get_ref().clone(),
            source,
            work,
            table,
            age,
            filter,
            all_rows,
            links: links.collect::<Result<_, _>>()?,
            archiving: self.archiving(connections)?,
            policy: self.policy(&zone, self.dynamo(own_source)?)?,
            param_types: self.params.clone(),
            params: Default::default(),
            children: self.children.clone(),
            allow_triggers: self.allow_triggers.clone(),
            max_family_rows,
            max_family_bytes: self.max_family_bytes.map_or(family_bytes, |bytes| bytes.get().into()),
        };
        if job.is_fleet() && (is_dynamo || self.function) {
            return Err(Mistake::at(&name, "a fleet takes only jobs on SQL tables"));
        }
        if is_dynamo {
            self.check_dynamo(&job).map_err(|message| Mistake::at(&name, message))?;
        }
        let parameters = job.parameters().map_err(|message| Mistake::at(&name, message))?;
        match (&self.schedule, parameters.first()) {
            (Some(schedule), Some(parameter)) => {
                Err(Mistake::at(schedule, format!("a schedule has no value to give for `:{parameter}`")))
            }
            _ => Ok(job),
        }
    }

    /// Refuses the keys that this kind of job does not take.
    fn check_keys(&self, name: &Spanned<String>, is_dynamo: bool) -> Result<(), Mistake> {
        let (is_archive, is_backfill) = (self.kind == Kind::Archive, self.kind == Kind::Backfill);
        let is_function = self.kind == Kind::Purge && self.function && !is_dynamo;
        let purges_tables = self.kind == Kind::Purge && !self.function && !is_dynamo;
        let archives_tables = is_archive && !is_dynamo;
        let has_trees = archives_tables || purges_tables;
        let keys = [
            ("to", self.to.is_some(), is_archive),
            ("lookup", !self.lookup.is_empty(), archives_tables),
            ("delete", self.delete.is_some(), archives_tables),
            ("exclude", !self.exclude.is_empty(), archives_tables),
            ("collection", self.collection.is_some(), archives_tables),
            ("kms_key", self.kms_key.is_some(), is_archive),
            ("storage_class", self.storage_class.is_some(), is_archive),
            ("function", self.function, is_function),
            ("tables", self.tables.is_some(), purges_tables),
            ("add_age_column", self.add_age_column.is_some(), purges_tables),
            ("unlink", self.children.values().any(|policy| *policy == ChildPolicy::Unlink), purges_tables),
            ("table", self.table.is_some(), !is_function),
            ("age_column", self.age_column.is_some(), !is_function),
            ("age_unit", self.age_unit.is_some(), !is_function),
            ("where", self.filter.is_some(), !is_function),
            ("all_rows", self.all_rows, !is_function),
            ("strategy", self.written_strategy.is_some(), has_trees || is_dynamo),
            (
                "strategy = \"partitions\"",
                self.written_strategy == Some(WrittenStrategy::Partitions),
                has_trees,
            ),
            ("children", !self.children.is_empty(), has_trees),
            ("links", !self.links.is_empty(), has_trees),
            ("allow_triggers", !self.allow_triggers.is_empty(), has_trees),
            ("max_family_rows", self.max_family_rows.is_some(), has_trees),
            ("max_family_bytes", self.max_family_bytes.is_some(), has_trees),
            ("threshold_rows", self.threshold_rows.is_some(), has_trees || is_dynamo),
            ("threshold_size", self.threshold_size.is_some(), has_trees || is_dynamo),
            ("max_rows", self.max_rows.is_some(), !is_backfill),
            ("approval", self.approval, !is_backfill),
            ("set", self.set.is_some(), is_backfill),
            ("fetch", self.fetch.is_some(), is_backfill),
            ("add_column", !self.add_column.is_empty(), is_backfill),
            ("order", self.order.is_some(), is_backfill),
            ("max_rejects", self.max_rejects.is_some(), is_backfill),
        ];
        let kind = match self.kind {
            Kind::Archive => "an archive",
            Kind::Backfill => "a backfill",
            Kind::Purge if is_function => "a purge by a function",
            Kind::Purge => "a purge",
        };
        let place = match self.strategy.filter(|_| self.kind == Kind::Purge) {
            _ if !is_dynamo => String::new(),
            Some(strategy) => format!(" by `{}` on DynamoDB", strategy.name()),
            None => " on DynamoDB".to_owned(),
        };
        match keys
            .into_iter()
            .chain(self.keys_by_source(is_dynamo))
            .find(|(_, is_given, is_taken)| *is_given && !is_taken)
        {
            Some((key, ..)) => {
                Err(Mistake::at(name, format!("job `{name}` is {kind}{place}, which takes no `{key}`")))
            }
            None => Ok(()),
        }
    }

    fn zone(&self) -> Result<TimeZone, Mistake> {
        self.time_zone.as_ref().map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name.get_ref()).map_err(|_| {
                Mistake::at(name, format!("`{name}` is no time zone; write one such as Europe/Oslo"))
            })
        })
    }

    /// At least one.
    fn parts(&self, name: &Spanned<String>, zone: &TimeZone) -> Result<Vec<Part>, Mistake> {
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
                let part = |listed: &Spanned<Listed>| {
                    let selection = listed.get_ref().within(&own);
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
