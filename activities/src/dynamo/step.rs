//! The steps of a run on DynamoDB. One does a phase's work for a while, and returns where the run then stands.

use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use drumlin_proto::{Action, Discovery, FaultKind, Phase, Sweep, SweepInput, Tally, add_counts};

use super::scan::{Seen, lock};
use super::session::{Page, Scan, Session, Stopped};
use super::table::Table;
use super::{archive, client, journal, plan, purge, swap, ttl, twin};
use crate::job::Work;
use crate::steps::Attempt;
use crate::steps::bundling::bundle_all;

const LONGEST_STEP: Duration = Duration::from_secs(30);
const SHOW_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Step<'a> {
    pub attempt: &'a Attempt<'a>,
    pub session: Session<'a>,
    /// Without what the session has counted.
    pub sweep: Mutex<Sweep>,
    began: Instant,
}

async fn session<'a>(attempt: &'a Attempt<'a>) -> Result<Session<'a>> {
    Session::open(attempt.job, attempt.as_of()?, attempt.run.tuning.unwrap_or_default()).await
}

pub async fn discover(attempt: &Attempt<'_>) -> Result<Discovery> {
    attempt.ensure_confirmed()?;
    let session = session(attempt).await?;
    plan::check(&session, attempt.run.action()).await?.ensure_safe()?;
    let tables = vec![session.table.arn().to_owned()];
    let skipped = Vec::from_iter(plan::under_threshold(&session, attempt.run.action()));
    Ok(Discovery { definition: attempt.job.definition()?, tables, skipped, ..Discovery::default() })
}

/// Settles what an attempt that died has left open. The next step, if there is one, counts anew.
pub async fn release(attempt: &Attempt<'_>) -> Result<Tally> {
    if !matches!(attempt.job.work, Work::Archive { .. }) {
        return Ok(Tally::default());
    }
    let (archive, mut moved) = (attempt.job.archive().await?, Tally::default());
    if !archive.staged_segments().await?.is_empty() {
        let session = session(attempt).await?;
        archive::claim(&session, &archive).await?;
        moved = session.vigil.over(journal::recover(&session, &archive, attempt.run.action())).await?;
        if let Some(failure) = session.failure.get() {
            return Err(FaultKind::Inexact.because(failure).into());
        }
    }
    bundle_all(&archive).await?;
    // A run that is done has counted them all.
    Ok(if attempt.run.is_done { Tally::default() } else { moved })
}

pub async fn step(attempt: &Attempt<'_>, input: SweepInput) -> Result<Sweep> {
    attempt.ensure_confirmed()?;
    let given = input.sweep.clone().unwrap_or_default();
    // What an earlier attempt last told Temporal.
    let mut sweep = lock(&attempt.pulse).sweep.clone().unwrap_or(given.clone());
    (sweep.is_at_cap, sweep.is_at_budget) = (false, false);
    let result = work(attempt, &input, &mut sweep).await;
    let has_moved = |sweep: &Sweep| {
        let lap = sweep.lap.clone().unwrap_or_default();
        let marks = lap.bookmarks.into_iter().filter(|mark| !mark.after.is_empty() || mark.offset > 0);
        (sweep.tally.clone().unwrap_or_default(), Vec::from_iter(marks), lap.is_over)
    };
    match result {
        Err(error) if error.is::<Stopped>() => attempt
            .ensure_not_draining()
            .or_else(|error| if has_moved(&sweep) == has_moved(&given) { Err(error) } else { Ok(()) })?,
        // What was done must be counted. A lasting error meets the next step too, before it has done anything.
        Err(error) if has_moved(&sweep) != has_moved(&given) => {
            tracing::warn!(job = attempt.job.name, "the step ended early: {error:#}");
        }
        result => result?,
    }
    Ok(sweep)
}

