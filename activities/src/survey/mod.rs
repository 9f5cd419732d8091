//! A database's largest tables, as jobs for a starter file. Reads the catalog and a bounded number of rows.

mod age;
mod choose;
mod sizes;

use anyhow::Result;
use drumlin_proto::FaultKind;
use itertools::Itertools;
use serde::Serialize;

use crate::classify;
use crate::connection::Connection;
use crate::job::{Job, Work};
use crate::sql::{Db, Source, Transaction};
use crate::tree::{Findings, Forest, Names, check_tree};

/// How many of the largest tables are looked at.
const SURVEYED_TABLES: usize = 30;

#[derive(Default, Serialize)]
pub struct Survey {
    /// The URL without credentials or options.
    pub address: String,
    /// The largest first.
    pub jobs: Vec<Suggestion>,
    pub left_out: Vec<LeftOut>,
}

#[derive(Serialize)]
pub struct Suggestion {
    pub table: String,
    pub rows: u64,
    /// With its children; 0 where the server does not say.
    pub bytes: u64,
    pub age_column: String,
    pub age_unit: Option<&'static str>,
    /// The tables whose rows leave with it.
    pub children: Vec<String>,
    /// Why it may be no table to archive.
    pub doubt: Option<String>,
    /// What a plan would refuse.
    pub obstacles: Vec<String>,
}

#[derive(Serialize)]
pub struct LeftOut {
    pub table: String,
    pub reason: String,
}

pub async fn survey(connection: &Connection) -> Result<Survey> {
    let db = &mut Db::connect(&Source::resolve(connection)?).await?;
    db.begin(Transaction::Snapshot).await?;
    let names = Names::load(db).await?;
    let largest = sizes::largest(db, SURVEYED_TABLES).await?;
    let (mut candidates, mut left_out) = (Vec::new(), Vec::new());
    for (name, rows) in largest {
        let table = names.label(&name);
        db.begin(Transaction::Snapshot).await?;
        let reason = match suggest(db, connection, &table, rows).await {
            Ok(Some(candidate)) => {
                candidates.push(candidate);
                continue;
            }
            Ok(None) => "no column looks like its rows' age".to_owned(),
            Err(error) if classify(&error).kind() == FaultKind::Transient => return Err(error),
            Err(error) => classify(&error).message,
        };
        left_out.push(LeftOut { table, reason });
    }
    db.rollback().await;
    Ok(Survey { address: db.source.address.clone(), ..choose::choose(candidates, left_out) })
}

async fn suggest(db: &mut Db, source: &Connection, table: &str, rows: u64) -> Result<Option<Suggestion>> {
    let job = every_row_of(source, table);
    let mut forest = Forest::resolve(db, &job).await?;
    let Some(age) = age::likeliest(db, forest.root_facts()).await? else { return Ok(None) };
    let trees = forest.trees(db).await?;
    let mut findings = Findings::default();
    trees.iter().for_each(|surveyed| check_tree(db, &job, surveyed, 1.0, &mut findings));
    let moving = trees.iter().flat_map(|surveyed| {
        surveyed.tree.tables.iter().map(|table| (table.label.clone(), surveyed.facts(table.name()).bytes))
    });
    let (labels, bytes): (Vec<_>, Vec<_>) = moving.unique().unzip();
    Ok(Some(Suggestion {
        table: table.to_owned(),
        rows,
        bytes: bytes.iter().sum(),
        doubt: choose::doubt(&forest.roots[0].name, &age),
        age_column: age.column,
        age_unit: age.unit,
        children: labels[1..].to_vec(),
        obstacles: findings.refusals,
    }))
}

/// Enough of a job to build its tree. It is never run.
fn every_row_of(source: &Connection, table: &str) -> Job {
    Job {
        name: String::new(),
        source: source.clone(),
        work: Work::Archive { to: source.clone() },
        // As the job file reads it.
        table: table.trim().to_owned(),
        age: None,
        filter: None,
        all_rows: true,
        children: Default::default(),
        links: Vec::new(),
        allow_triggers: Vec::new(),
        max_family_rows: 0,
        max_family_bytes: 0,
        archiving: Default::default(),
        policy: Default::default(),
        param_types: Default::default(),
        params: Default::default(),
    }
}

/// The words of `createdAt`, `CreatedAt` or `created_at`, in lower case.
fn words(name: &str) -> Vec<String> {
    let letters = name.chars().collect_vec();
    let words =
        letters.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase())).map(String::from_iter).join(" ");
    words
        .split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}
