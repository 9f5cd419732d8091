//! Runs jobs under faults until enough have fired, lets them finish in peace, and checks them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::checker::{Expected, check};
use super::figures::{Scoreboard, add};
use super::operator::{Operator, RESTORE, RUN};
use super::reader::look_up_at_random;
use super::tables::Shape;
use super::workers::{Worker, time_takeover};
use super::{Figures, Workload};
use crate::support::in_parallel;
use crate::{Engine, Project, Servers, State, StoreKind};

const TICK: Duration = Duration::from_millis(100);
const TICKS_A_SIGNAL: u32 = 500;
const TICKS_A_CONTROL: u32 = 650;
const BETWEEN_WRITES: Duration = Duration::from_millis(150);
const BETWEEN_LOOKUPS: Duration = Duration::from_secs(1);
const WORKERS_A_JOB: usize = 2;
/// A restart stalls every job on its server, so each server has one for this many faults.
const FAULTS_A_RESTART: u64 = 80;

pub struct Campaign {
    pub faults: u64,
    /// Decides the writes and the faults, though not how they interleave.
    pub seed: u64,
    pub engines: Vec<Engine>,
    pub jobs_an_engine: usize,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Destination {
    /// MinIO and folders, in turn
    #[default]
    Store,
    /// Archive tables in another database on the source's server
    Tables,
    Mongodb,
}

/// Other than by rows, the orders have no children.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Strategy {
    #[default]
    Rows,
    /// A ring and ranges, in turn
    Partitions,
    Swap,
}

impl Strategy {
    pub fn engines(self) -> Vec<Engine> {
        match self {
            Self::Rows => Engine::ALL.to_vec(),
            Self::Partitions => vec![Engine::Postgres, Engine::MySql],
            Self::Swap => vec![Engine::MySql],
        }
    }
}

/// Where a campaign archives to, and what it does besides.
#[derive(Clone, Copy, Default)]
pub struct Scope {
    pub destination: Destination,
    pub strategy: Strategy,
    /// A restore follows each run.
    pub restores: bool,
    pub lookups: bool,
}

struct Underway<'a> {
    campaign: &'a Campaign,
    scope: Scope,
    board: Scoreboard,
    is_broken: AtomicBool,
}

impl Campaign {
    pub fn run(&self, watch: impl FnMut(&Figures) + Send) -> Result<Figures> {
        self.run_with(Scope::default(), watch)
    }

    /// `watch` is called about once a second.
    pub fn run_with(&self, scope: Scope, mut watch: impl FnMut(&Figures) + Send) -> Result<Figures> {
        let underway =
            Underway { campaign: self, scope, board: Scoreboard::default(), is_broken: false.into() };
        let mut rng = Rng::with_seed(self.seed);
        let sites = self.engines.iter().map(|&engine| (engine, rng.fork()));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !underway.is_over() {
                    watch(&underway.board.figures());
                    sleep(TICK * 10);
                }
            });
            in_parallel(sites, |(engine, rng)| underway.unless_broken(underway.site(engine, rng)))
        })?;
        Ok(std::mem::take(&mut underway.board.figures()))
    }
}

