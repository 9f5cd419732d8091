//! Divides a table's files into the fewest sets that an engine can each read with one list of columns.

use std::collections::BTreeMap;

use arrow_schema::DataType;
use itertools::Itertools;

use super::tables::Table;
use super::{Namer, literal};
use crate::format::shard_of;

pub struct Era<'a> {
    /// By the column's place in the table: the name under which the engine finds it, and the type to ask for.
    pub reads: BTreeMap<usize, (String, DataType)>,
    files: Vec<&'a str>,
}

/// Newest first. `converts` says whether the engine reads a file's type as another without being told how.
pub fn eras(table: &Table, converts: impl Fn(&DataType, &DataType) -> bool) -> Vec<Era<'_>> {
    let mut eras = Vec::<Era>::new();
    for layout in &table.layouts {
        let mut namer = Namer::default();
        let reads = layout.fields.iter().map(|field| {
            let common = &table.columns[field.column].kind;
            let kind = if converts(&field.kind, common) { common } else { &field.kind };
            (field.column, (namer.name(&field.name), kind.clone()))
        });
        let new = Era { reads: reads.collect(), files: layout.files.iter().map(String::as_str).collect() };
        match eras.iter_mut().find(|era| era.agrees_with(&new)) {
            Some(era) => {
                era.reads.extend(new.reads);
                era.files.extend(new.files);
            }
            None => eras.push(new),
        }
    }
    eras
}

impl Era<'_> {
    fn agrees_with(&self, other: &Self) -> bool {
        let by_name = |(column, (name, kind)): (&usize, &(String, DataType))| {
            (name.to_lowercase(), (*column, kind.clone()))
        };
        let own: BTreeMap<_, _> = self.reads.iter().map(by_name).collect();
        other.reads.iter().map(by_name).all(|(name, read)| match own.get(&name) {
            Some(known) => *known == read,
            None => !self.reads.contains_key(&read.0),
        })
    }
}

/// For each era, a `WHERE` clause that picks its files by `path`. The newest takes all that are yet to come.
pub fn clauses(eras: &[Era], path: &str, location: &str) -> Vec<String> {
    let numbered =
        eras.iter().enumerate().flat_map(|(at, era)| era.files.iter().map(move |file| (*file, at)));
    let (files, mut ranges) = (numbered.sorted().collect_vec(), vec![Vec::new(); eras.len()]);
    // No range leaves its month and shard, where a later file sorts after the others.
    let month = |file: &str| file.rsplit_once('/').map(|(folder, _)| format!("{folder}/{}", shard_of(file)));
    for run in files.chunk_by(|a, b| a.1 == b.1 && month(a.0) == month(b.0)) {
        let [first, last] = [0, run.len() - 1].map(|at| literal(&format!("{location}/{}", run[at].0)));
        ranges[run[0].1].push(format!("{path} BETWEEN {first} AND {last}"));
    }
    let any = |ranges: &[String]| format!("(\n  {})", ranges.join(" OR\n  "));
    let older = &ranges[1..];
    let newest =
        if older.is_empty() { String::new() } else { format!("\nWHERE NOT {}", any(&older.concat())) };
    [newest].into_iter().chain(older.iter().map(|ranges| format!("\nWHERE {}", any(ranges)))).collect()
}
