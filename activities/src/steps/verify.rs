//! Verify: reads a segment back from the store, and requires the digests that the copy took.

use anyhow::{Context, Result};
use drumlin_proto::{DataFile, FaultKind, Segment};
use futures::{StreamExt, TryStreamExt, stream};

use super::Attempt;
use super::pack::hashes;
use crate::failpoint;
use crate::format::{FILES_AT_ONCE, Stored, check_rows, places};
use crate::rows::Digest;
use crate::shelf::rehearse;

pub async fn verify(attempt: &Attempt<'_>, segment: &Segment) -> Result<()> {
    let archive = attempt.job.archive().await?;
    let draft = archive.draft(&segment.id, &segment.draft_checksum).await?;
    let manifest = draft.manifest.context("a draft has a manifest")?;

    // The delete goes by the pages' hashes, so they must be exactly those of the files.
    let mut digests = vec![Digest::default(); manifest.files.len()];
    for page in draft.pages {
        places(&page.slices)
            .zip(hashes(&page))
            .for_each(|((file, _), hash)| digests[file as usize].add(hash));
    }
    if manifest
        .files
        .iter()
        .zip(digests)
        .any(|(file, digest)| (file.rows, &file.digest) != (digest.rows, &digest.hex()))
    {
        return Err(FaultKind::Inexact
            .because(format!("the pages of segment {} do not add up to its files", segment.id))
            .into());
    }

    let (archive, tables) = (&archive, &manifest.tree.clone().unwrap_or_default().tables);
    let check = |file: DataFile| async move {
        check_rows(archive.fetch_staged(&segment.id, &file).await?, &file, tables).await
    };
    stream::iter(manifest.files.clone())
        .map(check)
        .buffer_unordered(FILES_AT_ONCE)
        .try_collect::<()>()
        .await?;
    if let Some(shelf) = &archive.shelf {
        rehearse(&**shelf, &Stored::new(archive, &segment.id, manifest)?).await?;
    }
    failpoint::hit("verify.done").await
}
