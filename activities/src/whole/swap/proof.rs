//! The walk that proves the twin equal to the rows that stay, and copies what it still lacks.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::{Column, Encoding, FaultKind, KeyRange};
use itertools::Itertools;

use super::fill::Filler;
use super::walk::Pass;
use crate::cursor::{Cursor, Window};
use crate::sql::{Db, Transaction, key_range};
use crate::tree::Target;

const TWIN: &str = "drumlin_twin";

/// What a query finds of a twin's row in the table. Where it finds nothing, that is NULL.
const EXPIRED: &str = "1";
const STAYS: &str = "2";
const DIFFERS: &str = "";

pub(super) struct Prover<'a>(pub &'a Filler<'a>);

#[async_trait]
impl Pass for Prover<'_> {
    /// No row stays below the keys of the walk, but the triggers may have put some in the twin.
    async fn start(&self, db: &mut Db) -> Result<KeyRange> {
        let range = self.0.start(db).await?;
        if range.after.is_some() || range.through.is_none() {
            db.begin(Transaction::Snapshot).await?;
            self.compare(db, &KeyRange { after: None, through: range.after.clone() }).await?;
            db.commit().await?;
        }
        Ok(range)
    }

    async fn window(&self, db: &mut Db, cursor: &mut Cursor) -> Result<Window> {
        cursor.window(db, self.0.target).await
    }

    async fn work(&self, db: &mut Db, range: &KeyRange) -> Result<Duration> {
        let (mut longest, mut has_copied) = (Duration::ZERO, false);
        while !self.is_whole(db, range).await? {
            if has_copied {
                self.0.wait_for_a_row().await;
            }
            self.0.try_to_copy(db, range, &mut longest).await?;
            has_copied = true;
        }
        Ok(longest)
    }
}

impl Prover<'_> {
    /// Whether, in one snapshot, the twin has every row that stays.
    async fn is_whole(&self, db: &mut Db, range: &KeyRange) -> Result<bool> {
        self.0.attempt.wait_until_well(Some(db)).await?;
        db.begin(Transaction::Snapshot).await?;
        let staying = db.number(&format!("SELECT count(*) {}", self.0.staying.roots_in(range)?)).await?;
        let in_twin = self.compare(db, range).await?;
        db.commit().await.map(|()| in_twin == staying)
    }

    /// Fails unless each of the twin's rows is in the table, byte for byte. Returns how many of them are rows that stay.
    async fn compare(&self, db: &mut Db, range: &KeyRange) -> Result<u64> {
        let Filler { target, facts, aside, .. } = self.0;
        let (Target { dialect, selection, .. }, table) = (target, &facts.table);
        let alias = &selection.alias;
        let is_same = |column: &Column| {
            let [one, other] = [TWIN, alias].map(|alias| dialect.reference(alias, &column.name));
            match column.encoding() {
                Encoding::Text | Encoding::Bytes => {
                    format!("CAST({one} AS BINARY) <=> CAST({other} AS BINARY)")
                }
                _ => format!("{one} <=> {other}"),
            }
        };
        let same = table.columns.iter().filter(|column| !column.generated).map(is_same);
        let same = same.chain(aside.is_for_archive.then(|| self.0.is_kept(alias))).join(" AND ");
        // The job's `where` is given a query of its own, in which its bare names mean the table's columns.
        let found = format!(
            "SELECT IF({}, {EXPIRED}, {STAYS}) FROM {} WHERE {} AND {same}",
            selection.matches,
            dialect.by_key(table, alias),
            dialect.same_key(table, alias, TWIN)
        );
        let keys =
            key_range(*dialect, TWIN, target.walk_key(), range.after.as_ref(), range.through.as_ref())?;
        let twin = dialect.qualified(&aside.twin_table());
        let sql = format!(
            "SELECT ({found}) AS drumlin_found, count(*) FROM {twin} AS {TWIN} WHERE {keys} GROUP BY 1"
        );
        let counts = db.list::<2>(&sql).await?;
        let count =
            |found: &str| counts.iter().find(|[kind, _]| kind == found).map_or("0", |[_, count]| count);
        if count(DIFFERS) == "0" {
            return Ok(count(STAYS).parse()?);
        }
        let cause = format!(
            "the twin of {} has rows that differ from the table's, so one of the two was changed past the triggers; \
             nothing was swapped, and `drumlin cancel {}` removes the twin",
            table.label, aside.job
        );
        Err(FaultKind::Unsafe.because(cause).into())
    }
}
