//! An item of a DynamoDB table, wherever it is.

use anyhow::Result;

use super::{Answer, FoundIn, Record, TRIES, Wanted, archived};
use crate::dynamo::{item_in, live_item};
use crate::fault::is_damage;
use crate::format::Archive;
use crate::job::Job;

pub(super) async fn look_up(job: &Job, wanted: &Wanted) -> Result<Answer> {
    let (archive, mut tries) = (job.archive().await?, 1);
    loop {
        match look(job, &archive, wanted).await {
            Err(error) if tries < TRIES && is_damage(&error) => tries += 1,
            records => {
                return Ok(Answer { records: records?, store_requests: archive.store.requests() });
            }
        }
    }
}

/// An item leaves the table for staging, and staging for a manifest. A restore takes it back to the table.
async fn look(job: &Job, archive: &Archive, wanted: &Wanted) -> Result<Vec<Record>> {
    let live = || async {
        let found =
            |record| Record { found_in: FoundIn::Source, table: job.table.clone(), shard: None, record };
        anyhow::Ok(Vec::from_iter(live_item(job, &wanted.values).await?.map(found)))
    };
    let records = live().await?;
    if !records.is_empty() {
        return Ok(records);
    }
    let (older, reach) = archived::indexed(archive, wanted).await?;
    let records = archived::recent(archive, None, wanted, reach).await?.into_iter().chain(older);
    let records = records
        .map(|found| Ok(Record { record: item_in(&found.record)?, ..found }))
        .collect::<Result<Vec<_>>>()?;
    if records.is_empty() { live().await } else { Ok(records) }
}
