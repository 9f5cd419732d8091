//! The steps of a run, and the commands that need no run.

pub mod audit;
pub mod bundling;
pub mod choice;
mod chunks;
pub mod conditions;
pub mod copy;
pub mod delete;
pub mod discover;
pub mod identity;
mod into;
mod keeping;
mod kinship;
mod pack;
pub mod plan;
mod plan_trees;
pub mod preflight;
mod reinsert;
pub mod report;
pub mod restore;
mod rewrite;
pub mod settle;
mod sweep;
pub mod terms;
pub mod verify;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_proto::{Action, FaultKind, Pulse, Run, Scope, Table};
use jiff::Timestamp;

use crate::format::Archive;
use crate::job::Job;
use crate::ledger::{Lease, Ledger};
use crate::pacing::{DailyWindow, Rate};
use crate::sql::{Budget, Db, Source, Transaction};

/// A job's two ends, open.
pub struct Site<'a> {
    pub job: &'a Job,
    pub db: Db,
    pub ledger: Ledger,
    pub archive: Archive,
}

impl<'a> Site<'a> {
    pub async fn open(job: &'a Job) -> Result<Self> {
        let archive = job.archive().await?;
        let (db, ledger) = open_source(job).await?;
        Ok(Self { job, db, ledger, archive })
    }
}

pub async fn open_source(job: &Job) -> Result<(Db, Ledger)> {
    let mut db = Db::connect(&Source::resolve(&job.source)?).await?;
    job.ensure_own_tables(&db)?;
    db.begin(Transaction::Snapshot).await?;
    let ledger = Ledger::new(db.dialect, job, &db.dialect.default_schema(&mut db).await?);
    db.commit().await?;
    Ok((db, ledger))
}

impl Job {
    pub(crate) fn family_cap(&self) -> Budget {
        Budget { rows: self.max_family_rows, bytes: self.max_family_bytes }
    }
}

/// One attempt at one step.
pub struct Attempt<'a> {
    pub job: &'a Job,
    pub run: Run,
    /// Counts from 1, and rises with each retry.
    pub number: u32,
    /// What the next heartbeat will say.
    pub pulse: Mutex<Pulse>,
    /// Shared by the job's steps in this process.
    pub rate: &'a Rate,
    /// When the job's health query was last true.
    pub healthy_at: tokio::sync::Mutex<Option<Instant>>,
    /// Set while other sessions wait for locks.
    pub gives_way: Arc<AtomicBool>,
    /// When Temporal last said that this attempt is the live one. Kept up only for a step that lingers.
    pub vouched_at: Mutex<Instant>,
    /// Set when a step that lingers is to end in good order.
    pub finishing: AtomicBool,
    /// Set when the worker is stopping.
    pub draining: &'a AtomicBool,
}

impl Attempt<'_> {
    async fn confirmed_site(&self) -> Result<Site<'_>> {
        self.ensure_confirmed()?;
        self.site().await
    }

    async fn site(&self) -> Result<Site<'_>> {
        Site::open_for(self.job, &self.scope()).await
    }

    fn scope(&self) -> Scope {
        self.run.scope.clone().unwrap_or_default()
    }

    /// It restores into another database.
    fn copies(&self) -> bool {
        !self.scope().into.is_empty()
    }

    /// Fails unless the job is still the one that the run was confirmed with.
    pub fn ensure_confirmed(&self) -> Result<()> {
        self.job.ensure_defined_as(&self.run.definition)
    }

    pub fn is_finishing(&self) -> bool {
        self.finishing.load(Ordering::Relaxed) || self.draining.load(Ordering::Relaxed)
    }

    pub async fn finished(&self) {
        while !self.is_finishing() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Between two transactions, hands the step to another worker.
    pub fn ensure_not_draining(&self) -> Result<()> {
        match self.draining.load(Ordering::Relaxed) {
            true => Err(FaultKind::Transient.because("its worker is stopping").into()),
            false => Ok(()),
        }
    }

    /// A person who asks for rows back wants them now.
    pub fn window(&self) -> Option<&DailyWindow> {
        self.job.policy.window.as_ref().filter(|_| self.run.action() != Action::Restore)
    }

    pub fn show(&self, change: impl FnOnce(&mut Pulse)) {
        change(&mut self.pulse.lock().expect("no panic under this lock"));
    }

    pub fn as_of(&self) -> Result<Timestamp> {
        self.run.as_of.parse().context("the run's `as_of` is no RFC 3339 time")
    }

    pub fn lease<'t>(&self, ledger: &Ledger, tables: impl IntoIterator<Item = &'t Table>) -> Lease {
        ledger.lease(&self.job.name, &self.run.id, tables.into_iter().map(|table| table.label.clone()))
    }
}
