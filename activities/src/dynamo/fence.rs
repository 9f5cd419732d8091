//! Stops an attempt whose segment another has settled, be it frozen, slow, or cut off from Temporal.
//!
//! DynamoDB cannot refuse such an attempt's writes, so each needs a recent look at the store.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use drumlin_proto::ChunkNote;
use tokio::sync::Mutex;

use crate::fault::Setback;
use crate::format::{Archive, ManifestName};

/// A look lets writes go for this long, and whoever shuts an attempt out waits as long.
pub const LEASE: Duration = Duration::from_secs(2);
const MOST_LOOKS: u32 = 5;

/// Open to all writes, until it guards a segment.
#[derive(Default)]
pub struct Fence(Mutex<Option<(Guarded, SystemTime)>>);

/// Writes must stop once the segment has this note, or this manifest.
pub struct Guarded {
    pub archive: Archive,
    pub segment: String,
    pub note: Option<String>,
    pub manifest: ManifestName,
}

impl Guarded {
    /// In this order, since notes are cleared once the manifest is sealed.
    async fn is_shut(&self) -> Result<bool> {
        if let Some(note) = &self.note
            && self.archive.noted::<ChunkNote>(&self.segment, note).await?.is_some()
        {
            return Ok(true);
        }
        Ok(self.archive.intact_manifest(&self.manifest).await?.is_some())
    }
}

impl Fence {
    pub async fn guard(&self, guarded: Guarded) {
        *self.0.lock().await = Some((guarded, SystemTime::UNIX_EPOCH));
    }

    /// Fails unless a write may go now.
    pub async fn pass(&self) -> Result<()> {
        let Some((guarded, looked_at)) = &mut *self.0.lock().await else { return Ok(()) };
        for _ in 0..MOST_LOOKS {
            // The wall clock also counts a machine's sleep.
            if looked_at.elapsed().is_ok_and(|age| age < LEASE) {
                return Ok(());
            }
            let began = SystemTime::now();
            if guarded.is_shut().await? {
                break;
            }
            *looked_at = began;
        }
        Err(Setback::Fenced.into())
    }
}
