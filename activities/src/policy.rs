//! When and how hard a job runs, which may change in the middle of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::dynamo;
use crate::pacing::DailyWindow;
use crate::sql::Facts;
use crate::whole::Strategy;

#[derive(Clone, Default)]
pub struct Policy {
    /// A cron expression, and its time zone.
    pub schedule: Option<(String, String)>,
    pub window: Option<DailyWindow>,
    pub threshold_rows: Option<u64>,
    pub threshold_bytes: Option<u64>,
    pub max_rows: Option<u64>,
    pub needs_approval: bool,
    pub rows_per_second: Option<u32>,
    pub chunk_time: Option<Duration>,
    /// The job's own SQL.
    pub health_query: Option<String>,
    /// Where someone else's worker hosts the job.
    pub task_queue: Option<String>,
    pub strategy: Strategy,
    pub dynamo: dynamo::Options,
}

impl Policy {
    /// What holds a run back. A worker with an older file must not drop any of it unnoticed.
    pub fn safeguards(&self) -> BTreeMap<String, String> {
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        let all = [
            ("approval", Some(self.needs_approval.to_string())),
            ("max_rows", number(self.max_rows)),
            ("window", self.window.as_ref().map(DailyWindow::to_string)),
            ("threshold_rows", number(self.threshold_rows)),
            ("threshold_size", number(self.threshold_bytes)),
            ("rows_per_second", number(self.rows_per_second.map(u64::from))),
            ("health_query", self.health_query.clone()),
            ("read_capacity", number(self.dynamo.read_capacity.map(u64::from))),
            ("write_capacity", number(self.dynamo.write_capacity.map(u64::from))),
            ("budget", self.dynamo.budget.map(|dollars| dollars.to_string())),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }

    /// Why a run leaves this table alone, if it has passed none of the thresholds.
    pub(crate) fn under_threshold(&self, root: &Facts) -> Option<String> {
        let thresholds =
            [(root.rows, self.threshold_rows, "rows"), (root.bytes, self.threshold_bytes, "bytes")];
        let given = thresholds.into_iter().filter_map(|(has, most, unit)| Some((has, most?, unit)));
        let under =
            given.map(|(has, most, unit)| (has <= most).then(|| format!("{has} {unit}, not over {most}")));
        let under = under.collect::<Option<Vec<_>>>().filter(|under| !under.is_empty())?;
        Some(format!("{} is under its threshold: it has {}", root.table.label, under.join(", and ")))
    }
}
