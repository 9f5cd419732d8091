use anyhow::Result;
use drumlin_activities::{Job, plan_archive};
use jiff::Timestamp;

use crate::cli::Exit;
use crate::show::{Output, PlanView};

pub async fn plan(job: &Job, output: Output) -> Result<Exit> {
    let plan = plan_archive(job, Timestamp::now()).await?;
    output.result(&PlanView::archive(job, &plan));
    Ok(if plan.ensure_safe().is_ok() { Exit::Done } else { Exit::Unsafe })
}
