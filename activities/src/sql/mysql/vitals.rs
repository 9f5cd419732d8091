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
        let names = [
            "Threads_running",
            "Innodb_row_lock_current_waits",
            "Innodb_row_lock_waits",
            "Innodb_row_lock_time",
        ];
        let sql = format!("SHOW GLOBAL STATUS WHERE variable_name IN ('{}')", names.join("', '"));
        let status = db.list::<2>(&sql).await?;
        let [running, waiting, row_waits, waited_ms] = names.map(|wanted| {
            let found = status.iter().find(|[name, _]| name == wanted);
            found.and_then(|[_, value]| value.parse::<u64>().ok()).unwrap_or(0)
        });
        Ok(Load {
            active_sessions: running as u32,
            // The server's count can fall below zero, and wrap.
            lock_waits: waiting.try_into().unwrap_or(0),
            row_waits,
            row_wait_time: Duration::from_millis(waited_ms),
        })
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
