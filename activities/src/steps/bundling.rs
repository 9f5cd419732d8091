//! Publishes the small files of segments that span many months, joined into one for each table and month.
//! Any number of attempts may run at once, or stop at any line.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use drumlin_proto::{Bundle, DataFile, Member, Packing};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::task::spawn_blocking;

use crate::failpoint;
use crate::format::packing::{BATCH, LOOSE, batch_of, member_path, month_folder, unpublished_key};
use crate::format::{Archive, FILES_AT_ONCE, Joiner, ManifestName, Month, Stored, file_name, sequence_of};

const MOST_BUNDLE_BYTES: u64 = 256 << 20;
/// By this far into a batch, the lanes have settled the one before.
const TURN_IN_BATCH: u64 = 4;

/// Tells whether the families of a segment come in no order of month, so that every segment has every month.
#[derive(Default)]
pub struct Scatter {
    months: BTreeSet<Month>,
    last: Option<Month>,
    changes: u64,
    families: u64,
}

impl Scatter {
    pub fn note(&mut self, month: Month) {
        if self.last.replace(month) != Some(month) {
            self.changes += 1;
            self.months.insert(month);
        }
        self.families += 1;
    }

    /// A segment that `is_alone` in its run has nothing to be bundled with.
    pub fn needs_bundles(&self, is_alone: bool) -> bool {
        !is_alone && self.months.len() > 2 && self.changes * 4 > self.families
            || failpoint::skips("copy.plain")
    }
}

/// Once in each batch, for the batches before it. The end of the run tries again if this fails.
pub(super) async fn bundle_earlier(archive: &Archive, segment: &str) {
    if sequence_of(segment).is_some_and(|number| number % BATCH == TURN_IN_BATCH)
        && let Err(error) = bundle_below(archive, batch_of(segment)).await
    {
        tracing::warn!("some files wait to be bundled: {error:#}");
    }
}

pub async fn bundle_all(archive: &Archive) -> Result<()> {
    bundle_below(archive, u64::MAX).await
}

/// Damage in one batch does not keep the others back.
async fn bundle_below(archive: &Archive, end: u64) -> Result<()> {
    let mut result = Ok(());
    for (batch, loose) in archive.loose_batches().await?.range(..end) {
        result = result.and(bundle(archive, *batch, loose).await);
    }
    result
}

/// `loose` was listed before, so each file in it is in a manifest that is read here, or has been superseded.
async fn bundle(archive: &Archive, batch: u64, loose: &[String]) -> Result<()> {
    let folder = format!("{LOOSE}{batch}/");
    let (generation, present) = loop {
        let packing = archive.packing(batch).await?;
        let present = archive.store.list(&folder).await?;
        publish(archive, &packing, &present).await?;
        let Some(next) = repack(archive, &packing, loose).await? else { break (packing.generation, present) };
        failpoint::hit("bundle.staged").await?;
        archive.seal_packing(&next).await?;
        failpoint::hit("bundle.sealed").await?;
    };
    failpoint::hit("bundle.published").await?;
    let is_spent = |name: &String| match folder_of(name).parse::<u32>() {
        Ok(made_for) => made_for <= generation,
        Err(_) => loose.binary_search(name).is_ok(),
    };
    archive
        .remove_all(present.into_iter().filter(is_spent).map(|name| format!("{folder}{name}")).collect())
        .await
}

/// A segment's id, or the generation that a bundle was made for.
fn folder_of(name: &str) -> &str {
    name.split('/').next().unwrap_or_default()
}

/// A bundle that is no longer `present` in the batch's folder has been published.
async fn publish(archive: &Archive, packing: &Packing, present: &[String]) -> Result<()> {
    let name = |bundle: &Bundle| format!("{}/{}", packing.generation, file_name(&bundle.file().path));
    let new = packing.bundles.iter().filter(|bundle| present.binary_search(&name(bundle)).is_ok());
    let publish = |file: DataFile| async move {
        archive
            .copy_intact(&unpublished_key(packing.batch, packing.generation, &file), &file.path, &file)
            .await
    };
    let files = new.map(|bundle| bundle.file().clone()).collect_vec();
    stream::iter(files).map(publish).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
    archive.remove_all(packing.removes.clone()).await
}

