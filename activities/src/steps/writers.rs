//! How many transactions change rows at once.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::SemaphorePermit;

use super::Attempt;
use crate::sql::Db;

/// Transactions that one worker has changing rows on one source at once.
pub const WRITERS: u32 = 2;
/// Where one writer locks out all others, they get this long between its transactions.
const TURN_FOR_OTHERS: Duration = Duration::from_millis(10);

/// `first` and, if there is work for `several`, as many more as the database can use.
pub async fn connections(first: Db, several: bool) -> Result<Vec<Db>> {
    let mut connections = vec![first];
    while several && connections.len() < connections[0].dialect.writers() {
        connections.push(Db::connect(&connections[0].source).await?);
    }
    Ok(connections)
}

pub struct WritersTurn<'a>(SemaphorePermit<'a>);

impl Attempt<'_> {
    pub async fn turn_to_write(&self, db: &Db) -> Result<WritersTurn<'_>> {
        Ok(WritersTurn(self.writers.acquire_many(if db.dialect.writers() == 1 { WRITERS } else { 1 }).await?))
    }
}

impl WritersTurn<'_> {
    pub async fn end(self) {
        if self.0.num_permits() == WRITERS as usize {
            tokio::time::sleep(TURN_FOR_OTHERS).await;
        }
    }
}