impl Underway<'_> {
    fn is_over(&self) -> bool {
        self.is_broken.load(Ordering::Relaxed) || self.board.figures().total_faults() >= self.campaign.faults
    }

    fn unless_broken(&self, result: Result<()>) -> Result<()> {
        result.inspect_err(|_| self.is_broken.store(true, Ordering::Relaxed))
    }

    /// One engine's jobs, on servers of their own.
    fn site(&self, engine: Engine, mut rng: Rng) -> Result<()> {
        let database = (engine != Engine::Sqlite).then_some(engine.name());
        let (server, stores) = match self.scope.destination {
            Destination::Store => (Some("minio"), [StoreKind::S3, StoreKind::Folder]),
            Destination::Tables => (None, [StoreKind::Sql(engine); 2]),
            Destination::Mongodb => (Some("mongodb"), [StoreKind::Mongo; 2]),
        };
        let names: Vec<_> = database.into_iter().chain(server).chain(["temporal"]).collect();
        // A project is given MinIO's address whether it archives there or not.
        let idle = (server != Some("minio")).then_some("minio");
        let servers = Servers::private(&Vec::from_iter(names.iter().copied().chain(idle)))?;
        let mut jobs = Vec::new();
        for (number, store) in stores.into_iter().cycle().take(self.campaign.jobs_an_engine).enumerate() {
            let shape = Shape::of(self.scope.strategy, number);
            jobs.push((
                Workload::shaped(&servers, engine, store, shape, &mut rng)?,
                rng.fork(),
                Operator::new(self.scope.restores),
            ));
        }
        in_parallel(&mut jobs, |(workload, rng, _)| {
            let took = time_takeover(&workload.project, self.scope.strategy, rng)?;
            self.board.figures().resumed_after.push(took);
            Ok(())
        })?;
        thread::scope(|scope| {
            let restarts = scope.spawn(|| self.unless_broken(self.restart(&servers, &names, &mut rng)));
            in_parallel(&mut jobs, |(workload, rng, operator)| {
                self.unless_broken(self.harass(workload, operator, rng))
            })?;
            restarts.join().expect("restarting does not panic")
        })?;
        in_parallel(jobs, |(workload, _, operator)| self.finish(&workload, operator.leave()))
    }

    fn restart(&self, servers: &Servers, names: &[&str], rng: &mut Rng) -> Result<()> {
        let ration = FAULTS_A_RESTART / names.len() as u64;
        for (name, done) in names.iter().cycle().zip(0..) {
            while self.board.figures().total_faults() < done * ration + ration / 2 && !self.is_over() {
                sleep(TICK);
            }
            if self.is_over() {
                break;
            }
            if rng.u8(..4) == 0 { servers.stop(name) } else { servers.kill(name) }?;
            servers.start(name)?;
            self.board.fault(&format!("restart: {name}"));
        }
        Ok(())
    }

    fn harass(&self, workload: &mut Workload, operator: &mut Operator, rng: &mut Rng) -> Result<()> {
        let (Workload { project, database, writers }, mut keys) = (workload, rng.fork());
        thread::scope(|scope| {
            for writer in writers {
                scope.spawn(|| {
                    while !self.is_over() {
                        writer.write_at_random(database);
                        sleep(BETWEEN_WRITES);
                    }
                });
            }
            let lookups = scope.spawn(|| {
                while self.scope.lookups && !self.is_over() {
                    self.unless_broken(look_up_at_random(
                        project,
                        self.scope.strategy,
                        &self.board,
                        &mut keys,
                    ))?;
                    sleep(BETWEEN_LOOKUPS);
                }
                Ok(())
            });
            self.unless_broken(self.work_under_faults(project, operator, rng))?;
            lookups.join().expect("looking up does not panic")
        })
    }

    fn work_under_faults(&self, project: &Project, operator: &mut Operator, rng: &mut Rng) -> Result<()> {
        let workers = (0..WORKERS_A_JOB).map(|_| Worker::start(project, self.scope, rng));
        let mut workers = workers.collect::<Result<Vec<_>>>()?;
        while !self.is_over() {
            sleep(TICK);
            for worker in &mut workers {
                if !worker.tend(&self.board, rng)? {
                    *worker = Worker::start(project, self.scope, rng)?;
                }
            }
            operator.tend(project, &self.board, rng)?;
            if rng.u32(..TICKS_A_SIGNAL) == 0 {
                workers[rng.usize(..WORKERS_A_JOB)].strike(&self.board, rng)?;
            }
            if rng.u32(..TICKS_A_CONTROL) == 0 {
                operator.interfere(project, rng)?;
            }
        }
        Ok(())
    }

    fn finish(&self, workload: &Workload, last_command: String) -> Result<()> {
        let project = &workload.project;
        let _worker = project.drumlin("worker").spawn()?;
        // The open run ends, or was being cancelled; the next takes what was written since it began.
        project.drumlin(&last_command).output()?;
        let check_after = |command: &str, expected: Expected| {
            let report = project.drumlin(command).report()?;
            ensure!(report.state == State::Done, "the last run did not finish: {report:?}");
            let (findings, engine) = (check(workload, expected)?, workload.database.engine.name());
            let mut figures = self.board.figures();
            figures.findings.archived += findings.archived;
            for (damage, cases) in findings.damage {
                cases.into_iter().for_each(|case| figures.findings.add(damage, format!("{engine}: {case}")));
            }
            Ok(())
        };
        if self.scope.restores {
            check_after(RUN, Expected::ArchivedAgain)?;
            check_after(RESTORE, Expected::Restored)?;
        } else {
            check_after(RUN, Expected::Archived)?;
        }
        for (kind, count) in workload.writers.iter().flat_map(|writer| &writer.writes) {
            add(&mut self.board.figures().writes, kind, *count);
        }
        Ok(())
    }
}
