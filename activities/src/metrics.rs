//! What this process has done, for Prometheus.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use drumlin_proto::{FaultKind, word};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// Prometheus keeps the label `job` for itself.
const JOB: &str = "drumlin_job";

type By<M> = Family<Vec<(&'static str, String)>, M>;

struct Metrics {
    rows: By<Counter>,
    chunks: By<Histogram>,
    waited: By<Counter<f64, AtomicU64>>,
    steps: By<Gauge>,
    failures: By<Counter>,
    ended: By<Gauge>,
    registry: Registry,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("drumlin");
    let all = &mut registry;
    let chunks = By::new_with_constructor(|| Histogram::new(exponential_buckets(0.0125, 2.0, 10)));
    Metrics {
        rows: register(all, "rows", "Rows deleted, restored or filled", By::default()),
        chunks: register(all, "chunk_seconds", "Transactions that changed rows", chunks),
        waited: register(
            all,
            "waited_seconds",
            "Time that writers waited for an unwell server",
            By::default(),
        ),
        steps: register(all, "steps", "Steps in progress", By::default()),
        failures: register(all, "step_failures", "Attempts that failed", By::default()),
        ended: register(
            all,
            "run_ended_timestamp_seconds",
            "When a run last ended in a state",
            By::default(),
        ),
        registry,
    }
});

fn labels(job: &str, more: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    [(JOB, job)].iter().chain(more).map(|(name, value)| (*name, value.to_string())).collect()
}

/// In the OpenMetrics text format.
pub fn metrics() -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &METRICS.registry).expect("a string takes any text");
    text
}

pub fn chunk(job: &str, rows: u64, took: Duration) {
    METRICS.rows.get_or_create(&labels(job, &[])).inc_by(rows);
    METRICS.chunks.get_or_create(&labels(job, &[])).observe(took.as_secs_f64());
}

pub fn waited(job: &str, time: Duration) {
    METRICS.waited.get_or_create(&labels(job, &[])).inc_by(time.as_secs_f64());
}

pub fn failed(job: &str, step: &str, kind: FaultKind) {
    let kind = word(&word(kind.as_str_name()));
    METRICS.failures.get_or_create(&labels(job, &[("step", step), ("kind", &kind)])).inc();
}

pub fn ended(job: &str, state: &str) {
    METRICS.ended.get_or_create(&labels(job, &[("state", state)])).set(jiff::Timestamp::now().as_second());
}

/// Counts a step for as long as it is kept.
pub struct InProgress(Gauge);

impl InProgress {
    pub fn new(job: &str, step: &str) -> Self {
        let gauge = METRICS.steps.get_or_create_owned(&labels(job, &[("step", step)]));
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.dec();
    }
}
