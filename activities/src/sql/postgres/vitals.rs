//! PostgreSQL's sessions, locks and replicas.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::Postgres;
use crate::sql::vitals::seconds;
use crate::sql::{Db, Load, Vitals};

/// The first half of the advisory locks' key: "drum" in ASCII.
const WRITERS: u32 = 0x6472_756d;

#[async_trait]
impl Vitals for Postgres {
    /// Another account's state may be hidden, but not that it holds a snapshot.
    async fn load(&self, db: &mut Db) -> Result<Load> {
        let sql = "SELECT count(*), (SELECT count(*) FROM pg_locks WHERE NOT granted) FROM pg_stat_activity
                   WHERE coalesce(state = 'active' AND backend_type = 'client backend', backend_xmin IS NOT NULL)";
        let [active, waiting] = db.list(sql).await?.pop().context("a count has one row")?;
        Ok(Load { active_sessions: active.parse()?, lock_waits: waiting.parse()?, ..Load::default() })
    }

    async fn is_waited_for(&self, db: &mut Db) -> Result<bool> {
        let sql = "SELECT count(*) FROM pg_locks WHERE NOT granted
                   AND transactionid::text = (txid_current_if_assigned() & 4294967295)::text";
        Ok(db.number(sql).await? > 0)
    }

    /// The driver overrides the server's default, but its log is set up with the same.
    async fn zone(&self, db: &mut Db) -> Result<String> {
        db.text("SHOW log_timezone").await
    }

    /// Backups and change streams are no replicas. A lag keeps its last value after the replica has caught up.
    async fn replicas(&self, db: &mut Db) -> Result<Vec<(String, Option<Duration>)>> {
        let sql = "SELECT application_name, CASE WHEN state IS NULL THEN NULL
                     WHEN replay_lsn >= pg_current_wal_flush_lsn() THEN 0
                     ELSE coalesce(extract(epoch FROM replay_lag), 0) END
                   FROM pg_stat_replication
                   WHERE (state IS NULL OR state IN ('catchup', 'streaming') AND replay_lsn IS NOT NULL)
                     AND NOT pg_is_in_recovery()
                     AND pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE slot_type = 'logical' AND active)";
        Ok(db.list(sql).await?.into_iter().map(|[name, lag]| (name, seconds(&lag))).collect())
    }

    async fn own_lag(&self, db: &mut Db) -> Result<Option<Duration>> {
        let sql = "SELECT CASE WHEN pg_last_wal_replay_lsn() >= pg_last_wal_receive_lsn() THEN 0
                     ELSE extract(epoch FROM clock_timestamp() - pg_last_xact_replay_timestamp()) END
                   FROM pg_stat_wal_receiver";
        Ok(seconds(&db.text(sql).await?))
    }

    /// An advisory lock holds in one database only, but `pg_locks` shows those of all.
    async fn take_writers_slot(&self, db: &mut Db, slots: u32) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM (SELECT generate_series(1, {slots}) AS slot EXCEPT
               SELECT objid::int FROM pg_locks WHERE locktype = 'advisory' AND classid = {WRITERS} AND objsubid = 2
               OFFSET 0) AS free
             WHERE pg_try_advisory_xact_lock({WRITERS}, slot) LIMIT 1"
        );
        Ok(db.number(&sql).await? == 1)
    }
}
