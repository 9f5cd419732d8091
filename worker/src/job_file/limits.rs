//! The options of a database's connection that pace its jobs.

use std::time::Duration;

use drumlin_activities::Limits;

use super::connection::ConnectionTable;
use super::times;

const MOST_WRITERS: u32 = 32;

impl ConnectionTable {
    pub fn limits(&self) -> Result<Limits, String> {
        let default = Limits::default();
        let max_replica_lag = match self.max_replica_lag.as_deref() {
            None => default.max_replica_lag,
            Some("off") => Duration::ZERO,
            Some(written) => Some(times::duration(written)?)
                .filter(|lag| !lag.is_zero())
                .ok_or("`max_replica_lag` must be over 0, or \"off\"")?,
        };
        let writers = self.writers.unwrap_or(default.writers);
        if !(1..=MOST_WRITERS).contains(&writers) {
            return Err(format!("`writers` is from 1 to {MOST_WRITERS}"));
        }
        Ok(Limits {
            writers,
            max_replica_lag,
            max_active_sessions: self.max_active_sessions.map_or(default.max_active_sessions, u32::from),
            max_lock_waits: self.max_lock_waits.unwrap_or(default.max_lock_waits),
            replicas: self.replicas.clone(),
            ignore_replicas: self.ignore_replicas.clone(),
            rows_per_second: self.rows_per_second.map(u32::from),
        })
    }
}
