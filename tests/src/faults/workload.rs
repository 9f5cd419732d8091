//! A database with the tree, its writers, and the job that archives it.

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::Change;
use super::checker::{Expected, Findings, check};
use super::tables::Shape;
use super::writer::{RECENT, WRITERS, Writer};
use crate::{Database, Engine, Invocation, Project, Servers, StoreKind};

/// Enough for several chunks.
const FIRST_FAMILIES: usize = 400;

/// The first of those are never among a writer's recent rows.
pub(super) const UNTOUCHED_FAMILIES: i64 = FIRST_FAMILIES as i64 - RECENT * WRITERS;

pub struct Workload {
    pub project: Project,
    pub database: Database,
    pub(super) writers: Vec<Writer>,
}

impl Workload {
    pub fn new(engine: Engine) -> Result<Self> {
        Self::on(&Servers::shared(), engine, StoreKind::Folder, &mut Rng::with_seed(0))
    }

    /// Starts with old orders numbered from 0, each with an item and a part of the same number.
    pub fn on(servers: &Servers, engine: Engine, store: StoreKind, rng: &mut Rng) -> Result<Self> {
        Self::shaped(servers, engine, store, Shape::Tree, rng)
    }

    pub(super) fn shaped(
        servers: &Servers,
        engine: Engine,
        store: StoreKind,
        shape: Shape,
        rng: &mut Rng,
    ) -> Result<Self> {
        let database = Database::on(servers, engine)?;
        database.execute(&shape.schema(engine))?;
        let project = Project::on(servers, &database, store, &shape.job())?;
        let writers =
            (0..WRITERS).map(|number| Writer::new(number, shape == Shape::Tree, rng.fork())).collect();
        let mut workload = Self { project, database, writers };
        workload.add_families(FIRST_FAMILIES)?;
        Ok(workload)
    }

    pub fn empty_database(servers: &Servers, engine: Engine) -> Result<Database> {
        let database = Database::on(servers, engine)?;
        database.execute(&Shape::Tree.schema(engine))?;
        Ok(database)
    }

    pub fn add_families(&mut self, count: usize) -> Result<()> {
        let share = count / self.writers.len();
        self.writers.iter_mut().try_for_each(|writer| {
            let families = writer.plain_families(share);
            writer.apply(&self.database, &families, || ())
        })
    }

    pub fn write(&mut self, change: Change) -> Result<()> {
        self.write_around(change, || Ok(()))
    }

    /// Makes the change, and holds its locks until `meanwhile` returns.
    pub fn write_around(&mut self, change: Change, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        let (_, key) = match &change {
            Change::Insert(rows) => rows[0].0,
            Change::Update(row) | Change::Move(row, _) | Change::Delete(row) => *row,
        };
        let (writer, mut result) = (&mut self.writers[(key % WRITERS) as usize], Ok(()));
        writer.apply(&self.database, &change, || result = meanwhile())?;
        result
    }

    /// Spares a test the wait for a stalled run's hold on the tables to end.
    pub fn lapse_leases(&self) -> Result<()> {
        self.database.execute("UPDATE drumlin_ledger SET counter = 0 WHERE owner LIKE 'table:%'").map(drop)
    }

    /// A run of the same job on another Temporal server, which knows nothing of the open one.
    pub fn rival_run(&self) -> Result<Invocation> {
        self.lapse_leases()?;
        Ok(self.project.run().env("TEMPORAL_ADDRESS", ""))
    }

    /// What is wrong, given that a run has finished since the last write.
    pub fn findings(&self) -> Result<Findings> {
        check(self, Expected::Archived)
    }

    pub fn check(&self) -> Result<()> {
        let findings = self.findings()?;
        ensure!(findings.damage.is_empty(), "{findings}");
        Ok(())
    }
}
