//! A fleet: a run of its own for each shard, a few at a time on each server.
//!
//! The shards' runs outlive this run's histories, so it learns of them from a step, and not from their results.

use std::time::Duration;

use drumlin_proto::{
    Action, Checkpoint, FaultKind, Fleet, Order, Progress, Run, Server, ServerInput, ShardRun, Standing,
    State, server_key,
};
use temporalio_workflow::{
    ChildWorkflowOptions, ChildWorkflowStartError, MemoValue, ParentClosePolicy, WorkflowCancellationToken,
    join_all,
};

use crate::context::{Context, RunContext};
use crate::spell::go_back_to_work;
use crate::steps::{self, Stop, execute, options};
use crate::{HOW_TO_STEER, QUEUED_MEMO, RunWorkflow, gate, run_id, timer, title};

/// How often a server that can do nothing is looked at while others work.
const RECHECK: Duration = Duration::from_secs(60);
const MOST_SKIPPED: usize = 100;
const MOST_NAMED: usize = 5;
/// Over all servers. Each that is held stays open, and all must fit in one payload.
const MOST_OPEN: usize = 1_000;
const LONGEST_WORKFLOW_TASK: Duration = Duration::from_secs(8);

impl RunWorkflow {
    fn fleet(&mut self) -> &mut Fleet {
        self.checkpoint.fleet.get_or_insert_default()
    }

    fn note(&mut self, at: usize, shard: String, mut now: ShardRun, order: Order) {
        let fleet = self.checkpoint.fleet.get_or_insert_default();
        let server = &mut fleet.servers[at];
        now.runs_again |= server.open.remove(&shard).is_some_and(|was| was.runs_again);
        if now.is_open() {
            server.open.insert(shard, now);
        } else {
            match now.standing() {
                _ if now.runs_again && order != Order::Cancel => server.queued.push(shard),
                Standing::Failed => {
                    fleet.shards_failed += 1;
                    fleet.failures.push(format!("{shard}: {}", now.reason));
                    fleet.failures.truncate(MOST_NAMED);
                }
                Standing::Cancelled if order != Order::Cancel => {
                    skip(&mut self.progress, format!("{shard} was cancelled"))
                }
                _ => {}
            }
            fleet.ended.get_or_insert_default().add(now.tally.unwrap_or_default());
            fleet.estimated_rows_ended += now.estimated_rows;
            fleet.shards_ended += 1;
        }
        self.progress.tally = Some(fleet.tally());
        self.progress.estimated_rows = fleet.estimated_rows();
    }

    /// Changes what is kept of each server, and has the next spell act on it.
    pub(crate) fn for_each_server(&mut self, change: impl FnMut(&mut Server)) {
        if let Some(fleet) = &mut self.checkpoint.fleet {
            fleet.servers.iter_mut().for_each(change);
            self.interrupt.cancel();
        }
    }
}

fn with_server<T>(ctx: &Context, at: usize, use_it: impl FnOnce(&mut Server) -> T) -> T {
    ctx.state_mut(|run| use_it(&mut run.fleet().servers[at]))
}

pub(crate) async fn fleet(ctx: &Context) -> Result<bool, Stop> {
    let (servers, all_idle) = ctx.state_mut(|run| {
        let (as_of, servers) = (run.input.as_of.clone(), run.terms.servers.clone());
        if run.checkpoint.fleet.is_none() {
            run.fleet().servers =
                servers.into_iter().map(|server| Server { as_of: as_of.clone(), ..server }).collect();
        }
        run.progress.is_fleet = true;
        run.busy_lanes = run.fleet().servers.len();
        (run.busy_lanes, run.interrupt.child_token())
    });
    if ctx.state(|run| run.input.action() != Action::Restore) {
        gate::first_delete(ctx).await?;
    }
    go_back_to_work(ctx);
    show_queue(ctx);
    join_all((0..servers).map(|at| lane(ctx, at, &all_idle))).await;
    if ctx.should_yield() {
        return Err(Stop::Interrupted);
    }
    ctx.state_mut(verdict)
}

