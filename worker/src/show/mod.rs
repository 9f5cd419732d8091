//! What people and programs read. Results go to stdout, and everything else to stderr.

mod audit;
mod backfill;
mod dynamo;
mod fleet;
mod meter;
mod overview;
mod plan;
mod report;

use std::fmt::{self, Display};
use std::io::Write;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use serde_json::json;

pub use audit::AuditView;
pub use backfill::{BackfillPlanView, RejectsView};
pub use dynamo::{ComparisonView, DynamoPlanView};
pub use fleet::{FleetPlanView, ShardLine};
pub use meter::Meter;
pub use overview::{History, Overview};
pub use plan::PlanView;
pub use report::{Report, command_for};

use crate::cli::Exit;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn result(self, result: &(impl Display + Serialize)) {
        self.message(result, result);
    }

    pub fn message(self, text: &impl Display, value: &impl Serialize) {
        let text = if self.json {
            serde_json::to_string_pretty(value).expect("results serialize")
        } else {
            text.to_string()
        };
        // A reader that has gone, as `head` does, is no error.
        writeln!(std::io::stdout(), "{text}").ok();
    }

    pub fn error(self, message: &str, exit: Exit) -> Exit {
        eprintln!("error: {message}");
        self.error_as_json(message, exit);
        exit
    }

    pub fn error_as_json(self, message: &str, exit: Exit) {
        if self.json {
            self.message(&message, &json!({ "error": message, "exit_code": exit as i32 }));
        }
    }
}

/// Writes rows in columns, each on a new line. The columns in `numbers` are set to the right.
fn columns(
    f: &mut fmt::Formatter<'_>,
    rows: impl IntoIterator<Item = Vec<String>>,
    numbers: &[usize],
) -> fmt::Result {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0)).set_cell_alignment(if numbers.contains(&index) {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    table.lines().try_for_each(|line| write!(f, "\n{}", line.trim_end()))
}

fn counts(f: &mut fmt::Formatter<'_>, counts: &drumlin_proto::Counts) -> fmt::Result {
    columns(
        f,
        counts.iter().map(|(name, count)| vec![indicatif::HumanCount(*count).to_string(), name.clone()]),
        &[0],
    )
}
