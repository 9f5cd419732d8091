//! What a dialect can say of its server's state. Every call runs inside a transaction.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use super::Db;

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub active_sessions: u32,
    /// Sessions that are waiting for a lock.
    pub lock_waits: u32,
    /// How often sessions have waited for a row so far, and how long in all, where `is_waited_for` cannot tell.
    pub row_waits: u64,
    pub row_wait_time: Duration,
}

#[async_trait]
pub trait Vitals: Send + Sync {
    async fn load(&self, _db: &mut Db) -> Result<Load> {
        Ok(Load::default())
    }

    /// Whether another session is known to wait for a row of this transaction.
    async fn is_waited_for(&self, _db: &mut Db) -> Result<bool> {
        Ok(false)
    }

    /// The time zone that other sessions are likely to have.
    async fn zone(&self, _db: &mut Db) -> Result<String> {
        Ok("UTC".to_owned())
    }

    /// The replicas that the server lists, each with its lag if the account may see it.
    async fn replicas(&self, _db: &mut Db) -> Result<Vec<(String, Option<Duration>)>> {
        Ok(Vec::new())
    }

    /// How far this server is behind its primary. `None` if it is not replicating.
    async fn own_lag(&self, _db: &mut Db) -> Result<Option<Duration>> {
        Ok(None)
    }

    /// Takes one of the server's first `slots` places for writers until the transaction ends, if one is free.
    async fn take_writers_slot(&self, _db: &mut Db, _slots: u32) -> Result<bool> {
        Ok(true)
    }
}

pub(super) fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse::<f64>().ok()?.max(0.0)).ok()
}
