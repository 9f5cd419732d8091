use anyhow::Result;
use drumlin_activities::{Job, reports};

use crate::cli::Exit;
use crate::show::{History, Output, Report};
use crate::temporal::Status;

pub async fn history(job: &Job, output: Output) -> Result<Exit> {
    let reports =
        reports(job).await?.into_iter().map(|ended| Report::new(job, Some(&Status::of_report(ended))));
    output.result(&History(reports.collect()));
    Ok(Exit::Done)
}
