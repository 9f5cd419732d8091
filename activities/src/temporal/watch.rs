//! Watch: tells the open shards of one server what a person has asked, and waits until they stand otherwise.

use std::time::{Duration, Instant};

use anyhow::Result;
use drumlin_proto::{Action, Order, Progress, Run, Server, ShardRun, Standing, State, word};
use drumlin_workflows::run_id;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::{Client, UntypedSignal, UntypedWorkflow, WorkflowHandle};
use temporalio_common::data_converters::{PayloadConverter, RawValue};

use super::Status;
use crate::steps::Attempt;

const SOONEST: Duration = Duration::from_millis(50);
const LATEST: Duration = Duration::from_secs(2);
const ASKED_AT_ONCE: usize = 8;
/// Every shard may be held, and all their reasons must fit in one payload.
const LONGEST_REASON: usize = 300;

/// One shard's run.
struct Watched {
    shard: String,
    handle: WorkflowHandle<Client, UntypedWorkflow>,
    was: ShardRun,
    now: ShardRun,
    rows: u64,
    /// It has acted on what it was told once it has handled this many signals.
    signals_due: Option<u32>,
    is_paused: bool,
    /// A person has begun a run of another kind on the shard, which is not the fleet's to steer or count.
    is_foreign: bool,
}

pub async fn watch(attempt: &Attempt<'_>, client: Client, server: Server, order: Order) -> Result<Server> {
    let (run, began) = (&attempt.run, Instant::now());
    let watch = |(shard, was): (&String, &ShardRun)| Watched {
        shard: shard.clone(),
        handle: client.get_workflow_handle(run_id(&run.job, &run.params, shard)),
        was: was.clone(),
        now: was.clone(),
        rows: 0,
        signals_due: None,
        is_paused: false,
        is_foreign: false,
    };
    let mut all: Vec<_> = server.open.iter().map(watch).collect();
    let (signals, mut is_first) = (signals(run, &server, order), true);
    // While others are at work, those that are held can be looked at later.
    let is_busy = order == Order::Work && signals.is_empty() && server.at_work() > 0;
    all.retain(|one| !is_busy || one.was.standing() == Standing::AtWork);
    loop {
        let looks = all.iter_mut().map(|one| one.look(&client, run, if is_first { &signals } else { &[] }));
        stream::iter(Vec::from_iter(looks)).buffer_unordered(ASKED_AT_ONCE).try_collect::<()>().await?;
        is_first = false;
        attempt.show(|pulse| pulse.moved = all.iter().map(Watched::rows_since).sum());
        let has_news = match order {
            Order::Work => {
                all.iter().any(|one| one.now.standing != one.was.standing)
                    || all.iter().all(|one| one.now.standing() != Standing::AtWork)
                    || all.iter().any(|one| one.was.estimated_rows != one.now.estimated_rows)
                        && began.elapsed() > LATEST
            }
            Order::Pause => all.iter().all(|one| one.is_foreign || one.is_paused || !one.now.is_open()),
            Order::Cancel => all.iter().all(|one| one.is_foreign || !one.now.is_open()),
        };
        if has_news && all.iter().all(|one| one.signals_due.is_none()) || attempt.is_finishing() {
            attempt.ensure_not_draining()?;
            return Ok(Server { open: all.into_iter().map(|one| (one.shard, one.now)).collect(), ..server });
        }
        tokio::time::sleep((began.elapsed() / 10).clamp(SOONEST, LATEST)).await;
    }
}

fn signals(run: &Run, server: &Server, order: Order) -> Vec<(&'static str, RawValue)> {
    fn json(value: &(impl Serialize + Sync + 'static)) -> RawValue {
        RawValue::from_value(value, &PayloadConverter::default())
    }
    match order {
        Order::Pause => vec![("pause", json(&()))],
        Order::Cancel => vec![("cancel", json(&()))],
        Order::Work => {
            let tune = server.must_tune.then(|| ("tune", json(&run.tuning)));
            tune.into_iter().chain(server.must_confirm.then(|| ("drumlin.confirm", json(run)))).collect()
        }
    }
}

impl Watched {
    /// What the fleet's own count lacks.
    fn rows_since(&self) -> u64 {
        self.rows.saturating_sub(self.was.tally.as_ref().map_or(0, |tally| tally.total_rows()))
    }

    async fn look(
        &mut self,
        client: &Client,
        fleet: &Run,
        signals: &[(&'static str, RawValue)],
    ) -> Result<()> {
        let status = match self.handle.describe(Default::default()).await {
            // Temporal has forgotten how it ended, and a second run does no harm.
            Err(WorkflowInteractionError::NotFound(_)) => {
                self.now = ShardRun { standing: Standing::Done.into(), runs_again: true, ..self.now.clone() };
                self.signals_due = None;
                return Ok(());
            }
            description => Status::read(client, description?).await?,
        };
        let (progress, is_open) = (&status.progress, status.is_open);
        self.is_foreign = !progress.job.is_empty()
            && ((progress.action() == Action::Restore) != (fleet.action() == Action::Restore)
                || progress.scope != fleet.scope);
        if self.is_foreign {
            let standing = if is_open { Standing::Held } else { Standing::Done };
            let reason = format!("it has an open {} of its own", word(progress.action().as_str_name()));
            self.now =
                ShardRun { standing: standing.into(), reason, runs_again: true, ..ShardRun::default() };
            self.signals_due = None;
            return Ok(());
        }
        for (name, input) in signals.iter().filter(|_| is_open) {
            match self.handle.signal(UntypedSignal::new(*name), input.clone(), Default::default()).await {
                Err(WorkflowInteractionError::NotFound(_)) => {}
                sent => sent?,
            }
            self.signals_due = Some(progress.signals + signals.len() as u32);
        }
        self.signals_due.take_if(|due| !is_open || progress.signals >= *due);
        self.is_paused = progress.state() == State::Paused;
        self.rows = status.rows();
        self.now = shard_run(progress, is_open);
        Ok(())
    }
}

fn shard_run(progress: &Progress, is_open: bool) -> ShardRun {
    let standing = match progress.state() {
        State::Paused | State::Waiting => Standing::Held,
        _ if is_open => Standing::AtWork,
        State::Done => Standing::Done,
        State::Cancelled => Standing::Cancelled,
        _ => Standing::Failed,
    };
    let reason = progress.fault.as_ref().map(|fault| fault.message.clone());
    ShardRun {
        standing: standing.into(),
        reason: reason.unwrap_or(word(progress.state().as_str_name())).chars().take(LONGEST_REASON).collect(),
        tally: progress.tally.clone(),
        estimated_rows: progress.estimated_rows,
        runs_again: false,
    }
}
