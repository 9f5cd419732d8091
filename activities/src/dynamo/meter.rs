//! A cap on capacity units a second. A call pays what the last one cost before it goes, and the difference after.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;

/// Time that went unused is made up for, up to this much.
const CATCH_UP: Duration = Duration::from_millis(100);
/// Leaves room under the cap for a catch-up.
const MARGIN: f64 = 0.99;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Calls that were throttled together count as one warning.
const ONE_WARNING: Duration = Duration::from_secs(1);
const SPEED_AFTER_THROTTLING: f64 = 0.7;
const LEAST_SPEED: f64 = 0.02;
/// The share of the cap that comes back each second.
const RECOVERY: f64 = 0.05;

pub struct Meter {
    pub cap: f64,
    queue: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

struct State {
    /// Units that have been paid for ahead of `at`; below zero, those that may be caught up.
    debt: f64,
    at: Instant,
    /// The share of the cap in use.
    speed: f64,
    slowed_at: Option<Instant>,
    usual: f64,
    used: f64,
}

impl Meter {
    pub fn new(cap: f64) -> Self {
        let state =
            State { debt: 0.0, at: Instant::now(), speed: 1.0, slowed_at: None, usual: 1.0, used: 0.0 };
        Self { cap, queue: Default::default(), state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let (mut state, now) = (self.state.lock().expect("no panic under this lock"), Instant::now());
        let (passed, rate) = ((now - state.at).as_secs_f64(), self.cap * MARGIN * state.speed);
        state.debt = (state.debt - passed * rate).max(-CATCH_UP.as_secs_f64() * rate);
        (state.at, state.speed) = (now, (state.speed + passed * RECOVERY).min(1.0));
        state
    }

    /// Waits for a call's turn, unless `go_on` fails first. Returns what it has paid.
    pub async fn turn(&self, go_on: impl Fn() -> Result<()>) -> Result<f64> {
        let _first = self.queue.lock().await;
        loop {
            go_on()?;
            let wait = {
                let mut state = self.state();
                if state.debt <= 0.0 {
                    state.debt += state.usual;
                    return Ok(state.usual);
                }
                Duration::from_secs_f64(state.debt / (self.cap * state.speed))
            };
            tokio::time::sleep(wait.min(LOOK_EVERY)).await;
        }
    }

    pub fn settle(&self, paid: f64, cost: f64) {
        let mut state = self.state();
        (state.debt, state.used, state.usual) = (state.debt + cost - paid, state.used + cost, cost.max(0.5));
    }

    pub fn throttled(&self) {
        let mut state = self.state();
        if state.slowed_at.is_none_or(|at| at.elapsed() > ONE_WARNING) {
            state.speed = (state.speed * SPEED_AFTER_THROTTLING).max(LEAST_SPEED);
            state.slowed_at = Some(Instant::now());
        }
    }

    pub fn is_slowed(&self) -> bool {
        self.state().speed < 1.0
    }

    pub fn used(&self) -> f64 {
        self.state().used
    }
}
