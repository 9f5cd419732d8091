//! The columns that a job leaves out of its archive.

use anyhow::Result;
use drumlin_proto::{FaultKind, Tree};
use itertools::Itertools;

use crate::fault::nearest;
use crate::job::Job;

pub(super) struct Excluded {
    /// `column` of the root table, or `table.column`.
    written: Vec<String>,
    /// Columns of the root table that the job itself goes by.
    needed: Vec<String>,
    table: String,
}

impl Excluded {
    pub fn by(job: &Job) -> Self {
        let needed = job.archiving.lookup.iter().chain(job.age.as_ref().map(|age| &age.column));
        Self {
            written: job.archiving.exclude.clone(),
            needed: needed.cloned().collect(),
            table: job.table.clone(),
        }
    }

    /// The tree of a table that only inherits from the job's need not have them all.
    pub fn take_out_of(&self, tree: &mut Tree, has_all: bool) -> Result<()> {
        let columns = tree.tables.iter().enumerate().flat_map(|(number, table)| {
            let prefixes = [format!("{}.", table.label), String::new(), format!("{}.", self.table)];
            let prefixes = prefixes.into_iter().take(if number == 0 { 3 } else { 1 });
            let names = prefixes.cartesian_product(&table.columns);
            names.map(move |(prefix, column)| (prefix + &column.name, number, column.name.clone()))
        });
        let columns = if self.written.is_empty() { Vec::new() } else { columns.collect_vec() };
        for written in &self.written {
            let wrong = |how: &str| {
                Err(FaultKind::Usage.because(format!("`exclude` names `{written}`, {how}")).into())
            };
            let (number, column) = match columns.iter().find(|(name, ..)| name == written) {
                Some((_, number, column)) => (*number, column),
                None if !has_all => continue,
                None => {
                    let advice = nearest(written, columns.iter().map(|(name, ..)| name));
                    return wrong(&format!("which is no column of the job's tables{advice}"));
                }
            };
            let table = &tree.tables[number];
            let relates = tree.relations.iter().any(|relation| {
                relation.child() == table.name() && relation.child_columns.contains(column)
                    || relation.parent() == table.name() && relation.parent_columns.contains(column)
            });
            let is_needed =
                table.record_key().contains(column) || number == 0 && self.needed.contains(column);
            if relates || is_needed || table.columns.len() == 1 {
                return wrong("but a key, a relation, the age or a look-up needs it");
            }
            tree.tables[number].columns.retain(|kept| kept.name != *column);
        }
        Ok(())
    }
}
