//! A job's workers: each has failpoints of its own, and is killed, stopped or frozen now and then.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

use super::figures::{Scoreboard, add};
use super::{Damage, Destination, Scope, Strategy};
use crate::{Process, Project, Signal};

const STEP_POINTS: &[&str] = &[
    "step.begun",
    "step.done",
    "discover.done",
    "copy.read",
    "ledger.opened",
    "copy.staged",
    "verify.done",
    "ledger.raised",
    "delete.marked",
    "delete.chunk",
    "delete.fenced",
    "chunk.uncommitted",
    "delete.committed",
    "delete.done",
    "settle.closed",
    "settle.sealed",
    "settle.published",
    "settle.cleared",
    "settle.done",
];
const ASIDE_POINTS: &[&str] =
    &["aside.entered", "aside.uncommitted", "aside.taken", "aside.emptied", "aside.dropped"];
const PARTITION_POINTS: &[&str] = &["partition.exchanged"];
const SWAP_POINTS: &[&str] =
    &["swap.hooked", "swap.begun", "swap.chunk", "swap.filled", "swap.proved", "swap.ready"];
const RESTORE_POINTS: &[&str] = &["restore.chunk", "restore.committed", "restore.done"];
const BUNDLE_POINTS: &[&str] = &["bundle.staged", "bundle.sealed", "bundle.published"];
/// Between one lot of rows and the next, in tables or documents.
const SHELF_POINTS: &[&str] = &["shelf.put"];
/// Each with the percentage of its hits that fail. The first is before a call, the others after it took effect.
const STORE_POINTS: &[(&str, f64)] = &[
    ("store.called", 0.4),
    ("store.created", 6.0),
    ("store.copied", 6.0),
    ("store.removed", 3.0),
    ("store.got", 0.4),
    ("store.listed", 0.4),
];
const STEP_ERROR_PERCENT: f64 = 2.5;
const SPOILED_PERCENT: f64 = 2.5;
/// Longer than the heartbeat timeout and the backoff after it.
const LONG_FREEZE: Duration = Duration::from_secs(12);
const LONGEST_SHORT_FREEZE_MS: u64 = 6_000;

pub(super) struct Worker {
    process: Process,
    /// How much of its log has been counted.
    counted: usize,
    thaws: Option<Instant>,
    is_doomed: bool,
}

impl Worker {
    /// It fails now and then at every failpoint, and dies or freezes once at one of them.
    pub fn start(project: &Project, scope: Scope, rng: &mut Rng) -> Result<Self> {
        let steps = STEP_POINTS.iter().chain(RESTORE_POINTS.iter().filter(|_| scope.restores));
        let steps =
            steps.chain(if scope.destination == Destination::Store { BUNDLE_POINTS } else { SHELF_POINTS });
        let whole = match scope.strategy {
            Strategy::Rows => Vec::new(),
            Strategy::Partitions => [ASIDE_POINTS, PARTITION_POINTS].concat(),
            Strategy::Swap => [ASIDE_POINTS, SWAP_POINTS].concat(),
        };
        // First, so that half of the fatal faults can fall on them.
        let steps = whole.iter().chain(steps);
        let errors = steps.map(|name| (*name, STEP_ERROR_PERCENT)).chain(STORE_POINTS.to_vec());
        let errors: Vec<_> = errors.collect();
        let mut points: Vec<_> =
            errors.iter().map(|(name, percent)| format!("{name}={percent}%error")).collect();
        let among = if whole.is_empty() || rng.bool() { errors.len() } else { whole.len() };
        let (fatal, verb) = (rng.usize(..among), if rng.bool() { "abort" } else { "stop" });
        points[fatal] = format!("{}=1*50%{verb}", errors[fatal].0);
        points.push(format!(
            "store.given={SPOILED_PERCENT}%{}",
            if rng.bool() { "corrupt" } else { "truncate" }
        ));
        // Half of the segments are published in bundles, as those of random keys are.
        points.push("copy.plain=50%skip".to_owned());
        let command = project.drumlin("worker").env("DRUMLIN_FAILPOINT_SEED", rng.u64(..).to_string());
        let process = command.failpoints(points.join(";")).spawn()?;
        Ok(Self { process, counted: 0, thaws: None, is_doomed: false })
    }

