//! The values that a backfill would give its first rows. Writes nothing.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use drumlin_proto::Key;
use itertools::Itertools;
use serde::Serialize;

use super::Fill;
use super::filling::Filling;
use super::questioner::Questioner;
use super::set::assignments;
use crate::api::{CallError, Caller, Question, Throttle, Verdict};
use crate::sql::{Budget, Db, Transaction};

#[derive(Serialize)]
pub struct Sampled {
    pub key: Vec<String>,
    pub values: BTreeMap<String, String>,
    pub reject: Option<String>,
}

impl Filling<'_> {
    pub(super) async fn sample(&self, db: &mut Db, rows: u64) -> Result<Vec<Sampled>> {
        let order = self.target.order_by(if self.backfill.newest_first { " DESC" } else { "" });
        let clause = format!(
            "FROM {} WHERE {} {order} LIMIT {rows}",
            self.table_to_be(),
            self.target.selection.matches
        );
        let verdicts = match &self.backfill.fill {
            Fill::Set(expressions) => self.compute(db, &clause, expressions).await?,
            Fill::Fetch(_) => self.ask(db, &clause).await?,
        };
        let sampled = |(key, verdict): (Key, Verdict)| Sampled {
            key: key.values,
            values: self
                .backfill
                .targets()
                .into_iter()
                .cloned()
                .zip(verdict.clone().unwrap_or_default())
                .collect(),
            reject: verdict.err(),
        };
        Ok(verdicts.into_iter().map(sampled).collect())
    }

    async fn compute(
        &self,
        db: &mut Db,
        clause: &str,
        expressions: &BTreeMap<String, String>,
    ) -> Result<Vec<(Key, Verdict)>> {
        let (target, key) = (&self.target, self.target.walk_key());
        let cells = target.dialect.select_list(&target.selection.alias, key);
        let values = assignments(expressions).into_iter().map(|(_, sql)| sql).join(", ");
        db.begin(Transaction::Snapshot).await?;
        let keys = db.read(&format!("SELECT {cells} {clause}"), key, &mut { Budget::UNLIMITED }).await?;
        let values = db.records(&format!("SELECT {values} {clause}")).await?;
        Ok(keys.iter().map(|key| target.spell_key(key.cells())).zip(values.into_iter().map(Ok)).collect())
    }

    async fn ask(&self, db: &mut Db, clause: &str) -> Result<Vec<(Key, Verdict)>> {
        let (questioner, mut verdicts) = (Questioner::new(self)?, Vec::new());
        db.begin(Transaction::Snapshot).await?;
        let rows = questioner.read(db, clause, None, &mut { Budget::UNLIMITED }).await?;
        db.commit().await?;
        let mut throttle = Throttle::new(questioner.fetch.api.rate, Some(Default::default()));
        for row in rows {
            let verdict = call_once(&questioner.caller, &mut throttle, row.question).await?;
            verdicts.push((row.place.through.unwrap_or_default(), verdict));
        }
        Ok(verdicts)
    }
}

async fn call_once(caller: &Caller, throttle: &mut Throttle, question: Question) -> Result<Verdict> {
    if let Some(objection) = caller.objection(&question) {
        return Ok(Err(objection));
    }
    tokio::time::sleep_until(throttle.next_call(0).unwrap_or_else(Instant::now).into()).await;
    throttle.called(Instant::now());
    match caller.call(&[question]).await {
        Ok(mut verdicts) => Ok(verdicts.swap_remove(0)),
        Err(CallError::Rejected(reason) | CallError::Failed(reason, _)) => Ok(Err(reason)),
        Err(CallError::TooFast(_)) => Err(caller.denied("the API asks for fewer calls; try again later")),
        Err(CallError::Denied(cause)) => Err(caller.denied(&cause)),
    }
}
