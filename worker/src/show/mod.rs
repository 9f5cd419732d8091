//! What people and programs read. Results go to stdout, and everything else to stderr.

mod audit;
mod backfill;
mod dynamo;
mod fleet;
mod meter;
mod overview;
mod plan;
mod report;
mod table;
mod units;

use std::fmt::Display;
use std::io::Write;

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
pub use units::size;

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
