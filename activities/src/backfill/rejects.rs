//! Shows a backfill's reject list, and puts it back to be tried again.

use anyhow::Result;
use drumlin_proto::{Counts, add_counts};
use serde::Serialize;

use crate::job::Job;
use crate::sql::Transaction;
use crate::steps::open_source;

const A_PAGE: usize = 2_000;

#[derive(Default, Serialize)]
pub struct Rejects {
    pub total: u64,
    pub reasons: Counts,
    pub rejects: Vec<Rejected>,
}

#[derive(Serialize)]
pub struct Rejected {
    pub key: Vec<String>,
    pub reason: String,
}

/// Counts all, and lists up to `most`. With `retry`, the next run to reach the end of a pass takes them again.
pub async fn rejects(job: &Job, most: usize, retry: bool) -> Result<Rejects> {
    job.backfill()?;
    let (mut db, ledger) = open_source(job).await?;
    let (mut all, mut after) = (Rejects::default(), -1);
    if !ledger.exists(&mut db).await? {
        return Ok(all);
    }
    loop {
        db.begin(if retry { Transaction::Ledger } else { Transaction::Snapshot }).await?;
        let page = ledger.rejects_after(&mut db, after, A_PAGE).await?;
        let Some(&(last, _)) = page.last() else { return Ok(all) };
        if retry {
            ledger.mark_for_retry(&mut db, after, last).await?;
        }
        db.commit().await?;
        after = last;
        for (_, reject) in page {
            all.total += 1;
            add_counts(&mut all.reasons, [(reject.reason.clone(), 1)]);
            all.rejects.extend(
                (all.rejects.len() < most)
                    .then(|| Rejected { key: reject.key().values.clone(), reason: reject.reason }),
            );
        }
    }
}
