//! Keeps two runs from working on one table at once. No promise rests on it, so it may lapse.

use std::time::{Duration, Instant};

use anyhow::Result;
use drumlin_proto::FaultKind;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::Ledger;
use crate::sql::{Db, Transaction};

const LASTS_SECONDS: u32 = 15;
const RENEWED_AFTER: Duration = Duration::from_secs(4);

pub struct Lease {
    ledger: Ledger,
    holder: String,
    tables: Vec<String>,
    renewed: Option<Instant>,
}

impl Ledger {
    pub fn lease(&self, job: &str, run: &str, tables: impl IntoIterator<Item = String>) -> Lease {
        Lease {
            ledger: self.clone(),
            holder: format!("{job} {run}"),
            tables: tables.into_iter().sorted().collect(),
            renewed: None,
        }
    }
}

impl Lease {
    /// Takes all of the tables or none, and fails for now if another run has one.
    pub async fn keep(&mut self, db: &mut Db) -> Result<()> {
        if self.tables.is_empty() || self.renewed.is_some_and(|renewed| renewed.elapsed() < RENEWED_AFTER) {
            return Ok(());
        }
        let Ledger { dialect, table, shard, .. } = &self.ledger;
        let owners = self
            .tables
            .iter()
            .map(|label| dialect.text(&format!("table:{:016x}{shard}", xxh3_64(label.as_bytes()))))
            .collect_vec();
        let (listed, holder, now) =
            (format!("owner IN ({})", owners.join(", ")), dialect.text(&self.holder), dialect.now());
        let inserts = owners
            .iter()
            .map(|owner| format!("{} {}; ", self.ledger.insert(owner, "", 0, ""), dialect.unless_present()))
            .join("");
        let take = format!(
            "UPDATE {table} SET counter = {now} + {LASTS_SECONDS}, detail = {holder} WHERE {listed} AND (detail = {holder} OR counter < {now})"
        );
        db.begin(Transaction::Ledger).await?;
        db.execute(&(inserts + &take)).await?;
        let other =
            db.text(&format!("SELECT detail FROM {table} WHERE {listed} AND detail <> {holder}")).await?;
        if let Some((job, _)) = other.split_once(' ') {
            db.rollback().await;
            return Err(FaultKind::Transient
                .because(format!("waiting for another run, of job `{job}`, to finish with the same tables"))
                .into());
        }
        self.renewed = Some(Instant::now());
        db.commit().await
    }

    pub async fn give_up(self, db: &mut Db) -> Result<()> {
        let Ledger { dialect, table, .. } = &self.ledger;
        let sql = format!(
            "DELETE FROM {table} WHERE owner LIKE 'table:%' AND detail = {}",
            dialect.text(&self.holder)
        );
        self.ledger.alone(db, Transaction::Ledger, &sql).await.map(drop)
    }
}
