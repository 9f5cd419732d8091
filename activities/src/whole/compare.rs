//! Sets the strategies that apply to a job side by side.

use anyhow::Result;
use drumlin_proto::Engine;
use serde::Serialize;

use super::Strategy;
use crate::job::Job;
use crate::steps::open_source;
use crate::steps::plan::Plan;

/// Rough speeds on a small server, in rows a second. Their ratios matter more than they do.
const DELETED_ON_MYSQL: f64 = 100_000.0;
const DELETED_ON_POSTGRES: f64 = 1_000_000.0;
const ARCHIVED: f64 = 400_000.0;
const COPIED_TO_A_TWIN: f64 = 80_000.0;
const SECONDS_A_PARTITION: f64 = 0.3;
const SECONDS_A_SWAP: f64 = 1.0;
/// A swap puts triggers on the application's writes, and so must save at least this share of the time.
const WORTH_A_SWAP: f64 = 0.5;

#[derive(Default, Serialize)]
pub struct Outlook {
    pub strategy: Strategy,
    pub seconds: f64,
    /// In the source, while the run lasts.
    pub bytes_needed: u64,
    /// To the file system. Deleted rows only leave room for new ones.
    pub bytes_returned: u64,
    pub is_recommended: bool,
}

/// Empty where there is no choice.
pub async fn compare_strategies(job: &Job, plan: &Plan) -> Result<Vec<Outlook>> {
    if plan.candidates.is_empty() {
        return Ok(Vec::new());
    }
    let (mut db, _) = open_source(job).await?;
    let deleted = if db.dialect.engine() == Engine::Mysql { DELETED_ON_MYSQL } else { DELETED_ON_POSTGRES };
    let archiving = if job.to().is_ok() { plan.estimated_rows as f64 / ARCHIVED } else { 0.0 };
    let mut outlooks = Vec::new();
    'strategies: for strategy in [Strategy::Rows, Strategy::Partitions, Strategy::Swap] {
        let (mut outlook, mut by_rows) = (Outlook { strategy, ..Outlook::default() }, plan.estimated_rows);
        for candidate in &plan.candidates {
            let approach = candidate.approach(&mut db, strategy).await?;
            if !approach.findings.refusals.is_empty() {
                continue 'strategies;
            }
            for whole in &approach.wholes {
                let staying = candidate.facts.rows.saturating_sub(whole.estimated_rows) as f64;
                let swapping = SECONDS_A_SWAP + staying / COPIED_TO_A_TWIN;
                outlook.seconds += if whole.partition.is_some() { SECONDS_A_PARTITION } else { swapping };
                by_rows = by_rows.saturating_sub(whole.estimated_rows);
            }
            outlook.bytes_needed = outlook.bytes_needed.max(approach.bytes_needed);
            outlook.bytes_returned += approach.bytes_returned;
        }
        outlook.seconds += archiving + by_rows as f64 / deleted;
        outlooks.push(outlook);
    }
    let by_rows = outlooks[0].seconds;
    let is_better = |outlook: &Outlook| match outlook.strategy {
        Strategy::Rows => false,
        Strategy::Partitions => outlook.bytes_returned > 0,
        Strategy::Swap => outlook.seconds < by_rows * (1.0 - WORTH_A_SWAP),
    };
    let best = outlooks.iter().position(is_better).unwrap_or(0);
    outlooks[best].is_recommended = true;
    Ok(if outlooks.len() > 1 { outlooks } else { Vec::new() })
}
