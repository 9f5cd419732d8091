//! When and how hard a job runs, which may change in the middle of a run, and how it keeps its archive.

use std::time::Duration;

use crate::archiving::Archiving;
use crate::pacing::DailyWindow;
use crate::sql::Facts;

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
    pub archiving: Archiving,
}

impl Policy {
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
