//! Records in a table that is out of service, and not yet in the archive.

use anyhow::Result;

use super::live::equal_to;
use super::{FoundIn, MOST_RECORDS, Record, Wanted};
use crate::fault::{Setback, setback};
use crate::job::Job;
use crate::ledger::Ledger;
use crate::sql::{Budget, Db, Transaction};
use crate::whole::readings;

/// In a snapshot of its own, taken after the job's table was asked: rows that had left it by then are listed by now.
pub(super) async fn records(db: &mut Db, ledger: &Ledger, job: &Job, wanted: &Wanted) -> Result<Vec<Record>> {
    db.begin(Transaction::Snapshot).await?;
    match look(db, ledger, job, wanted).await {
        // The server says that no value of the column is written so.
        Err(error) if matches!(setback(&error), Some(Setback::Conflict(_))) => Ok(Vec::new()),
        // The table may have been dropped meanwhile, and then its rows are in the archive.
        Err(_) => {
            db.begin(Transaction::Snapshot).await?;
            look(db, ledger, job, wanted).await
        }
        records => records,
    }
}

async fn look(db: &mut Db, ledger: &Ledger, job: &Job, wanted: &Wanted) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for reading in readings(db, ledger, job).await? {
        let (dialect, root) = (db.dialect, reading.filed.root());
        let Some(equal) = equal_to(dialect, root, wanted)? else { continue };
        let cells = dialect.select_list(&reading.target.selection.alias, &root.columns);
        let sql = format!("SELECT {cells} {} AND {equal} LIMIT {}", reading.unarchived()?, MOST_RECORDS + 1);
        for row in db.read(&sql, &root.columns, &mut { Budget::UNLIMITED }).await?.iter() {
            records.extend(wanted.records_in(&reading.filed, vec![(0, row)], FoundIn::Source));
        }
    }
    Ok(records)
}