/// Once no shard is at work.
fn verdict(run: &mut RunWorkflow) -> Result<bool, Stop> {
    let held = |server: &Server| {
        let unlisted = (!server.is_listed).then(|| format!("{}: {}", server.name, server.fault));
        Vec::from_iter(
            server.open.iter().map(|(name, run)| format!("{name}: {}", run.reason)).chain(unlisted),
        )
    };
    let held: Vec<_> = run.fleet().servers.iter().flat_map(held).collect();
    if !held.is_empty() {
        return Err(naming("held up", held.len(), &held));
    }
    failures(run.fleet()).map(|()| true).inspect_err(|_| run.progress.set_state(State::Failed))
}

fn failures(fleet: &Fleet) -> Result<(), Stop> {
    match fleet.shards_failed {
        0 => Ok(()),
        failed => Err(naming("that have failed", failed as usize, &fleet.failures)),
    }
}

fn naming(what: &str, count: usize, reasons: &[String]) -> Stop {
    let reasons = reasons[..reasons.len().min(MOST_NAMED)].join("\n- ");
    Stop::Fault(FaultKind::Blocked.because(format!("shards {what}: {count}\n- {reasons}")))
}

async fn lane(ctx: &Context, at: usize, all_idle: &WorkflowCancellationToken) {
    while !ctx.should_yield() {
        match round(ctx, at).await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(Stop::Fault(fault)) => with_server(ctx, at, |server| server.fault = fault.message),
            Err(Stop::Interrupted) => break,
        }
        ctx.state_mut(|run| run.busy_lanes -= 1);
        if ctx.state(|run| run.busy_lanes == 0) {
            all_idle.cancel();
        }
        if with_server(ctx, at, |server| server.is_finished()) {
            return;
        }
        timer::sleep(ctx, RECHECK, all_idle).await;
        if all_idle.is_cancelled() {
            return;
        }
        ctx.state_mut(|run| run.busy_lanes += 1);
    }
    ctx.stop(Stop::Interrupted);
}

/// Starts what it may, and waits for a change. Returns whether the server has more to do by itself.
async fn round(ctx: &Context, at: usize) -> Result<bool, Stop> {
    let interrupt = ctx.state(|run| run.interrupt.clone());
    if !with_server(ctx, at, |server| server.is_listed) {
        list(ctx, at, &interrupt).await?;
    }
    let most_open = MOST_OPEN / ctx.state_mut(|run| run.fleet().servers.len());
    let has_room =
        |server: &Server| server.at_work() < server.shards_at_once as usize && server.open.len() < most_open;
    let next = |server: &mut Server| has_room(server).then(|| server.queued.pop()).flatten();
    while let Some(shard) = with_server(ctx, at, next) {
        start(ctx, at, shard).await?;
        if ctx.should_yield() {
            return Err(Stop::Interrupted);
        }
    }
    watch(ctx, at, Order::Work, &interrupt).await?;
    Ok(with_server(ctx, at, |server| server.at_work() > 0 || has_room(server) && !server.queued.is_empty()))
}

fn input(ctx: &Context, at: usize, order: Order) -> ServerInput {
    let server = with_server(ctx, at, |server| Server { queued: Vec::new(), ..server.clone() });
    let mut run = ctx.state(|run| {
        let checkpoint = Checkpoint { tables: run.checkpoint.tables.clone(), ..Checkpoint::default() };
        Run { checkpoint: Some(checkpoint), ..run.input.clone() }
    });
    run.definition.retain(|key, _| !key.starts_with(&server_key("")) || *key == server_key(&server.name));
    ServerInput { run: Some(run), server: Some(server), order: order.into() }
}

/// On the server's own task queue, since other workers may not reach it.
async fn list(ctx: &Context, at: usize, interrupt: &WorkflowCancellationToken) -> Result<(), Stop> {
    let (name, queue) = with_server(ctx, at, |server| (server.name.clone(), server.task_queue.clone()));
    let mut options = options(&name, interrupt.clone());
    options.task_queue = Some(queue).filter(|queue| !queue.is_empty());
    let listing = execute(ctx, steps::ListStep, input(ctx, at, Order::Work), options).await?;
    with_server(ctx, at, |server| {
        server.queued =
            listing.shards.into_iter().rev().filter(|shard| !server.open.contains_key(shard)).collect();
        (server.is_listed, server.definition) = (true, listing.definition);
    });
    ctx.state_mut(|run| listing.skipped.into_iter().for_each(|shard| skip(&mut run.progress, shard)));
    show_queue(ctx);
    Ok(())
}

