//! The keys that say when and how hard a job runs.

use bytesize::ByteSize;
use drumlin_activities::{DailyWindow, Policy, dynamo};
use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::keys::JobTable;
use super::mistake::{Mistake, read};
use super::selection::plain_sql;
use super::times::chunk_time;

impl JobTable {
    pub fn policy(&self, zone: &TimeZone, dynamo: dynamo::Options) -> Result<Policy, Mistake> {
        let zone_name = zone.iana_name().unwrap_or("UTC");
        Ok(Policy {
            schedule: read(&self.schedule, cron)?.map(|cron| (cron, zone_name.to_owned())),
            window: read(&self.window, |text| window(text, zone))?,
            threshold_rows: self.threshold_rows,
            threshold_bytes: read(&self.threshold_size, size)?,
            max_rows: self.max_rows.map(u64::from),
            needs_approval: self.approval,
            rows_per_second: self.rows_per_second.map(u32::from),
            chunk_time: read(&self.chunk_time, chunk_time)?,
            health_query: self.health_query.as_deref().map(plain_sql),
            task_queue: self.task_queue.clone(),
            strategy: self
                .written_strategy
                .filter(|_| self.strategy.is_none())
                .and_then(|written| written.on_sql())
                .unwrap_or_default(),
            dynamo,
        })
    }
}

/// Temporal checks the rest. It would read a sixth field as the year, where others read a first as the second.
fn cron(text: &str) -> Result<String, String> {
    let fields: Vec<_> = text.split_whitespace().collect();
    match fields.len() == 5 || text.starts_with('@') {
        true => Ok(fields.join(" ")),
        false => Err(format!(
            "`{text}` is no schedule; write five cron fields, as \"0 2 * * *\", or \"@every 1h\""
        )),
    }
}

fn window(text: &str, zone: &TimeZone) -> Result<DailyWindow, String> {
    let time = |text: &str| match text.trim() {
        "24:00" => Some(Time::midnight()),
        text => Time::strptime("%H:%M", text).or_else(|_| Time::strptime("%H:%M:%S", text)).ok(),
    };
    let times = text.split_once(['-', '–']).and_then(|(opens, closes)| time(opens).zip(time(closes)));
    let (opens, closes) = times
        .filter(|(opens, closes)| opens != closes)
        .ok_or_else(|| format!("`{text}` is no window; write two times of day, as \"22:00-05:30\""))?;
    Ok(DailyWindow { opens, closes, zone: zone.clone() })
}

fn size(text: &str) -> Result<u64, String> {
    let size = text.parse::<ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    Ok(size.ok_or_else(|| format!("`{text}` is no size; write one such as \"50 GB\""))?.as_u64())
}
