//! Text in columns.

use std::{fmt, iter};

use comfy_table::{CellAlignment, Table, presets};
use drumlin_proto::Counts;
use indicatif::HumanCount;

/// Writes rows in columns, each on a new line. The columns in `numbers` are set to the right.
pub fn columns(
    f: &mut fmt::Formatter<'_>,
    rows: impl IntoIterator<Item = Vec<String>>,
    numbers: &[usize],
) -> fmt::Result {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0)).set_cell_alignment(if numbers.contains(&index) {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    table.lines().try_for_each(|line| write!(f, "\n{}", line.trim_end()))
}

pub fn heading(titles: &[&str]) -> iter::Once<Vec<String>> {
    iter::once(titles.iter().map(|title| title.to_string()).collect())
}

pub fn facts<'a>(f: &mut fmt::Formatter<'_>, facts: impl Iterator<Item = (&'a str, String)>) -> fmt::Result {
    columns(f, facts.map(|(name, fact)| vec![name.to_owned(), fact]), &[])
}

pub fn counts(f: &mut fmt::Formatter<'_>, counts: &Counts) -> fmt::Result {
    columns(f, counts.iter().map(|(name, count)| vec![HumanCount(*count).to_string(), name.clone()]), &[0])
}