fn skip(progress: &mut Progress, shard: String) {
    if progress.skipped.len() < MOST_SKIPPED && !progress.skipped.contains(&shard) {
        progress.skipped.push(shard);
    }
}

/// For `status`, which finds the shards that have begun by their runs. A server stands for those not listed yet.
fn show_queue(ctx: &Context) {
    let queued = |server: &Server| match server.is_listed || server.name.is_empty() {
        true => server.queued.clone(),
        false => vec![server.name.clone()],
    };
    let queued: Vec<_> = ctx.state_mut(|run| run.fleet().servers.iter().flat_map(queued).collect());
    ctx.upsert_memo([(QUEUED_MEMO, Some(MemoValue::new(queued)))]).expect("names serialize");
}

async fn start(ctx: &Context, at: usize, shard: String) -> Result<(), Stop> {
    let (as_of, definition, queue) = with_server(ctx, at, |server| {
        (server.as_of.clone(), server.definition.clone(), server.task_queue.clone())
    });
    let run = ctx.state(|run| {
        let Checkpoint { tables, approved, .. } = &run.checkpoint;
        let checkpoint =
            Checkpoint { tables: tables.clone(), approved: approved.clone(), ..Checkpoint::default() };
        let (id, shard, checkpoint) = (String::new(), shard.clone(), Some(checkpoint));
        Run { id, shard, as_of, definition, checkpoint, ..run.input.clone() }
    });
    let options = ChildWorkflowOptions::builder()
        .workflow_id(run_id(&run.job, &run.params, &shard))
        .maybe_task_queue(Some(queue).filter(|queue| !queue.is_empty()))
        .static_summary(title(&run))
        .static_details(HOW_TO_STEER.to_owned())
        .task_timeout(LONGEST_WORKFLOW_TASK)
        .parent_close_policy(ParentClosePolicy::Abandon)
        // A cancelled run tells its shards itself, and waits for them.
        .cancellation_token(WorkflowCancellationToken::new())
        .build();
    let runs_again = match ctx.start_child_workflow(RunWorkflow::run, run, options).await {
        Ok(_) => false,
        Err(ChildWorkflowStartError::StartFailed { .. }) => true,
        Err(_) => {
            with_server(ctx, at, |server| server.queued.push(shard));
            return Err(Stop::Interrupted);
        }
    };
    with_server(ctx, at, |server| server.open.insert(shard, ShardRun { runs_again, ..ShardRun::default() }));
    Ok(())
}

/// Passes on what a person has asked, and records how the server's open shards then stand.
async fn watch(
    ctx: &Context,
    at: usize,
    order: Order,
    token: &WorkflowCancellationToken,
) -> Result<(), Stop> {
    let input = input(ctx, at, order);
    let Server { name, open, .. } = input.server.clone().unwrap_or_default();
    let seen = match open.is_empty() {
        true => Server::default(),
        false => execute(ctx, steps::WatchStep, input, options(&name, token.clone())).await?,
    };
    // A signal that came meanwhile has cancelled the token, and is still to be passed on.
    if order == Order::Work && !token.is_cancelled() {
        with_server(ctx, at, |server| (server.must_confirm, server.must_tune) = (false, false));
    }
    ctx.state_mut(|run| seen.open.into_iter().for_each(|(shard, now)| run.note(at, shard, now, order)));
    ctx.publish();
    Ok(())
}

/// Has the open shards pause or end, if the run does, and waits until they have.
pub(crate) async fn halt(ctx: &Context) -> Result<(), Stop> {
    loop {
        let is_cancelled = ctx.cancellation_token().is_cancelled();
        let (order, token) = match ctx.state(|run| run.progress.state()) {
            state if is_cancelled || state == State::Cancelling => {
                (Order::Cancel, WorkflowCancellationToken::new())
            }
            State::Pausing => (Order::Pause, ctx.cancellation_token().child_token()),
            _ => return Ok(()),
        };
        let servers = ctx.state_mut(|run| {
            run.interrupt = token.clone();
            run.fleet().servers.len()
        });
        let halted = join_all((0..servers).map(|at| watch(ctx, at, order, &token))).await;
        match halted.into_iter().collect() {
            Err(Stop::Interrupted) => {}
            Ok(()) if token.is_cancelled() => {}
            Ok(()) if order == Order::Cancel => return ctx.state_mut(|run| failures(run.fleet())),
            halted => return halted,
        }
    }
}
