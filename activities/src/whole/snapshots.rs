//! On MySQL, a transaction whose snapshot is older than a twin's rows would find the new table empty, and one older
//! than the table that takes a partition's place would fail.

use std::time::Duration;

use anyhow::Result;
use drumlin_proto::Table;

use super::take::Taker;
use crate::sql::{Db, Transaction};

/// The server lists its transactions anew only once nobody has asked for a tenth of a second.
const BETWEEN_LOOKS_MS: std::ops::Range<u64> = 110..250;

/// Waits until every transaction that is open now, and keeps one snapshot, has ended.
pub(super) async fn wait_out(taker: &mut Taker<'_>, db: &mut Db) -> Result<()> {
    let mut older = None::<Vec<_>>;
    loop {
        if let Some(open) = open_transactions(db, &taker.facts.table).await? {
            let older = older.get_or_insert(open.clone());
            older.retain(|transaction| open.contains(transaction));
            let Some([session, _]) = older.first() else { return Ok(()) };
            let note = format!(
                "waiting for the transaction of session {session}, whose snapshot is older than the new table"
            );
            taker.attempt.show(|pulse| pulse.note = note);
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(BETWEEN_LOOKS_MS))).await;
        taker.attempt.ensure_not_draining()?;
        taker.lease.keep(db).await?;
    }
}

/// Each with its session and its start. `None` if the list is an old one, which lacks this very query.
async fn open_transactions(db: &mut Db, table: &Table) -> Result<Option<Vec<[String; 2]>>> {
    let mark = format!("{:016x}", fastrand::u64(..));
    db.begin(Transaction::Snapshot).await?;
    db.records(&format!("SELECT 1 FROM {} LIMIT 1", db.dialect.rows_of(table))).await?;
    let sql = format!(
        "SELECT trx_query LIKE '%{mark}%', trx_mysql_thread_id, trx_started FROM information_schema.innodb_trx
         WHERE trx_mysql_thread_id <> 0 AND trx_isolation_level NOT LIKE 'READ %'"
    );
    let (own, others): (Vec<_>, Vec<_>) =
        db.list(&sql).await?.into_iter().partition(|[is_own, _, _]| is_own == "1");
    db.commit().await?;
    Ok(own.first().map(|_| others.into_iter().map(|[_, session, start]| [session, start]).collect()))
}
