use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use drumlin_activities::{Activities, metrics};
use drumlin_proto::FaultKind;
use futures::future::{select_all, try_join_all};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::cli::Exit;
use crate::interrupt;
use crate::job_file::JobFile;
use crate::temporal::{Hosted, Part, Role, Temporal};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn worker(file: &JobFile, listen: Option<SocketAddr>) -> Result<Exit> {
    let jobs: Vec<_> = file.jobs.iter().filter(|job| job.policy.task_queue.is_none()).cloned().collect();
    if jobs.is_empty() {
        return Err(FaultKind::Usage
            .because("the job file has no jobs to work on, other than those with a `task_queue`")
            .into());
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
        hosted.extend(parts.map(|part| temporal.host(&job.name, part, Role::Dedicated)));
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
