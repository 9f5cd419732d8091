//! Look-ups from a Rust program, without Temporal.

use std::path::Path;

use anyhow::{Context, Result};
use drumlin_activities::{Job, Query, Record, look_up};
use serde::de::DeserializeOwned;

use crate::Drumlin;
use crate::job_file::JobFile;

/// One job's records, whether they are in its source or in its archive. Each call connects anew.
#[derive(Clone)]
pub struct Records {
    job: Job,
}

impl Records {
    pub fn open(job_file: impl AsRef<Path>, job: &str) -> Result<Self> {
        Ok(Self { job: JobFile::read(job_file.as_ref(), &Drumlin::default())?.job(job)?.clone() })
    }

    /// Those of one shard of a fleet.
    pub fn of_shard(&self, shard: &str) -> Result<Self> {
        Ok(Self { job: self.job.on_shard(shard)? })
    }

    /// The record with this key, which has one value for each of its columns. If there are several, the newest.
    pub async fn get<T: DeserializeOwned>(
        &self,
        key: impl IntoIterator<Item: ToString>,
    ) -> Result<Option<Record<T>>> {
        let key = key.into_iter().map(|value| value.to_string()).collect();
        look_up(&self.job, Query::Key(key)).await?.records.into_iter().next().map(typed).transpose()
    }

    /// Every record with this value in one of the job's `lookup` columns.
    pub async fn find<T: DeserializeOwned>(
        &self,
        column: &str,
        value: impl ToString,
    ) -> Result<Vec<Record<T>>> {
        let query = Query::By(column.to_owned(), value.to_string());
        look_up(&self.job, query).await?.records.into_iter().map(typed).collect()
    }
}

fn typed<T: DeserializeOwned>(Record { found_in, table, shard, record }: Record) -> Result<Record<T>> {
    let record = serde_json::from_value(record)
        .with_context(|| format!("a record of {table} does not fit the type"))?;
    Ok(Record { found_in, table, shard, record })
}
