//! Records in any shard of a fleet.

use std::collections::BTreeSet;

use anyhow::Result;
use drumlin_proto::FaultKind;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::{Answer, MOST_RECORDS, Wanted, archived, look_up_in, too_many};
use crate::classify;
use crate::index::Index;
use crate::job::Job;

const SHARDS_AT_ONCE: usize = 8;
const MOST_NAMED: usize = 5;

/// A shard that does not answer keeps no record of another from being found, but "none" needs them all.
pub(super) async fn look_up(job: &Job, wanted: &Wanted) -> Result<Answer> {
    let (mut shards, mut errors) = (BTreeSet::from([job.shard()]), Vec::new());
    let census = job.census().await;
    if job.is_fleet() {
        shards = census.shards.iter().cloned().collect();
        shards.extend(if job.archives_in_place() { BTreeSet::new() } else { job.archived_shards().await? });
    }
    shards.retain(|shard| census.has_answered_for(job, shard));
    let ask = |shard: String| {
        let (job, is_gone) = (job.on_past_shard(&shard), !census.shards.contains(&shard));
        async move {
            (shard, if is_gone { in_archive(&job, wanted).await } else { look_up_in(&job, wanted).await })
        }
    };
    let answers: Vec<_> = stream::iter(shards).map(ask).buffered(SHARDS_AT_ONCE).collect().await;
    let mut whole = Answer::default();
    for (shard, answer) in answers {
        match answer {
            Ok(Answer { mut records, store_requests, .. }) => {
                records.iter_mut().for_each(|found| found.shard = Some(shard.clone()));
                whole.records.extend(records);
                whole.store_requests += store_requests;
            }
            Err(error) => errors.push((shard, error)),
        }
    }
    errors.extend(census.unreachable);
    whole.unasked = errors.iter().map(|(name, error)| format!("{name}: {}", classify(error))).collect();
    let homes = whole.records.iter().filter_map(|found| found.shard.as_ref()).dedup().collect_vec();
    // A list that lacks some shards would pass for all.
    let needs_all = homes.is_empty() || wanted.index != Index::Key;
    match errors.pop().filter(|_| needs_all) {
        Some((name, error)) => Err(error.context(format!("shard `{name}`"))),
        None if homes.len() > 1 && wanted.index == Index::Key => {
            let (count, some) = (homes.len(), homes.iter().take(MOST_NAMED).join(", "));
            let cause = format!("{count} shards have that key, such as {some}; name one with --shard");
            Err(FaultKind::Usage.because(cause).into())
        }
        None if whole.records.len() > MOST_RECORDS => Err(too_many().into()),
        None => Ok(whole),
    }
}

/// For a shard whose database is gone.
async fn in_archive(job: &Job, wanted: &Wanted) -> Result<Answer> {
    let archive = job.archive().await?;
    if archive.source().await?.is_none() {
        return Err(job
            .source
            .wrong(&format!("has no shard `{}`, and no archive of one", job.shard()))
            .into());
    }
    let (older, reach) = archived::indexed(&archive, wanted).await?;
    let mut records = archived::recent(&archive, None, wanted, reach).await?;
    records.extend(older);
    Ok(Answer { records, store_requests: archive.store.requests(), unasked: Vec::new() })
}
