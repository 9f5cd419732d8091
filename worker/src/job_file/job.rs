//! Makes a job of its keys.

use drumlin_activities::{Job, Part, Purge, Work};
use jiff::tz::TimeZone;
use toml::Spanned;

use super::connection::{Connections, defined};
use super::keys::{JobTable, Kind};
use super::mistake::Mistake;
use super::strategy::WrittenStrategy;
use crate::Drumlin;

const LONGEST_NAME: usize = 64;
const MAX_FAMILY_ROWS: u64 = 100_000;
/// Unless the job says otherwise, the cap in bytes rises with the cap in rows.
const FAMILY_BYTES_A_ROW: u64 = 1024;
const LEAST_FAMILY_BYTES: u64 = 100 << 20;

impl JobTable {
    pub fn into_job(
        mut self,
        name: Spanned<String>,
        connections: &Connections,
        drumlin: &Drumlin,
    ) -> Result<Job, Mistake> {
        check_name(&name)?;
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

    fn zone(&self) -> Result<TimeZone, Mistake> {
        self.time_zone.as_ref().map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name.get_ref()).map_err(|_| {
                Mistake::at(name, format!("`{name}` is no time zone; write one such as Europe/Oslo"))
            })
        })
    }
}

/// The name is a folder in the store.
fn check_name(name: &Spanned<String>) -> Result<(), Mistake> {
    let is_plain =
        |(at, letter): (usize, char)| letter.is_ascii_alphanumeric() || (at > 0 && "-_.".contains(letter));
    if (1..=LONGEST_NAME).contains(&name.get_ref().len()) && name.get_ref().char_indices().all(is_plain) {
        return Ok(());
    }
    let rest = LONGEST_NAME - 1;
    let rule =
        format!("a job's name is a letter or digit, then up to {rest} letters, digits, `-`, `_` or `.`");
    Err(Mistake::at(name, rule))
}
