use anyhow::Result;
use drumlin_activities::{Job, reports};
use drumlin_proto::FaultKind;

use crate::cli::Exit;
use crate::show::{History, Output, Report};
use crate::temporal::Status;

pub async fn history(job: &Job, output: Output) -> Result<Exit> {
    if job.is_on_dynamodb() {
        let cause = "a job on DynamoDB has no ledger; see `drumlin status`, or its runs in Temporal";
        return Err(FaultKind::Usage.because(cause).into());
    }
    if job.is_fleet() {
        return Err(job.source.needs_a_shard().into());
    }
    let reports =
        reports(job).await?.into_iter().map(|ended| Report::new(job, Some(&Status::of_report(ended))));
    output.result(&History(reports.collect()));
    Ok(Exit::Done)
}