/// Stages the next generation's bundles. `None` if this one has exactly the files that the manifests name.
async fn repack(archive: &Archive, packing: &Packing, loose: &[String]) -> Result<Option<Packing>> {
    let mut segments = BTreeMap::new();
    for name in archive.manifests_above(packing.batch * BATCH).await? {
        if batch_of(&name.segment) == packing.batch {
            segments.insert(name.segment.clone(), Stored::open(archive, &name).await?);
        }
    }
    // Without its manifest, a segment's files would pass for superseded.
    let members =
        packing.bundles.iter().flat_map(|bundle| &bundle.members).map(|member| member.segment.as_str());
    let mut named = loose.iter().map(|name| folder_of(name)).chain(members);
    if let Some(lost) = named.find(|name| sequence_of(name).is_some() && !segments.contains_key(*name)) {
        return Err(archive.missing(&ManifestName::sealed_by(lost, "")).into());
    }

    let bundled = segments.values().filter(|stored| stored.manifest.is_bundled);
    let files = bundled.flat_map(|stored| stored.manifest.files.iter().map(move |file| (stored, file)));
    let mut unpacked: BTreeMap<_, _> =
        files.map(|(stored, file)| (file.path.clone(), (stored, file))).collect();
    let mut next = Packing { batch: packing.batch, generation: packing.generation + 1, ..Packing::default() };
    for bundle in &packing.bundles {
        let paths = bundle.members.iter().map(|member| member_path(bundle, member)).collect_vec();
        if paths.iter().all(|path| unpacked.contains_key(path)) {
            paths.iter().for_each(|path| _ = unpacked.remove(path));
            next.bundles.push(bundle.clone());
        } else {
            next.removes.push(bundle.file().path.clone());
        }
    }
    if unpacked.is_empty() && next.removes.is_empty() {
        return Ok(None);
    }
    for lot in lots(unpacked.into_values()) {
        let bundle = stage(archive, &next, &lot).await?;
        next.bundles.push(bundle);
    }
    Ok(Some(next))
}

type Part<'a> = (&'a Stored<'a>, &'a DataFile);

/// Groups files, given in the order of their paths, that share a folder and their columns.
fn lots<'a>(files: impl Iterator<Item = Part<'a>>) -> Vec<Vec<Part<'a>>> {
    let kind =
        |(stored, file): Part<'a>| (month_folder(file), &stored.tree().tables[file.table as usize].columns);
    let mut lots = Vec::<Vec<Part<'a>>>::new();
    for part in files {
        let bytes = |lot: &[Part<'a>]| lot.iter().map(|(_, file)| file.bytes).sum::<u64>() + part.1.bytes;
        match lots.last_mut() {
            Some(lot) if kind(lot[0]) == kind(part) && bytes(lot) <= MOST_BUNDLE_BYTES => lot.push(part),
            _ => lots.push(vec![part]),
        }
    }
    lots
}

async fn stage(archive: &Archive, packing: &Packing, lot: &[Part<'_>]) -> Result<Bundle> {
    let fetch = |at: usize| lot[at].0.fetch(lot[at].1);
    let all: Vec<_> = stream::iter(0..lot.len()).map(fetch).buffered(FILES_AT_ONCE).try_collect().await?;
    let (first, file) = lot.first().context("a lot has a file")?;
    let path = format!("{}{}", month_folder(file), archive.new_name(&format!("{}-bundle", first.segment)));
    let join = || {
        let mut joiner = Joiner::new()?;
        let offsets: Vec<_> = all.into_iter().map(|contents| joiner.append(contents)).try_collect()?;
        anyhow::Ok((offsets, joiner.finish(path)?))
    };
    let (offsets, joined) = spawn_blocking(join).await??;
    let key = unpublished_key(packing.batch, packing.generation, &joined.file);
    archive.store.create(&key, &joined.contents).await?;
    archive.read_back(&key, &joined.file).await?;

    let member = |((stored, file), offset): (&Part<'_>, _)| Member {
        segment: stored.segment.clone(),
        name: file_name(&file.path).to_owned(),
        offset,
        bytes: file.bytes,
    };
    let members = lot.iter().zip(offsets).map(member).collect();
    Ok(Bundle { file: Some(joined.file), generation: packing.generation, members })
}
