//! Drumlin and its peers at deleting the older half, with nothing kept.

use anyhow::Result;
use drumlin_tests::fixtures::Tree;
use drumlin_tests::{Database, Project, StoreKind, run_tool};

use crate::Sample;
use crate::contenders::{Contender, DRUMLIN, delete_old_rows, pt_archiver_command, time_run, timed};

pub const PURGE: Contender = Contender::new(DRUMLIN, |database, tree| purge_by("rows", database, tree));
pub const PT_PURGE: Contender = Contender::new("pt-archiver --purge", pt_purge);
pub const DELETE_LOOP: Contender =
    Contender::new("DELETE loop", |database, tree| timed(|| delete_old_rows(database, tree)));

pub fn purge_by(strategy: &str, database: &Database, tree: &Tree) -> Result<Sample> {
    let project = Project::new(database, StoreKind::Folder, "")?;
    let job = format!("[jobs.{}]\nkind = \"purge\"\nsource = \"source\"\n{}", project.job, tree.job());
    std::fs::write(
        project.job_file(),
        format!("[connections]\nsource = \"${{SOURCE_URL}}\"\n{job}\nstrategy = {strategy:?}"),
    )?;
    time_run(&project, tree.old_rows())
}

fn pt_purge(database: &Database, tree: &Tree) -> Result<Sample> {
    let mut command = pt_archiver_command(database, tree);
    timed(|| run_tool(command.args(["--purge", "--primary-key-only"])).map(|_| None))
}
