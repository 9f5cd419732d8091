//! Runs jobs under faults until enough have fired, lets them finish in peace, and checks them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::figures::{Scoreboard, add};
use super::operator::Operator;
use super::workers::{Worker, time_takeover};
use super::{Figures, Workload};
use crate::support::in_parallel;
use crate::{Engine, Project, Servers, State, StoreKind};

const TICK: Duration = Duration::from_millis(100);
const TICKS_A_SIGNAL: u32 = 500;
const TICKS_A_CONTROL: u32 = 650;
const BETWEEN_WRITES: Duration = Duration::from_millis(150);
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

struct Underway<'a> {
    campaign: &'a Campaign,
    board: Scoreboard,
    is_broken: AtomicBool,
}

impl Campaign {
    /// `watch` is called about once a second.
    pub fn run(&self, mut watch: impl FnMut(&Figures) + Send) -> Result<Figures> {
        let underway = Underway { campaign: self, board: Scoreboard::default(), is_broken: false.into() };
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
        let names: Vec<_> = database.into_iter().chain(["minio", "temporal"]).collect();
        let servers = Servers::private(&names)?;
        let mut jobs = Vec::new();
        for store in [StoreKind::S3, StoreKind::Folder].into_iter().cycle().take(self.campaign.jobs_an_engine)
        {
            jobs.push((Workload::on(&servers, engine, store, &mut rng)?, rng.fork()));
        }
        in_parallel(&mut jobs, |(workload, rng)| {
            let took = time_takeover(&workload.project, rng)?;
            self.board.figures().resumed_after.push(took);
            Ok(())
        })?;
        thread::scope(|scope| {
            let restarts = scope.spawn(|| self.unless_broken(self.restart(&servers, &names, &mut rng)));
            in_parallel(&mut jobs, |(workload, rng)| self.unless_broken(self.harass(workload, rng)))?;
            restarts.join().expect("restarting does not panic")
        })?;
        in_parallel(&jobs, |(workload, _)| self.finish(workload))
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

    fn harass(&self, Workload { project, database, writers }: &mut Workload, rng: &mut Rng) -> Result<()> {
        thread::scope(|scope| {
            for writer in writers {
                scope.spawn(|| {
                    while !self.is_over() {
                        writer.write_at_random(database);
                        sleep(BETWEEN_WRITES);
                    }
                });
            }
            self.unless_broken(self.work_under_faults(project, rng))
        })
    }

    fn work_under_faults(&self, project: &Project, rng: &mut Rng) -> Result<()> {
        let workers = (0..WORKERS_A_JOB).map(|_| Worker::start(project, rng));
        let (mut workers, mut operator) = (workers.collect::<Result<Vec<_>>>()?, Operator::default());
        while !self.is_over() {
            sleep(TICK);
            for worker in &mut workers {
                if !worker.tend(&self.board, rng)? {
                    *worker = Worker::start(project, rng)?;
                }
            }
            operator.tend(project, &self.board)?;
            if rng.u32(..TICKS_A_SIGNAL) == 0 {
                workers[rng.usize(..WORKERS_A_JOB)].strike(&self.board, rng)?;
            }
            if rng.u32(..TICKS_A_CONTROL) == 0 {
                operator.interfere(project, rng)?;
            }
        }
        Ok(())
    }

    fn finish(&self, workload: &Workload) -> Result<()> {
        let _worker = workload.project.drumlin("worker").spawn()?;
        // The open run ends, or was being cancelled; the next takes what was written since it began.
        workload.project.run().output()?;
        let last = workload.project.run().report()?;
        ensure!(last.state == State::Done, "the last run did not finish: {last:?}");

        let findings = workload.findings()?;
        let mut figures = self.board.figures();
        figures.findings.archived += findings.archived;
        for (damage, cases) in findings.damage {
            let engine = workload.database.engine.name();
            cases.into_iter().for_each(|case| figures.findings.add(damage, format!("{engine}: {case}")));
        }
        for (kind, count) in workload.writers.iter().flat_map(|writer| &writer.writes) {
            add(&mut figures.writes, kind, *count);
        }
        Ok(())
    }
}
