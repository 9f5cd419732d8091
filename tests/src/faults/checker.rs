//! Compares the source, and the archive as DuckDB or its database's own driver reads it, with the writers' logs.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use anyhow::{Context, Result};

use super::log::{Fate, Version};
use super::{ORDERS, RowId, TABLES, Workload, YOUNG};
use crate::{Row, Verification};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Damage {
    Lost,
    Stale,
    Duplicated,
    /// It was deleted, or never committed, or had left the source.
    Resurrected,
    /// A row is not with its parent.
    SplitFamily,
    /// An old order is in the source after a run, or an order in the archive that should not be.
    Misplaced,
    /// A look-up did not give a whole family.
    Missed,
    Stray,
    Unverified,
    Unpruned,
    /// A run failed or waited for a person, or a worker panicked or gave up.
    Stopped,
}

#[derive(Default)]
pub struct Findings {
    pub archived: u64,
    pub damage: BTreeMap<Damage, Vec<String>>,
}

impl Findings {
    pub fn kinds(&self) -> Vec<Damage> {
        self.damage.keys().copied().collect()
    }

    pub(super) fn add(&mut self, damage: Damage, detail: String) {
        self.damage.entry(damage).or_default().push(detail);
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (damage, cases) in &self.damage {
            writeln!(out, "{:>9}  {damage:?}", cases.len())?;
            cases.iter().take(3).try_for_each(|case| writeln!(out, "{:>11}{case}", ""))?;
        }
        Ok(())
    }
}

#[derive(Debug, PartialEq)]
enum Place {
    Source,
    /// With the number of its family.
    Archive(i64),
}

type Copies = HashMap<RowId, Vec<(Place, Version)>>;

/// What the job's runs should have left.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expected {
    Archived,
    /// The same, though rows have come back meanwhile.
    ArchivedAgain,
    Restored,
}

pub(super) fn check(workload: &Workload, expected: Expected) -> Result<Findings> {
    let (mut findings, copies) = (Findings::default(), read_copies(workload)?);
    findings.archived = copies.values().flatten().filter(|(place, _)| *place != Place::Source).count() as u64;
    check_rows(workload, &copies, expected, &mut findings);
    check_families(&copies, expected, &mut findings);
    check_tidiness(workload, &mut findings)?;
    Ok(findings)
}

fn read_copies(Workload { project, database, .. }: &Workload) -> Result<Copies> {
    let (archive, mut connection, mut copies) = (project.archive()?, database.connect()?, Copies::new());
    let number = |row: &Row, at: usize| anyhow::Ok(row[at].as_ref().context("a NULL")?.parse::<i64>()?);
    for (table, named) in TABLES.iter().enumerate() {
        let columns = format!("id, {}, stamp", named.link);
        let live = connection.rows(&format!("SELECT {columns} FROM {}", named.name))?;
        for row in live.iter().chain(&archive.rows(named.name, &format!("{columns}, drumlin_family"))?) {
            let place = if row.len() > 3 { Place::Archive(number(row, 3)?) } else { Place::Source };
            let version = Version { link: number(row, 1)?, stamp: number(row, 2)? };
            copies.entry((table, number(row, 0)?)).or_default().push((place, version));
        }
    }
    Ok(copies)
}

fn check_rows(workload: &Workload, copies: &Copies, expected: Expected, findings: &mut Findings) {
    let fates: HashMap<_, _> = workload.writers.iter().flat_map(|writer| &writer.log.rows).collect();
    let never_written = Fate::default();
    for row in fates.keys().copied().chain(copies.keys().filter(|row| !fates.contains_key(row))) {
        let Fate { possible, left_source } = fates.get(row).copied().unwrap_or(&never_written);
        let found = copies.get(row).map_or(&[][..], Vec::as_slice);
        let damage = match found {
            [] if possible.contains(&None) => continue,
            [] => Damage::Lost,
            [_, _, ..] => Damage::Duplicated,
            _ if possible.iter().all(Option::is_none) => Damage::Resurrected,
            [(Place::Source, _)] if *left_source && expected == Expected::Archived => Damage::Resurrected,
            [(_, version)] if !possible.contains(&Some(*version)) => Damage::Stale,
            _ => continue,
        };
        findings.add(damage, format!("{}: found {found:?}, written {possible:?}", describe(row)));
    }
}

fn check_families(copies: &Copies, expected: Expected, findings: &mut Findings) {
    for (row, found) in copies {
        for (place, Version { link, .. }) in found {
            let damage = match row.0 {
                ORDERS => {
                    let is_due_in_source = *link == YOUNG || expected == Expected::Restored;
                    (is_due_in_source != (*place == Place::Source)).then_some(Damage::Misplaced)
                }
                child => {
                    let mut parents = copies.get(&(child - 1, *link)).into_iter().flatten();
                    parents.all(|(parents_place, _)| parents_place != place).then_some(Damage::SplitFamily)
                }
            };
            damage
                .into_iter()
                .for_each(|damage| findings.add(damage, format!("{} {place:?}", describe(row))));
        }
    }
}

fn check_tidiness(Workload { project, database, .. }: &Workload, findings: &mut Findings) -> Result<()> {
    let archive = project.archive()?;
    for file in ["_drumlin/staging", "_drumlin/loose"].iter().flat_map(|folder| archive.files(folder)) {
        findings.add(Damage::Stray, file.display().to_string());
    }
    database.leftovers()?.into_iter().for_each(|name| findings.add(Damage::Stray, name));
    let Verification { problems, tables, .. } = project.drumlin("verify JOB --full").output()?.json()?;
    let rows: u64 = TABLES.iter().filter_map(|table| tables.get(table.name)).sum();
    let miscount = (rows != findings.archived).then(|| format!("verify counts {rows} rows"));
    problems.into_iter().chain(miscount).for_each(|problem| findings.add(Damage::Unverified, problem));
    for row in database
        .connect()?
        .rows("SELECT segment, chunk FROM drumlin_ledger WHERE segment NOT IN ('', 'report')")?
    {
        findings.add(Damage::Unpruned, format!("{row:?}"));
    }
    Ok(())
}

fn describe((table, key): &RowId) -> String {
    format!("{} {key}", TABLES[*table].name)
}
