//! Purges: deletes that keep no copy. Deleting twice does no harm, so the workflow keeps the place in the walk,
//! and the ledger only the counts and the fence.

pub mod age_column;
pub mod begin;
mod eraser;
pub mod function;
pub mod unlink;
pub mod walk;

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;

use crate::api::CallError;
use crate::job::{Age, Job, Work};
use crate::params::Params;

#[derive(Clone)]
pub enum Purge {
    Tables(Arc<[Part]>),
    /// By the function that has the job's name. Only the program that hosts the job has it.
    Function(Option<Deleter>),
}

/// One table of a job, and which of its rows are meant.
#[derive(Clone)]
pub struct Part {
    pub table: String,
    pub age: Option<Age>,
    pub filter: Option<String>,
    pub all_rows: bool,
}

/// What a service's own delete function is asked to delete.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Expired {
    /// What is older than this has expired. It is the same throughout a run.
    pub before: Timestamp,
    /// The most to delete in this call.
    pub limit: u64,
    pub params: Params,
}

/// Returns how many it deleted, and is called until that is 0.
pub type Deleter = Arc<dyn Fn(Expired) -> BoxFuture<'static, Result<u64, CallError>> + Send + Sync>;

impl Purge {
    pub(crate) fn definition(&self) -> &'static str {
        match self {
            Self::Tables(_) => "purge",
            Self::Function(_) => "purge by function",
        }
    }
}

impl Job {
    /// The job once for each of its tables.
    pub(crate) fn parts(&self) -> Vec<Self> {
        let Work::Purge(Purge::Tables(parts)) = &self.work else { return vec![self.clone()] };
        let job =
            |Part { table, age, filter, all_rows }| Self { table, age, filter, all_rows, ..self.clone() };
        parts.iter().cloned().map(job).collect()
    }

    /// The tables that a purge gives a condition of their own.
    pub(crate) fn listed_tables(&self) -> Vec<&str> {
        let Work::Purge(Purge::Tables(parts)) = &self.work else { return Vec::new() };
        parts.iter().map(|part| part.table.as_str()).collect()
    }

    pub(crate) fn function(&self) -> Option<Option<&Deleter>> {
        let Work::Purge(Purge::Function(deleter)) = &self.work else { return None };
        Some(deleter.as_ref())
    }
}
