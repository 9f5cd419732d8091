//! MySQL's sessions, locks and replication.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use itertools::Itertools;

use super::MySql;
use crate::sql::vitals::seconds;
use crate::sql::{Db, Load, Vitals};

/// Of `Seconds_Behind_Source` in SHOW REPLICA STATUS, which MariaDB names otherwise.
const LAG_COLUMN: usize = 32;

#[async_trait]
impl Vitals for MySql {
    async fn load(&self, db: &mut Db) -> Result<Load> {
        let sql =
            "SHOW GLOBAL STATUS WHERE variable_name IN ('Threads_running', 'Innodb_row_lock_current_waits')";
        let status = db.list::<2>(sql).await?;
        let count = |prefix: &str| {
            let found = status.iter().find(|[name, _]| name.starts_with(prefix));
            found.and_then(|[_, value]| value.parse().ok()).unwrap_or(0)
        };
        Ok(Load { active_sessions: count("Threads"), lock_waits: count("Innodb") })
    }

    async fn zone(&self, db: &mut Db) -> Result<String> {
        db.text("SELECT IF(@@global.time_zone = 'SYSTEM', @@system_time_zone, @@global.time_zone)").await
    }

    /// Of its slowest channel.
    async fn own_lag(&self, db: &mut Db) -> Result<Option<Duration>> {
        let channels = db.records("SHOW REPLICA STATUS").await?;
        let lags: Option<Vec<_>> = channels.iter().map(|channel| seconds(channel.get(LAG_COLUMN)?)).collect();
        Ok(lags.into_iter().flatten().max())
    }

    /// Such a lock belongs to the session, so the end of each transaction releases it.
    async fn take_writers_slot(&self, db: &mut Db, slots: u32) -> Result<bool> {
        let tries =
            (1..=slots).map(|slot| format!("WHEN GET_LOCK('drumlin.writer.{slot}', 0) THEN 1")).join(" ");
        Ok(db.number(&format!("SELECT CASE {tries} END")).await? == 1)
    }
}
