//! Conditions that pick rows by key. The server compares; the client never orders keys.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use drumlin_proto::{Column, Encoding, Key};
use itertools::Itertools;

use super::Dialect;
use crate::rows::{Row, Rows};
use crate::value::{integer, unspell};

const MOST_VALUES_A_STATEMENT: usize = 10_000;
/// A run of consecutive keys shorter than this is not worth a statement of its own.
const SHORTEST_RUN: usize = 200;

pub struct Filter {
    pub sql: String,
    /// How many values it names.
    pub values: usize,
}

/// Keys above `after`, up to and including `through`.
pub fn key_range(
    dialect: &'static dyn Dialect,
    alias: &str,
    key: &[Column],
    after: Option<&Key>,
    through: Option<&Key>,
) -> Result<String> {
    let parts = |value: &Key| -> Result<Vec<_>> {
        let cells =
            key.iter().zip(&value.values).map(|(column, text)| Some((column, unspell(column, text)?)));
        let cells = cells.collect::<Option<Vec<_>>>().filter(|_| key.len() == value.values.len());
        let cells =
            cells.context("the table's key has changed since the run began; run it again with --restart")?;
        Ok(cells
            .into_iter()
            .map(|(column, cell)| {
                (column, dialect.reference(alias, &column.name), dialect.literal(column, &cell))
            })
            .collect())
    };
    let (after, through) = (after.map(parts).transpose()?, through.map(parts).transpose()?);
    // An index scan stops on its first unequal column only, so equal leading columns are said to be equal.
    let shared = after
        .iter()
        .flatten()
        .zip(through.iter().flatten())
        .take(key.len().saturating_sub(1))
        .take_while(|(low, high)| low.2 == high.2);
    let mut conditions =
        shared.map(|((_, reference, literal), _)| format!("{reference} = {literal}")).collect_vec();
    let shared = conditions.len();
    conditions.extend(after.map(|parts| dialect.compare(&parts[shared..], ">")));
    conditions.extend(through.map(|parts| dialect.compare(&parts[shared..], "<=")));
    Ok(if conditions.is_empty() { "1 = 1".to_owned() } else { conditions.join(" AND ") })
}

/// Whether the column holds whole numbers and compares as them.
pub fn is_integer(column: &Column) -> bool {
    match column.encoding() {
        Encoding::Int16 | Encoding::Int32 | Encoding::Int64 => true,
        Encoding::IntegerText | Encoding::DecimalText => {
            column.scale == 0 && column.sql_type.contains("int") && !column.sql_type.contains('\'')
        }
        _ => false,
    }
}

fn whole_number(column: &Column, row: Row<'_>) -> Option<i128> {
    match column.encoding() {
        Encoding::IntegerText | Encoding::DecimalText => str::from_utf8(row.cell(0)?).ok()?.parse().ok(),
        _ => Some(integer(row.cell(0)?).into()),
    }
}

/// Conditions that between them pick the rows whose `columns` equal one of `values`.
/// With `ranges`, consecutive integers become a range, which the server reads faster.
pub fn one_of(
    dialect: &'static dyn Dialect,
    alias: &str,
    columns: &[Column],
    values: &Rows,
    ranges: bool,
) -> Vec<Filter> {
    let reference = |column: &Column| dialect.reference(alias, &column.name);
    if let [column] = columns
        && is_integer(column)
        && let Some(numbers) = values.iter().map(|row| whole_number(column, row)).collect()
    {
        return one_of_integers(dialect, column, &reference(column), numbers, ranges);
    }
    let listed =
        columns.iter().filter(|column| dialect.compares_in_lists(column)).map(reference).collect_vec();
    // Values that agree in the columns that cannot be listed share their statements.
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in values.iter() {
        let (mut equalities, mut literals) = (Vec::new(), Vec::new());
        for (cell, column) in row.cells().zip(columns) {
            let literal = dialect.literal_or_null(column, cell);
            match dialect.compares_in_lists(column) {
                true => literals.push(literal),
                false => equalities.push(format!("{} = {literal}", reference(column))),
            }
        }
        groups.entry(equalities).or_default().push(literals.join(", "));
    }
    let filter = |equalities: &[String], values: &[String]| {
        let list = match &listed[..] {
            [] => None,
            [only] => Some(format!("{only} IN ({})", values.join(", "))),
            all => Some(format!(
                "({}) IN {}",
                all.join(", "),
                dialect.row_list(&format!("({})", values.join("), (")))
            )),
        };
        Filter { sql: equalities.iter().chain(&list).join(" AND "), values: values.len() }
    };
    let filters = groups.iter().flat_map(|(equalities, values)| {
        values.chunks(MOST_VALUES_A_STATEMENT).map(|values| filter(equalities, values))
    });
    filters.collect()
}

fn one_of_integers(
    dialect: &dyn Dialect,
    column: &Column,
    reference: &str,
    mut numbers: Vec<i128>,
    ranges: bool,
) -> Vec<Filter> {
    numbers.sort_unstable();
    let (mut filters, mut scattered) = (Vec::new(), Vec::new());
    for run in numbers.chunk_by(|a, b| a + 1 == *b) {
        match run {
            [first, .., last] if ranges && run.len() >= SHORTEST_RUN => {
                filters.push(Filter {
                    sql: format!("{reference} BETWEEN {first} AND {last}"),
                    values: run.len(),
                });
            }
            _ => scattered.extend_from_slice(run),
        }
    }
    filters.extend(scattered.chunks(MOST_VALUES_A_STATEMENT).map(|numbers| Filter {
        sql: dialect.in_integers(column, reference, &numbers.iter().join(",")),
        values: numbers.len(),
    }));
    filters
}
