use anyhow::Result;
use drumlin_activities::{Job, audit};

use crate::cli::Exit;
use crate::show::{AuditView, Output};

pub async fn verify(job: &Job, full: bool, output: Output) -> Result<Exit> {
    let audit = audit(job, full).await?;
    output.result(&AuditView(&audit));
    Ok(if audit.problems.is_empty() { Exit::Done } else { Exit::Verification })
}