    /// Counts what its failpoints did, and thaws it when due. False once it has ended.
    pub fn tend(&mut self, board: &Scoreboard, rng: &mut Rng) -> Result<bool> {
        let has_ended = self.process.has_ended()?;
        let log = self.process.stderr()?;
        let whole_lines = log.rfind('\n').map_or(0, |end| end + 1);
        let new = &log[std::mem::replace(&mut self.counted, whole_lines)..whole_lines];
        for (name, verb) in new.lines().filter_map(|line| line.strip_prefix("failpoint ")?.split_once(": ")) {
            add(&mut board.figures().failpoints, name, 1);
            self.is_doomed |= verb == "abort";
            board.fault(match (verb, name) {
                ("abort", _) => "worker: kill -9 at a failpoint",
                ("stop", _) => self.plan_thaw(rng),
                ("corrupt", _) => "store: corrupts an object",
                ("truncate", _) => "store: truncates an object",
                (_, "store.created" | "store.copied" | "store.removed") => "store: fails after writing",
                _ if name.starts_with("store.") => "store: fails a request",
                _ => "step: fails at a failpoint",
            });
        }
        if let Some((_, panic)) = new.split_once("panicked") {
            board.figures().findings.add(Damage::Stopped, format!("a worker panicked{panic:.300}"));
        }
        if self.thaws.take_if(|due| *due < Instant::now()).is_some() && !has_ended {
            self.process.signal(Signal::SIGCONT)?;
        }
        // No worker starts while Temporal is down.
        if has_ended && !self.is_doomed && !log.contains("cannot reach Temporal") {
            let last_words = log.lines().last().unwrap_or_default();
            board.figures().findings.add(Damage::Stopped, format!("a worker gave up: {last_words}"));
        }
        Ok(!has_ended)
    }

    /// A signal, at whatever point it has reached.
    pub fn strike(&mut self, board: &Scoreboard, rng: &mut Rng) -> Result<()> {
        if self.is_doomed || self.thaws.is_some() || self.counted == 0 {
            return Ok(());
        }
        let (signal, kind) = match rng.u8(..3) {
            0 => (Signal::SIGKILL, "worker: kill -9 at any point"),
            1 => (Signal::SIGINT, "worker: told to stop"),
            _ => (Signal::SIGSTOP, self.plan_thaw(rng)),
        };
        self.is_doomed = signal != Signal::SIGSTOP;
        board.fault(kind);
        self.process.signal(signal)
    }

    fn plan_thaw(&mut self, rng: &mut Rng) -> &'static str {
        let (freeze, kind) = match rng.u8(..3) {
            0 => (Duration::from_millis(rng.u64(200..LONGEST_SHORT_FREEZE_MS)), "worker: frozen briefly"),
            _ => (LONG_FREEZE, "worker: frozen past its timeout"),
        };
        self.thaws = Some(Instant::now() + freeze);
        kind
    }
}

/// Kills the worker that is in the middle of a run's step, and times how soon another takes the step up.
pub(super) fn time_takeover(project: &Project, strategy: Strategy, rng: &mut Rng) -> Result<Duration> {
    let committed = if strategy == Strategy::Rows { "delete.committed" } else { "aside.taken" };
    let held = project.gate(["copy.read", "verify.done", committed, "settle.closed"][rng.usize(..4)]);
    let mut doomed = project.drumlin("worker").failpoints(&held).spawn()?;
    project.detach(&mut doomed)?;
    held.wait_for(&mut doomed)?;
    let taken_up = project.gate("step.begun");
    let killed = Instant::now();
    doomed.kill()?;
    let _heir = taken_up.hold(project.drumlin("worker"))?;
    Ok(killed.elapsed())
}
