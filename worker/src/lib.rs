//! The `drumlin` command: its job file, its commands, its worker and its own Temporal server.

mod cli;
mod commands;
mod interrupt;
mod job_file;
mod show;
mod temporal;

use std::collections::HashMap;
use std::sync::Arc;

use drumlin_activities::Function;
pub use drumlin_activities::{CallError, Inputs};

/// The `drumlin` command line, for a program that answers some of its APIs itself.
#[derive(Default)]
pub struct Drumlin {
    functions: HashMap<String, Function>,
}

impl Drumlin {
    /// Answers a backfill's calls to `connection`, which has a `rate` and no `url`.
    /// The rate, the timeout, outages and rejects are handled as for HTTP.
    pub fn function<F>(
        mut self,
        connection: &str,
        function: impl Fn(Inputs) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<serde_json::Value, CallError>> + Send + 'static,
    {
        self.functions.insert(connection.to_owned(), Arc::new(move |inputs| Box::pin(function(inputs))));
        self
    }

    /// Runs the command on the process's command line, and exits.
    pub fn main(self) -> ! {
        std::process::exit(cli::main(&self))
    }
}
