//! Tries the store before a run relies on it.

use anyhow::{Context, Result};
use drumlin_proto::FaultKind;

use crate::format::{STAGING, segment_id};
use crate::job::Job;

/// Writes, rewrites and removes one small object, where the next run would clear it as a stray.
pub async fn check_store_is_writable(job: &Job) -> Result<()> {
    if job.is_fleet() && job.archives_in_place() {
        return Ok(());
    }
    let probe = async {
        let store = job.archive().await?.store;
        let key = format!("{STAGING}{}/probe", segment_id(0));
        store.write(&key, b"first").await?;
        // Twice, because a run at work may clear the first away meanwhile.
        let overwrote = store.write(&key, b"second").await?
            && store.write(&key, b"third").await?
            && store.read(&key).await?.is_some_and(|kept| kept == b"third");
        store.remove(&key).await?;
        if overwrote {
            let advice = "it must honour If-None-Match, as S3 and MinIO do";
            return Err(FaultKind::Unsafe
                .because(format!("store {} overwrites objects when told not to; {advice}", store.location()))
                .into());
        }
        anyhow::Ok(())
    };
    probe.await.context(format!("connection `{}`", job.to()?.name))
}
