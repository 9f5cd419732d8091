//! Checks a whole archive against its manifests. Needs neither the source nor Temporal.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use drumlin_proto::{Counts, DataFile, FaultKind, Manifest, add_counts};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::classify;
use crate::fault::is_damage;
use crate::format::{Archive, FILES_AT_ONCE, check_rows};
use crate::job::Job;

#[derive(Default, Serialize)]
pub struct Audit {
    pub store: String,
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
    pub tables: Counts,
    /// Segments that a run has yet to settle. Their rows are not counted.
    pub unsettled: u64,
    pub problems: Vec<String>,
}

pub async fn audit(job: &Job) -> Result<Audit> {
    let archive = job.archive().await?;
    // Listed first, since a file is published only after its manifest is sealed.
    let published = archive.published().await.context(format!("connection `{}`", job.to()?.name))?;
    let mut strays: BTreeSet<_> = published.into_iter().collect();
    let mut unsettled = archive.staged_segments().await?;
    let mut audit = Audit { store: archive.store.location(), ..Audit::default() };
    for name in archive.live_manifests().await? {
        let manifest = match archive.existing_manifest(&name).await {
            Ok(manifest) => manifest,
            Err(error) => {
                audit.problems.push(as_problem(error)?);
                continue;
            }
        };
        let is_settling = unsettled.remove(&manifest.sealed_by).is_some();
        let superseded = manifest.removes.iter().filter(|_| is_settling);
        manifest
            .files
            .iter()
            .map(|file| &file.path)
            .chain(superseded)
            .for_each(|path| drop(strays.take(path)));
        audit.add(&archive, &manifest).await?;
    }
    audit.unsettled = unsettled.into_values().filter(|deleting| *deleting).count() as u64;
    audit.problems.extend(strays.into_iter().map(|path| format!("{}/{path} is in no manifest", audit.store)));
    Ok(audit)
}

impl Audit {
    async fn add(&mut self, archive: &Archive, manifest: &Manifest) -> Result<()> {
        let tables = &manifest.tree.as_ref().context("a manifest has a tree")?.tables;
        let check = |file: DataFile| async move {
            let contents = match archive.fetch_published(&file).await {
                // Sealed, and about to be published.
                Err(error) if is_damage(&error) => {
                    archive.fetch_staged(&manifest.sealed_by, &file).await.or(Err(error))
                }
                contents => contents,
            };
            let checked = async { check_rows(contents?, &file, tables).await };
            checked.await.err().map(as_problem).transpose()
        };
        let problems: Vec<_> =
            stream::iter(manifest.files.clone()).map(check).buffered(FILES_AT_ONCE).try_collect().await?;
        self.problems.extend(problems.into_iter().flatten());
        for file in &manifest.files {
            (self.files, self.rows, self.bytes) =
                (self.files + 1, self.rows + file.rows, self.bytes + file.bytes);
            add_counts(
                &mut self.tables,
                tables.get(file.table as usize).map(|table| (table.label.clone(), file.rows)),
            );
        }
        Ok(())
    }
}

/// A store that cannot be reached says nothing about the archive.
fn as_problem(error: anyhow::Error) -> Result<String> {
    let fault = classify(&error);
    if matches!(fault.kind(), FaultKind::Damaged | FaultKind::Inexact) {
        Ok(fault.message)
    } else {
        Err(error)
    }
}
