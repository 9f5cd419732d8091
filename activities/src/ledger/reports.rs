//! How a job's last runs ended: segment `report`, with the time of the end as the chunk.

use anyhow::Result;
use drumlin_proto::Progress;
use jiff::Timestamp;

use super::Ledger;
use crate::sql::{Db, Transaction};

const REPORT: &str = "report";
const KEPT: u32 = 400;

impl Ledger {
    pub async fn keep_report(&self, db: &mut Db, report: &Progress) -> Result<()> {
        let ended = report.ended_at.parse::<Timestamp>()?.as_nanosecond() as i64;
        let insert = self.insert(&self.owner, REPORT, ended, &serde_json::to_string(report)?);
        let (table, rows) = (&self.table, self.rows_of(REPORT));
        db.begin(Transaction::Ledger).await?;
        db.execute(&format!("{insert} {}", self.dialect.unless_present())).await?;
        let newest_to_go =
            format!("SELECT chunk FROM {table} WHERE {rows} ORDER BY chunk DESC LIMIT 1 OFFSET {KEPT}");
        if let newest @ 1.. = db.number(&newest_to_go).await? {
            self.remove(db, REPORT, &format!("AND chunk <= {newest}")).await?;
        }
        db.commit().await
    }

    pub async fn reports(&self, db: &mut Db) -> Result<Vec<Progress>> {
        db.begin(Transaction::Snapshot).await?;
        let reports = self.details(db, REPORT, "ORDER BY chunk DESC").await?;
        db.commit().await?;
        Ok(reports.into_iter().map(|(_, report)| report).collect())
    }
}
