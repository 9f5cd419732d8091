//! Changes a table without keeping the application waiting.

use std::time::Duration;

use anyhow::Result;

use super::{Db, Transaction};
use crate::fault::{Setback, setback};

/// The application runs freely for this long after each try for the table's lock.
pub const BETWEEN_TRIES: Duration = Duration::from_millis(500);
const TRIES: usize = 10;

impl Db {
    pub async fn alter(&mut self, statement: &str) -> Result<()> {
        let mut altered = self.try_to_alter(statement).await;
        for _ in 1..TRIES {
            if altered.as_ref().err().and_then(setback) == Some(&Setback::Locked) {
                self.hang_up().await;
                tokio::time::sleep(BETWEEN_TRIES).await;
                altered = self.try_to_alter(statement).await;
            }
        }
        altered
    }

    pub async fn try_to_alter(&mut self, statement: &str) -> Result<()> {
        self.begin(Transaction::Rows).await?;
        self.dialect.without_waiting(self, statement).await?;
        self.commit().await
    }
}
