//! Values that have one row of the ledger each, whose counter says which attempt may change them.
//! These run inside the caller's transaction.

use anyhow::{Context, Result};
use drumlin_proto::{Dated, Purging, Walk, Written};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Ledger;
use crate::fault::Setback;
use crate::sql::Db;

/// A value that has one row of the ledger.
pub trait Recorded: Default + Serialize + DeserializeOwned + Send + Sync {
    const SEGMENT: &str;
}

impl Recorded for Walk {
    const SEGMENT: &str = "walk";
}

impl Recorded for Written {
    const SEGMENT: &str = "written";
}

impl Recorded for Dated {
    const SEGMENT: &str = "dated";
}

impl Recorded for Purging {
    const SEGMENT: &str = "purge";
}

/// The right to change a value, until another attempt claims it.
pub struct Claimed<T> {
    pub value: T,
    token: u64,
}

impl Ledger {
    pub(super) async fn details<T: DeserializeOwned>(
        &self,
        db: &mut Db,
        segment: &str,
        rest: &str,
    ) -> Result<Vec<(i64, T)>> {
        let rows = db
            .list(&format!("SELECT chunk, detail FROM {} WHERE {} {rest}", self.table, self.rows_of(segment)))
            .await?;
        rows.into_iter().map(|[chunk, detail]| Ok((chunk.parse()?, serde_json::from_str(&detail)?))).collect()
    }

    pub(super) async fn remove(&self, db: &mut Db, segment: &str, rest: &str) -> Result<u64> {
        db.execute(&format!("DELETE FROM {} WHERE {} {rest}", self.table, self.rows_of(segment))).await
    }

    pub async fn peek<T: Recorded>(&self, db: &mut Db) -> Result<T> {
        Ok(self.details(db, T::SEGMENT, "").await?.pop().map(|(_, value)| value).unwrap_or_default())
    }

    /// Shuts out whoever has the value, once their transaction has ended.
    pub async fn shut_out<T: Recorded>(&self, db: &mut Db) -> Result<Claimed<T>> {
        let (table, row) = (&self.table, self.rows_of(T::SEGMENT));
        db.execute(&format!(
            "{} {}",
            self.insert(&self.owner, T::SEGMENT, 0, "{}"),
            self.dialect.unless_present()
        ))
        .await?;
        db.execute(&format!("UPDATE {table} SET counter = counter + 1 WHERE {row}")).await?;
        Ok(Claimed {
            token: db.number(&format!("SELECT counter FROM {table} WHERE {row}")).await?,
            value: self.peek(db).await?,
        })
    }

    /// This is the fence: a transaction that cannot save must not commit.
    pub async fn save<T: Recorded>(&self, db: &mut Db, claimed: &Claimed<T>, value: &T) -> Result<()> {
        let (detail, row) = (self.dialect.text(&serde_json::to_string(value)?), self.rows_of(T::SEGMENT));
        let saved = db
            .execute(&format!(
                "UPDATE {} SET detail = {detail} WHERE {row} AND counter = {}",
                self.table, claimed.token
            ))
            .await?;
        (saved == 1).then_some(()).context(Setback::Fenced)
    }

    pub async fn forget<T: Recorded>(&self, db: &mut Db) -> Result<()> {
        self.remove(db, T::SEGMENT, "").await.map(drop)
    }
}
