//! Report: keeps how a run ended in the ledger, which outlasts Temporal's memory of it.

use anyhow::Result;
use drumlin_proto::{Progress, word};

use super::{Attempt, open_source};
use crate::job::Job;
use crate::metrics;

pub async fn report(attempt: &Attempt<'_>) -> Result<()> {
    let (job, run) = (attempt.job, &attempt.run);
    let progress =
        run.checkpoint.clone().and_then(|checkpoint| checkpoint.progress).unwrap_or_default().of(run);
    let (state, tally) = (word(progress.state().as_str_name()), progress.tally.clone().unwrap_or_default());
    if attempt.number == 1 {
        let (rows, stayed) = (tally.total_rows(), tally.stayed.values().sum::<u64>());
        tracing::info!(job = job.name, run = run.id, state, rows, stayed, "the run ended");
        metrics::ended(&job.name, &state);
    }
    if job.has_ledger() {
        let (mut db, ledger) = open_source(job).await?;
        if ledger.exists(&mut db).await? {
            ledger.keep_report(&mut db, &Progress { settled: Vec::new(), ..progress }).await?;
        }
    }
    Ok(())
}

/// The job's finished runs, newest first.
pub async fn reports(job: &Job) -> Result<Vec<Progress>> {
    if !job.has_ledger() {
        return Ok(Vec::new());
    }
    let (mut db, ledger) = open_source(job).await?;
    if ledger.exists(&mut db).await? { ledger.reports(&mut db).await } else { Ok(Vec::new()) }
}
