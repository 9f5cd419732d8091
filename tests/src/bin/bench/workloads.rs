//! The rows of the benchmark.

use anyhow::Result;
use drumlin_tests::fixtures::Tree;
use drumlin_tests::{Database, Engine};

use crate::backfills;
use crate::contenders::{
    ARCHIVE, BARE_DELETE, COPY_THEN_DELETE, Contender, NOTHING_TO_DO, PT_ARCHIVER, TREE_SCRIPT,
};
use crate::purges::{DELETE_LOOP, PT_PURGE, PURGE};
use crate::restores::{self, COPY_FROM, INSERTS, RESTORE};
use crate::wholes::SWAP;

pub struct Workload {
    pub name: &'static str,
    pub engine: Engine,
    /// Makes the data for a number of rows.
    pub tree: fn(u64) -> Tree,
    /// Drumlin first.
    pub contenders: &'static [Contender],
    /// Whether a contender has left the source as it should.
    pub check: fn(&Tree, &Database) -> Result<()>,
}

pub const WORKLOADS: &[Workload] = &[
    removing("archive-flat-mysql", Engine::MySql, Tree::flat, &[ARCHIVE, PT_ARCHIVER, BARE_DELETE]),
    removing(
        "archive-flat-postgres",
        Engine::Postgres,
        Tree::flat,
        &[ARCHIVE, COPY_THEN_DELETE, BARE_DELETE],
    ),
    removing("archive-tree-mysql", Engine::MySql, Tree::orders, &[ARCHIVE, TREE_SCRIPT, BARE_DELETE]),
    removing("archive-tree-postgres", Engine::Postgres, Tree::orders, &[ARCHIVE, TREE_SCRIPT, BARE_DELETE]),
    removing("archive-twenty-mysql", Engine::MySql, Tree::twenty_tables, &[ARCHIVE, BARE_DELETE]),
    removing("archive-twenty-postgres", Engine::Postgres, Tree::twenty_tables, &[ARCHIVE, BARE_DELETE]),
    removing("purge-mysql", Engine::MySql, Tree::flat, &[PURGE, PT_PURGE, BARE_DELETE]),
    removing("purge-postgres", Engine::Postgres, Tree::flat, &[PURGE, DELETE_LOOP, BARE_DELETE]),
    removing("swap-mysql", Engine::MySql, |rows| Tree::flat(rows).expired_percent(93), &[SWAP, PT_PURGE]),
    restoring("restore-mysql", Engine::MySql, &[RESTORE, INSERTS]),
    restoring("restore-postgres", Engine::Postgres, &[RESTORE, COPY_FROM]),
    filling("backfill-sql-mysql", Engine::MySql),
    filling("backfill-sql-postgres", Engine::Postgres),
    removing("idle-mysql", Engine::MySql, Tree::flat, &[NOTHING_TO_DO]),
    removing("idle-postgres", Engine::Postgres, Tree::flat, &[NOTHING_TO_DO]),
];

/// A workload after which the old rows are gone.
const fn removing(
    name: &'static str,
    engine: Engine,
    tree: fn(u64) -> Tree,
    contenders: &'static [Contender],
) -> Workload {
    Workload { name, engine, tree, contenders, check: Tree::check_only_young_remain }
}

const fn filling(name: &'static str, engine: Engine) -> Workload {
    Workload { name, engine, tree: Tree::flat, contenders: backfills::CONTENDERS, check: backfills::check }
}

const fn restoring(name: &'static str, engine: Engine, contenders: &'static [Contender]) -> Workload {
    Workload { name, engine, tree: Tree::flat, contenders, check: restores::check }
}

pub fn default_rows(engine: Engine) -> u64 {
    if engine == Engine::Postgres { 8_000_000 } else { 1_000_000 }
}
