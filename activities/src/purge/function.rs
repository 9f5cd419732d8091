//! A purge by a service's own delete function, in paced calls.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_proto::{FaultKind, Key, KeyRange, PurgeInput, Purged, Stretch, TableName, Tally, add_counts};
use jiff::Timestamp;

use super::walk::LONGEST_STEP;
use super::{Deleter, Expired};
use crate::api::CallError;
use crate::job::Job;
use crate::pacer::MOST_WEIGHT;
use crate::sql::{Db, Source};
use crate::steps::Attempt;
use crate::steps::plan::{Plan, RootPlan};

const LONGEST_CALL: Duration = Duration::from_secs(300);
const PAUSE_WHEN_ASKED: Duration = Duration::from_secs(1);

fn cutoff(job: &Job, as_of: Timestamp) -> Result<Timestamp> {
    job.age.as_ref().context("a function has a retention period")?.cutoff(as_of)
}

/// The function has no keys, so its one stretch is either walked to the end or not at all.
pub(super) fn plan(job: &Job, as_of: Timestamp) -> Result<Plan> {
    let range = KeyRange { after: None, through: Some(Key { values: vec!["end".to_owned()] }) };
    let table = Some(TableName::new("", &job.name));
    Ok(Plan {
        source: "the service's own function, which gives no estimate".to_owned(),
        roots: vec![RootPlan { cutoff: Some(cutoff(job, as_of)?.to_string()), ..RootPlan::default() }],
        stretches: vec![Stretch { table, range: Some(range), ..Stretch::default() }],
        ..Plan::default()
    })
}

pub async fn purge(attempt: &Attempt<'_>, deleter: Option<&Deleter>, input: PurgeInput) -> Result<Purged> {
    attempt.ensure_confirmed()?;
    let (job, began) = (attempt.job, Instant::now());
    let missing =
        || format!("this worker has no delete function for `{}`; run the program that has it", job.name);
    let deleter = deleter.ok_or_else(|| FaultKind::Usage.because(missing()))?;
    let mut db =
        if job.has_source() { Some(Db::connect(&Source::resolve(&job.source)?).await?) } else { None };
    let (before, mut pacer) = (cutoff(job, attempt.as_of()?)?, attempt.pacer(MOST_WEIGHT));
    let mut total = input.rows_so_far.max(attempt.pulse.lock().expect("no panic under this lock").total);
    let mut purged = Purged::default();
    while began.elapsed() < LONGEST_STEP && purged.through.is_none() && !attempt.is_finishing() {
        let room = if input.max_rows == 0 { u64::MAX } else { input.max_rows.saturating_sub(total) };
        purged.is_at_cap = room == 0;
        if purged.is_at_cap {
            break;
        }
        let turn = tokio::select! {
            biased;
            () = attempt.finished() => break,
            turn = attempt.turn_to_write(db.as_mut()) => turn,
        };
        // An error would lose the count, and comes again in the next step.
        let has_deleted = total > input.rows_so_far;
        let turn = match turn {
            Err(_) if has_deleted => break,
            turn => turn?,
        };
        let (limit, called) = (pacer.size().min(attempt.most_rows()).min(room), Instant::now());
        let call = tokio::time::timeout(
            LONGEST_CALL,
            deleter(Expired { before, limit, params: job.params.clone() }),
        );
        let deleted = match call.await.unwrap_or_else(|_| Err(CallError::Failed("it timed out".into(), None)))
        {
            Ok(deleted) => deleted,
            Err(CallError::TooFast(wait)) => {
                drop(turn);
                tokio::time::timeout(wait.unwrap_or(PAUSE_WHEN_ASKED), attempt.finished()).await.ok();
                continue;
            }
            Err(_) if has_deleted => break,
            Err(CallError::Failed(cause, wait)) => {
                drop(turn);
                tokio::time::sleep(wait.unwrap_or_default()).await;
                return Err(FaultKind::Transient
                    .because(format!("the delete function failed: {cause}"))
                    .into());
            }
            Err(CallError::Rejected(cause) | CallError::Denied(cause)) => {
                return Err(FaultKind::Blocked
                    .because(format!("the delete function refuses: {cause}"))
                    .into());
            }
        };
        pacer.record(limit, called.elapsed(), deleted);
        total += deleted;
        attempt.show(|pulse| pulse.total = total);
        purged.through =
            input.stretch.clone().and_then(|stretch| stretch.range?.through).filter(|_| deleted == 0);
        turn.end(deleted).await;
    }
    let mut tally = Tally::default();
    add_counts(&mut tally.rows, [(job.name.clone(), total)]);
    Ok(Purged { tally: Some(tally), ..purged })
}
