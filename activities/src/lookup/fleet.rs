//! Records in any shard of a fleet.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use drumlin_proto::FaultKind;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{Answer, MOST_RECORDS, Wanted, archived, look_up_in, too_many};
use crate::classify;
use crate::fleet::Census;
use crate::index::Index;
use crate::job::Job;
use crate::sql::Transaction;
use crate::steps::open_source;
use crate::tree::Names;

const SHARDS_AT_ONCE: usize = 8;
const MOST_NAMED: usize = 5;

/// Every shard must answer: the one that does not may have the same key, for another tenant.
pub(super) async fn look_up(job: &Job, wanted: &Wanted) -> Result<Answer> {
    let unasked = |name: &str| match job.is_fleet() {
        true => format!("`{name}` cannot be asked; to ask one shard only, use --shard"),
        false => format!("shard `{}`", job.shard()),
    };
    let Census { shards: live, mut unreachable } = job.census().await;
    if let Some((server, error)) = unreachable.pop() {
        return Err(error.context(unasked(&server)));
    }
    let live: BTreeSet<_> = live.into_iter().filter(|shard| job.covers(shard)).collect();
    let mut shards = live.clone();
    if !job.archives_in_place() && (job.is_fleet() || live.is_empty()) {
        shards.extend(job.archived_shards().await?);
    } else {
        job.ensure_archive_is_of_its_kind().await?;
    }
    if shards.is_empty() {
        return Err(job.source.wrong("has no such shard, and no archive of one").into());
    }
    let (live, unasked) = (&live, &unasked);
    let ask = |shard: String| async move {
        let answer = in_shard(&job.on_past_shard(&shard), live.contains(&shard), wanted).await;
        let mut answer = answer.with_context(|| unasked(&shard))?;
        answer.records.iter_mut().for_each(|found| found.shard = Some(shard.clone()));
        anyhow::Ok(answer)
    };
    let answers: Vec<_> = stream::iter(shards).map(ask).buffered(SHARDS_AT_ONCE).try_collect().await?;
    let store_requests = answers.iter().map(|answer| answer.store_requests).sum();
    let records = answers.into_iter().flat_map(|answer| answer.records).collect_vec();
    let homes = records.iter().filter_map(|found| found.shard.as_ref()).dedup().collect_vec();
    if homes.len() > 1 && wanted.index == Index::Key {
        let (count, some) = (homes.len(), homes.iter().take(MOST_NAMED).join(", "));
        let cause = format!("{count} shards have that key, such as {some}; name one with --shard");
        return Err(FaultKind::Usage.because(cause).into());
    }
    if records.len() > MOST_RECORDS { Err(too_many().into()) } else { Ok(Answer { records, store_requests }) }
}

/// A shard that is gone, or lacks the table, may still have an archive.
async fn in_shard(job: &Job, is_live: bool, wanted: &Wanted) -> Result<Answer> {
    if is_live {
        match look_up_in(job, wanted).await {
            Err(error) if classify(&error).kind() == FaultKind::Usage && !has_table(job).await? => {}
            answer => return answer,
        }
    }
    let archive = job.archive().await?;
    let (older, reach) = archived::indexed(&archive, wanted).await?;
    let mut records = archived::recent(&archive, None, wanted, reach).await?;
    records.extend(older);
    Ok(Answer { records, store_requests: archive.store.requests() })
}

async fn has_table(job: &Job) -> Result<bool> {
    let (mut db, _) = open_source(job).await?;
    db.begin(Transaction::Snapshot).await?;
    match Names::load(&mut db).await?.table(&mut db, &job.table, None).await {
        Err(error) if classify(&error).kind() == FaultKind::Usage => Ok(false),
        found => found.map(|_| true),
    }
}
