//! Checks what one database has archived.

use std::collections::BTreeMap;

use anyhow::Result;
use drumlin_proto::{DataFile, FaultKind, Manifest, add_counts};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::shelved::{Inventory, Shelved};
use super::{Audit, Published};
use crate::format::packing::places_of;
use crate::format::{Archive, FILES_AT_ONCE, Stored, check_rows};
use crate::job::Job;
use crate::steps::open_source;
use crate::{classify, index};

const MANIFESTS_AT_ONCE: usize = 16;

pub(super) async fn audit_shard(
    job: &Job,
    archive: &Archive,
    published: Published,
    inventory: &Inventory,
    full: bool,
) -> Result<Audit> {
    let mut unsettled = archive.staged_segments().await?;
    let audit = Audit { store: archive.store.location(), full, ..Audit::default() };
    let shelved = Shelved::new(job, archive, inventory);
    let mut auditor = Auditor { archive, audit, published, members: BTreeMap::new(), shelved };
    auditor.open_bundles().await?;
    // Not read ahead: a request that nobody polls could keep a database's one connection.
    for names in archive.live_manifests().await?.chunks(MANIFESTS_AT_ONCE) {
        for stored in join_all(names.iter().map(|name| Stored::open(archive, name))).await {
            match stored {
                Ok(stored) => {
                    auditor.add(&stored, unsettled.remove(&stored.manifest.sealed_by).is_some()).await?
                }
                Err(error) => auditor.audit.problems.push(as_problem(error)?),
            }
        }
    }
    let Auditor { mut audit, published, members, shelved, .. } = auditor;
    for problem in if full { index::problems(archive).await? } else { Vec::new() } {
        audit.problems.push(as_problem(problem)?);
    }
    audit.unsettled = unsettled.into_values().filter(|deleting| *deleting).count() as u64;
    for (path, bytes) in published {
        // Unless a run has replaced it since the listing.
        if bytes == 0 || archive.store.read_range(&path, 0..1).await?.is_some() {
            audit.problems.push(format!("{}/{path} is in no manifest", audit.store));
        }
    }
    for (segment, bundles) in members {
        let bundles = bundles.iter().map(|path| format!("{}/{path}", audit.store)).join(", ");
        audit.problems.push(format!("segment {segment} is in no manifest, and has rows in {bundles}"));
    }
    audit.problems.extend(shelved.strays().await?);
    if let Err(gone) = archive.ensure_in_place().await
        && (audit.rows > 0 || has_run(job).await?)
    {
        audit.problems.push(as_problem(gone)?);
    }
    audit.problems = audit.problems.into_iter().unique().collect();
    Ok(audit)
}

/// Without a ledger to say otherwise, it has.
async fn has_run(job: &Job) -> Result<bool> {
    if !job.has_ledger() {
        return Ok(true);
    }
    let (mut db, ledger) = open_source(job).await?;
    Ok(ledger.exists(&mut db).await? && ledger.sequence(&mut db).await? > 0)
}

struct Auditor<'a> {
    archive: &'a Archive,
    audit: Audit,
    /// The files that no manifest has named yet.
    published: Published,
    /// For each segment that no manifest has been found for yet, the bundles that hold its files.
    members: BTreeMap<String, Vec<String>>,
    shelved: Shelved<'a>,
}

impl Auditor<'_> {
    async fn open_bundles(&mut self) -> Result<()> {
        let (archive, loose) = (self.archive, self.archive.loose_batches().await?);
        for batch in archive.packed_batches().await? {
            let packing = archive.packing(batch).await?;
            packing
                .removes
                .iter()
                .filter(|_| loose.contains_key(&batch))
                .for_each(|path| _ = self.published.remove(path));
            for bundle in &packing.bundles {
                let file = bundle.file();
                if (self.published.remove(&file.path) != Some(file.bytes) || self.audit.full)
                    && let Err(error) = archive.fetch(&places_of(batch, bundle, None), file).await
                {
                    self.audit.problems.push(as_problem(error)?);
                }
                (self.audit.files, self.audit.bytes) = (self.audit.files + 1, self.audit.bytes + file.bytes);
                for member in &bundle.members {
                    self.members.entry(member.segment.clone()).or_default().push(file.path.clone());
                }
            }
        }
        Ok(())
    }

    async fn add(&mut self, stored: &Stored<'_>, is_settling: bool) -> Result<()> {
        let Manifest { files, removes, .. } = &stored.manifest;
        let (tables, mut to_read) = (&stored.tree().tables, files.clone());
        if stored.is_shelved() {
            // One that is being published is read back by its own run.
            let is_whole = self.shelved.count(stored, is_settling, &mut self.audit).await?;
            to_read.retain(|_| self.audit.full && is_whole && !is_settling);
        } else if stored.manifest.is_bundled {
            self.members.remove(&stored.segment);
            to_read.clear();
            for file in files {
                let is_loose = stored.bundle_of(file).await?.is_none();
                self.audit.unpublished += u64::from(is_loose);
                to_read.extend((is_loose || self.audit.full).then(|| file.clone()));
            }
        } else {
            for path in removes.iter().filter(|_| is_settling) {
                self.published.remove(path);
            }
            // A file that is not as listed is read, to say what is wrong with it.
            to_read.retain(|file| self.published.remove(&file.path) != Some(file.bytes) || self.audit.full);
        }
        let check = |file: DataFile| async move {
            let checked = async { check_rows(stored.fetch(&file).await?, &file, tables).await };
            checked.await.err().map(as_problem).transpose()
        };
        let problems: Vec<_> = stream::iter(to_read).map(check).buffered(FILES_AT_ONCE).try_collect().await?;
        let audit = &mut self.audit;
        audit.problems.extend(problems.into_iter().flatten());
        for file in files {
            audit.rows += file.rows;
            add_counts(&mut audit.tables, [(tables[file.table as usize].label.clone(), file.rows)]);
            if !stored.is_shelved() && !stored.manifest.is_bundled {
                (audit.files, audit.bytes) = (audit.files + 1, audit.bytes + file.bytes);
            }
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
