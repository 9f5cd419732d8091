//! Checks a whole archive against its manifests. Needs no Temporal, and the source only if the store is empty.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use drumlin_proto::{Counts, DataFile, FaultKind, Manifest, add_counts};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::Serialize;

use super::open_source;
use crate::format::packing::places_of;
use crate::format::{Archive, FILES_AT_ONCE, ManifestName, Stored, check_rows, escaped, shard_of};
use crate::job::Job;
use crate::{classify, index};

const MANIFESTS_AT_ONCE: usize = 16;
const SHARDS_AT_ONCE: usize = 4;

#[derive(Default, Serialize)]
pub struct Audit {
    pub store: String,
    /// Every byte was read, and not only each file's size or each table's count.
    pub full: bool,
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
    pub tables: Counts,
    /// Segments that a run has yet to settle. Their rows are not counted.
    pub unsettled: u64,
    /// Files that wait for their bundle, where no query engine finds them.
    pub unpublished: u64,
    /// Rows that are gone from archive tables which a second job takes rows from.
    pub moved_on: u64,
    pub problems: Vec<String>,
}

pub async fn audit(job: &Job, full: bool) -> Result<Audit> {
    // Listed first, since a file is published only after its manifest is sealed.
    let (store, published) = match job.is_fleet() && job.archives_in_place() {
        true => ("each shard".to_owned(), BTreeMap::new()),
        false => {
            let archive = job.archive().await?;
            (
                archive.store.location(),
                archive.published().await.context(format!("connection `{}`", job.to()?.name))?,
            )
        }
    };
    if job.fleet().is_none() {
        return audit_shard(job, published, full).await;
    }
    let mut published = published.into_iter().into_group_map_by(|(path, _)| shard_of(path).to_owned());
    let shards = if job.is_fleet() { job.archived_shards().await? } else { [job.shard()].into() };
    let audit_of = |shard: String| {
        let own = published.remove(&escaped(&shard)).into_iter().flatten().collect();
        async move { audit_shard(&job.on_past_shard(&shard), own, full).await }
    };
    let audits: Vec<_> = stream::iter(shards).map(audit_of).buffered(SHARDS_AT_ONCE).try_collect().await?;
    let strays = published.into_values().flatten().filter(|_| job.is_fleet());
    let problems = strays.map(|(path, _)| format!("{store}/{path} is in no manifest")).sorted().collect();
    Ok(audits.into_iter().fold(Audit { store, full, problems, ..Audit::default() }, Audit::and))
}

impl Audit {
    fn and(mut self, other: Self) -> Self {
        add_counts(&mut self.tables, other.tables);
        self.problems.extend(other.problems);
        Self {
            files: self.files + other.files,
            rows: self.rows + other.rows,
            bytes: self.bytes + other.bytes,
            unsettled: self.unsettled + other.unsettled,
            unpublished: self.unpublished + other.unpublished,
            moved_on: self.moved_on + other.moved_on,
            ..self
        }
    }
}

async fn audit_shard(job: &Job, published: BTreeMap<String, u64>, full: bool) -> Result<Audit> {
    let archive = &job.archive().await?;
    let mut unsettled = archive.staged_segments().await?;
    let audit = Audit { store: archive.store.location(), full, ..Audit::default() };
    let mut auditor =
        Auditor { job, archive, audit, published, members: BTreeMap::new(), shelved: BTreeMap::new() };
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
    for (place, counts) in shelved {
        for (segment, rows) in counts {
            // Unless it has been sealed since the listing.
            if archive.intact_manifest(&ManifestName::sealed_by(&segment, "")).await?.is_none() {
                let address = &archive.store.address;
                audit.problems.push(format!(
                    "{address}: {place} has {rows} rows of segment {segment}, which is in no manifest"
                ));
            }
        }
    }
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
    job: &'a Job,
    archive: &'a Archive,
    audit: Audit,
    /// The files that no manifest has named yet, with their sizes.
    published: BTreeMap<String, u64>,
    /// For each segment that no manifest has been found for yet, the bundles that hold its files.
    members: BTreeMap<String, Vec<String>>,
    /// The same for rows on a shelf: by table or collection, and by segment.
    shelved: BTreeMap<String, Counts>,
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
            let is_whole = self.count_shelved(stored, is_settling).await?;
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

    /// Whether each table or collection has as many rows of the segment as its manifest says.
    async fn count_shelved(&mut self, stored: &Stored<'_>, is_settling: bool) -> Result<bool> {
        let Some(shelf) = &self.archive.shelf else { return Ok(true) };
        let (places, segment) = (shelf.places(&stored.manifest), &stored.segment);
        let mut expected = Counts::from_iter(places.iter().map(|place| (place.clone(), 0)));
        add_counts(
            &mut expected,
            stored.manifest.files.iter().map(|file| (places[file.table as usize].clone(), file.rows)),
        );
        let mut is_whole = true;
        for (place, rows) in expected {
            if !self.shelved.contains_key(&place) {
                self.shelved.insert(place.clone(), shelf.count(&place).await?);
            }
            let found = self.shelved.get_mut(&place).and_then(|counts| counts.remove(segment)).unwrap_or(0);
            is_whole &= found == rows;
            if found < rows && self.job.archiving.is_drained && !is_settling {
                self.audit.moved_on += rows - found;
            } else if found != rows && !is_settling {
                let address = &self.archive.store.address;
                self.audit.problems.push(format!(
                    "{address}: {place} has {found} rows of segment {segment}, and not {rows}"
                ));
            }
        }
        Ok(is_whole)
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
