//! Tables that are out of service: segment `aside`, with the table's id as the chunk. Segment `shedding` is the fence.
//! Except for `tenure`, these run inside the caller's transaction.

use anyhow::{Context, Result};
use drumlin_proto::{Aside, Shedding};
use xxhash_rust::xxh3::xxh3_128;

use super::recorded::Recorded;
use super::{Claimed, Ledger};
use crate::fault::Setback;
use crate::sql::{Db, Transaction};

const ASIDE: &str = "aside";

impl Recorded for Shedding {
    const SEGMENT: &str = "shedding";
}

impl Ledger {
    /// Begins a transaction beside which no other attempt changes the job's tables, even where DDL commits it.
    pub async fn tenure(&self, db: &mut Db) -> Result<Claimed<Shedding>> {
        let name = format!("drumlin.{:032x}", xxh3_128(format!("{} {}", self.table, self.owner).as_bytes()));
        db.begin(Transaction::Ledger).await?;
        self.dialect.exclude_others(db, &name).await?.then_some(()).context(Setback::Locked)?;
        self.shut_out(db).await
    }

    /// Ends a tenure in which the fence was of no interest.
    pub async fn end_tenure(&self, db: &mut Db, fence: &Claimed<Shedding>) -> Result<()> {
        if fence.value.run.is_empty() {
            self.forget::<Shedding>(db).await?;
        }
        db.commit().await
    }

    pub async fn asides(&self, db: &mut Db) -> Result<Vec<Aside>> {
        Ok(self.details(db, ASIDE, "ORDER BY chunk").await?.into_iter().map(|(_, aside)| aside).collect())
    }

    pub async fn asides_of_every_job(&self, db: &mut Db) -> Result<Vec<Aside>> {
        let sql = format!("SELECT detail FROM {} WHERE segment = {}", self.table, self.dialect.text(ASIDE));
        db.records(&sql).await?.concat().iter().map(|detail| Ok(serde_json::from_str(detail)?)).collect()
    }

    pub async fn enter_aside(&self, db: &mut Db, aside: &Aside) -> Result<()> {
        db.execute(&self.insert(&self.owner, ASIDE, aside.id as i64, &serde_json::to_string(aside)?))
            .await
            .map(drop)
    }

    /// Locks the entry until the transaction ends.
    pub async fn aside(&self, db: &mut Db, id: u64) -> Result<Option<Aside>> {
        let (table, rows, this) = (&self.table, self.rows_of(ASIDE), format!("AND chunk = {id}"));
        db.execute(&format!("UPDATE {table} SET counter = counter + 1 WHERE {rows} {this}")).await?;
        Ok(self.details(db, ASIDE, &this).await?.pop().map(|(_, aside)| aside))
    }

    pub async fn save_aside(&self, db: &mut Db, aside: &Aside) -> Result<()> {
        let (table, rows) = (&self.table, self.rows_of(ASIDE));
        let detail = self.dialect.text(&serde_json::to_string(aside)?);
        db.execute(&format!("UPDATE {table} SET detail = {detail} WHERE {rows} AND chunk = {}", aside.id))
            .await
            .map(drop)
    }

    pub async fn remove_aside(&self, db: &mut Db, id: u64) -> Result<()> {
        self.remove(db, ASIDE, &format!("AND chunk = {id}")).await.map(drop)
    }
}
