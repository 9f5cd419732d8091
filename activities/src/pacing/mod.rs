//! When a job may change rows: within its server's budget, under its caps, and while the server is well.

mod health;
mod rate;
mod turn;
mod window;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;

pub use health::ailment;
pub use rate::Rate;
pub use turn::connections;
pub use window::DailyWindow;

use crate::sql::Source;

/// What a connection's options allow on its server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Limits {
    /// Transactions that change rows at once, over all jobs and workers.
    pub writers: u32,
    /// Zero for no limit.
    pub max_replica_lag: Duration,
    pub max_active_sessions: u32,
    pub max_lock_waits: u32,
    /// URLs, which may hold `${NAME}`.
    pub replicas: Vec<String>,
    /// Replicas that the primary lists, and that may lag.
    pub ignore_replicas: Vec<String>,
    pub rows_per_second: Option<u32>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            writers: 2,
            max_replica_lag: Duration::from_secs(5),
            max_active_sessions: 64,
            max_lock_waits: 4,
            replicas: Vec::new(),
            ignore_replicas: Vec::new(),
            rows_per_second: None,
        }
    }
}

/// What this process's jobs on one server share. The server itself shares the writers out among processes.
struct Budget {
    writers: Arc<Semaphore>,
    rate: Rate,
    monitor: tokio::sync::Mutex<health::Monitor>,
}

type Budgets = HashMap<(String, Limits), Arc<Budget>>;

impl Budget {
    fn of(source: &Source) -> Arc<Self> {
        static ALL: LazyLock<Mutex<Budgets>> = LazyLock::new(Mutex::default);
        let limits = &source.connection.limits;
        let new = || {
            let writers = Arc::new(Semaphore::new(limits.writers as usize));
            Arc::new(Self { writers, rate: Rate::default(), monitor: Default::default() })
        };
        let mut all = ALL.lock().expect("no panic under this lock");
        all.entry((source.server.clone(), limits.clone())).or_insert_with(new).clone()
    }
}
