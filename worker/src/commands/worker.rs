use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use drumlin_activities::{Activities, Job, metrics};
use drumlin_proto::FaultKind;
use drumlin_workflows::{job_queue, region_queue};
use futures::future::{select_all, try_join_all};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::cli::Exit;
use crate::interrupt;
use crate::job_file::JobFile;
use crate::temporal::{Hosted, Part, Role, Temporal};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(clap::Args)]
pub struct Options {
    /// Serve /metrics and /healthz here, such as 127.0.0.1:9464
    #[arg(long, env = "DRUMLIN_LISTEN", value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Work only on the shards that are tied to this `task_queue`
    #[arg(long, env = "DRUMLIN_TASK_QUEUE", value_name = "NAME")]
    task_queue: Option<String>,
}

pub async fn worker(file: &JobFile, Options { listen, task_queue }: Options) -> Result<Exit> {
    let is_ours = |job: &&Job| match &task_queue {
        None => job.policy.task_queue.is_none(),
        tied => {
            job.fleet().is_some_and(|fleet| fleet.servers.values().any(|server| server.task_queue == *tied))
        }
    };
    let jobs: Vec<_> = file.jobs.iter().filter(is_ours).cloned().collect();
    if jobs.is_empty() {
        let none = task_queue.map(|name| format!("no job has a shard with `task_queue = \"{name}\"`"));
        let none = none
            .unwrap_or("the job file has no jobs to work on, other than those with a `task_queue`".into());
        return Err(FaultKind::Usage.because(none).into());
    }
    let (temporal, (stop, is_stopping)) = (Arc::new(Temporal::connect().await?), watch::channel(false));
    if let Some(address) = listen {
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "serving /metrics and /healthz");
        tokio::spawn(axum::serve(listener, monitoring(&temporal, is_stopping)).into_future());
    }

    let activities = Activities::new(jobs.clone());
    let apis: BTreeSet<_> = jobs.iter().map(Part::turns_of).collect::<Result<_>>()?;
    let mut hosted: Vec<_> =
        apis.into_iter().flatten().map(|api| temporal.host("", Part::Turns(api), Role::Dedicated)).collect();
    for job in &jobs {
        let parts = [Part::Workflow, Part::Activities(activities.clone())];
        let queue = task_queue.as_ref().map_or(job_queue(&job.name), |tied| region_queue(&job.name, tied));
        hosted.extend(parts.map(|part| temporal.host(&queue, part, Role::Dedicated)));
        tracing::info!(job = job.name, "working");
    }
    if let Some(ui) = temporal.ui() {
        tracing::info!("Temporal UI: {ui}");
    }
    tokio::select! {
        (ended, ..) = select_all(hosted.iter_mut().map(|worker| &mut worker.ended)) => ended??,
        _ = interrupt::handle_next() => tracing::info!("draining"),
    }
    stop.send_replace(true);
    activities.drain();
    try_join_all(hosted.into_iter().map(Hosted::stop)).await?;
    tracing::info!("stopped");
    Ok(Exit::Done)
}

/// It holds Temporal weakly, so that an embedded server still stops with the worker.
fn monitoring(temporal: &Arc<Temporal>, is_stopping: watch::Receiver<bool>) -> Router {
    let temporal = Arc::downgrade(temporal);
    let health = async move || match temporal.upgrade().filter(|_| !*is_stopping.borrow()) {
        None => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        Some(temporal) if temporal.is_reachable().await => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "cannot reach Temporal\n"),
    };
    let metrics = async || ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics());
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics))
}
