use std::collections::BTreeSet;

use anyhow::Result;
use drumlin_activities::Activities;
use drumlin_proto::FaultKind;
use futures::future::{select_all, try_join_all};

use crate::cli::Exit;
use crate::interrupt;
use crate::job_file::JobFile;
use crate::temporal::{Hosted, Part, Role, Temporal};

pub async fn worker(file: &JobFile) -> Result<Exit> {
    if file.jobs.is_empty() {
        return Err(FaultKind::Usage.because("the job file has no jobs to work on").into());
    }
    let temporal = Temporal::connect().await?;
    let activities = Activities::new(file.jobs.clone());
    let apis: BTreeSet<_> = file.jobs.iter().map(Part::turns_of).collect::<Result<_>>()?;
    let mut hosted: Vec<_> =
        apis.into_iter().flatten().map(|api| temporal.host("", Part::Turns(api), Role::Dedicated)).collect();
    for job in &file.jobs {
        hosted.extend(
            [Part::Workflow, Part::Activities(activities.clone())]
                .map(|part| temporal.host(&job.name, part, Role::Dedicated)),
        );
        tracing::info!(job = job.name, "working");
    }
    if let Some(ui) = temporal.ui() {
        tracing::info!("Temporal UI: {ui}");
    }
    tokio::select! {
        (ended, ..) = select_all(hosted.iter_mut().map(|worker| &mut worker.ended)) => ended??,
        _ = interrupt::handle_next() => tracing::info!("stopping"),
    }
    try_join_all(hosted.into_iter().map(Hosted::stop)).await?;
    Ok(Exit::Done)
}