async fn work(attempt: &Attempt<'_>, input: &SweepInput, sweep: &mut Sweep) -> Result<()> {
    let (job, options) = (attempt.job, &attempt.job.policy.dynamo);
    let is_dropped = sweep.phase() == Phase::Drop
        && Table::find(&client::connect(&job.source).await?, &job.table).await?.is_none();
    if is_dropped || sweep.lap.as_ref().is_some_and(|lap| lap.is_over) {
        sweep.lap.get_or_insert_default().is_over = true;
        return Ok(());
    }
    let mut session = session(attempt).await?;
    if attempt.run.action() != Action::Restore && !input.tables.iter().any(|arn| arn == session.table.arn()) {
        let cause = format!(
            "this worker's credentials lead to {}, which is not the run's table",
            session.table.arn()
        );
        return Err(FaultKind::Unsafe.because(cause).into());
    }
    session.is_stopping = Box::new(|| attempt.is_finishing());
    if let Some(budget) = options.budget.filter(|_| !input.may_pass_budget && sweep.phase() != Phase::Begin) {
        session.dollars_left = budget - sweep.cost.unwrap_or_default().dollars;
    }
    if input.max_rows > 0 {
        let done = sweep.tally.as_ref().map_or(0, Tally::total_rows);
        session.rows_left = input.max_rows.saturating_sub(done).into();
    }

    let step = Step { attempt, session, sweep: Mutex::new(sweep.clone()), began: Instant::now() };
    let result = tokio::select! {
        result = step.session.vigil.over(Box::pin(step.phase(sweep.phase()))) => result,
        never = step.keep_showing() => never,
    };
    *sweep = step.standing();
    if let Some(failure) = step.session.failure.get() {
        sweep.failure = failure.clone();
        return Ok(());
    }
    if result.is_err() {
        (sweep.is_at_cap, sweep.is_at_budget) =
            (step.session.is_at_cap.load(Ordering::Relaxed), step.session.is_at_budget());
    }
    result
}

impl Step<'_> {
    async fn phase(&self, phase: Phase) -> Result<()> {
        self.attempt.wait_until_well(None).await?;
        match phase {
            Phase::Delete => return purge::delete(self).await,
            Phase::Archive => return archive::archive(self).await,
            Phase::Restore => return archive::restore(self).await,
            Phase::Survey => return ttl::survey(self).await,
            Phase::SetTtl => return ttl::set(self).await,
            Phase::Copy => return swap::copy(self).await,
            Phase::RepairFromOld | Phase::RepairFromNew | Phase::CheckFromOld | Phase::CheckFromNew => {
                return swap::compare(self, phase).await;
            }
            Phase::Fingerprint | Phase::FinalCheck => return swap::fingerprint(self, phase).await,
            Phase::Begin => plan::begin(self).await?,
            Phase::EnableTtl => ttl::enable(&self.session).await?,
            Phase::Create => twin::create(&self.session).await?,
            Phase::HandOver => twin::hand_over(&self.session).await?,
            Phase::Drop => twin::drop_old(&self.session).await?,
            Phase::Done => {}
        }
        self.end_lap();
        Ok(())
    }

    pub fn end_lap(&self) {
        lock(&self.sweep).lap.get_or_insert_default().is_over = true;
    }

    pub fn is_due(&self) -> bool {
        self.began.elapsed() > LONGEST_STEP
    }

    pub async fn scan<F: Future<Output = Result<Seen>>>(
        &self,
        scan: Scan,
        visit: impl Fn(Page) -> F,
    ) -> Result<()> {
        self.session.visit(&scan, &self.sweep, || self.is_due(), visit).await
    }

    fn standing(&self) -> Sweep {
        let (mut sweep, session) = (lock(&self.sweep).clone(), &self.session);
        // These two count by their manifests.
        if !matches!(sweep.phase(), Phase::Archive | Phase::Restore) {
            add_counts(
                &mut sweep.tally.get_or_insert_default().rows,
                [(session.table.name.clone(), session.rows())],
            );
        }
        let cost = sweep.cost.get_or_insert_default();
        cost.read_units += session.reads.used();
        cost.write_units += session.writes.used();
        cost.dollars += session.dollars();
        sweep
    }

    async fn keep_showing(&self) -> Result<()> {
        let before = lock(&self.sweep).tally.as_ref().map_or(0, Tally::total_rows);
        loop {
            tokio::time::sleep(SHOW_EVERY).await;
            let (sweep, is_slowed) =
                (self.standing(), self.session.reads.is_slowed() || self.session.writes.is_slowed());
            self.attempt.show(|pulse| {
                (pulse.total, pulse.sweep) = (before + self.session.rows(), Some(sweep));
                pulse.note =
                    if is_slowed { "slowed, since DynamoDB has throttled it" } else { "" }.to_owned();
            });
        }
    }
}
