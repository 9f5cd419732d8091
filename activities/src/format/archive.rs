//! One job's folder on a store.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;

use anyhow::Result;
use drumlin_proto::{DataFile, Draft, Fault, FaultKind, Manifest, SourceIdentity};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

use super::FORMAT_VERSION;
use super::names::{ManifestName, escaped, file_name, sequence_of, unescaped};
use super::packing::LastPacking;
use super::writer::Written;
use crate::fault::is_damage;
use crate::shelf::Shelf;
use crate::store::{OWN, Store};

/// Enough to hide a far store's delay.
pub const FILES_AT_ONCE: usize = 16;

const FLEET: &str = "_drumlin/fleet/";
const MANIFESTS: &str = "_drumlin/manifests/";
const SOURCES: &str = "_drumlin/sources/";
pub const STAGING: &str = "_drumlin/staging/";
const DRAFT: &str = "draft.pb";
pub const DELETING: &str = "deleting.json";
/// Added to a damaged document's name, for the one that takes its place.
const STAND_IN: char = '~';
const MOST_STAND_INS: usize = 100;
const WRITES_A_DOCUMENT: usize = 3;

/// A JSON document that can tell when it has been damaged.
#[derive(Serialize, Deserialize)]
struct Envelope {
    checksum: String,
    body: Box<RawValue>,
}

pub(super) fn checksum_of(bytes: &[u8]) -> String {
    format!("{:032x}", xxh3_128(bytes))
}

#[derive(Clone)]
pub struct Archive {
    pub store: Store,
    /// Where rows are published, unless that is the store's own table folders.
    pub shelf: Option<Arc<dyn Shelf>>,
    pub(super) last_packing: LastPacking,
}

impl Archive {
    pub fn new(store: Store, shelf: Option<Arc<dyn Shelf>>) -> Self {
        Self { store, shelf, last_packing: LastPacking::default() }
    }

    /// The first intact one of `key`, `key~`, `key~~` and so on; else the first of those names that is free.
    pub(super) async fn find_document<T: DeserializeOwned>(&self, key: &str) -> Result<Result<T, String>> {
        let mut key = key.to_owned();
        while let Some(bytes) = self.store.read(&key).await? {
            let envelope = serde_json::from_slice::<Envelope>(&bytes).ok();
            if let Some(intact) = envelope.filter(|it| it.checksum == checksum_of(it.body.get().as_bytes())) {
                return Ok(Ok(serde_json::from_str(intact.body.get())?));
            }
            if self.store.read(&key).await? != Some(bytes) {
                let fault = self.store.damaged(&key, "reads differently each time");
                return Err(FaultKind::Transient.because(fault.message).into());
            }
            key.push(STAND_IN);
        }
        Ok(Err(key))
    }

    async fn read_document<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.find_document(key).await? {
            Err(free) if free != key => {
                Err(self.store.damaged(key, "does not match its own checksum").into())
            }
            found => Ok(found.ok()),
        }
    }

    /// Returns what the store holds afterwards, which is another writer's if that came first.
    /// A damaged one is passed over, not removed: a frozen attempt could wake and remove its replacement.
    pub(super) async fn create_document<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        document: &T,
    ) -> Result<T> {
        let body = RawValue::from_string(serde_json::to_string_pretty(document)?)?;
        let bytes = serde_json::to_vec(&Envelope { checksum: checksum_of(body.get().as_bytes()), body })?;
        let mut free = key.to_owned();
        for _ in 0..WRITES_A_DOCUMENT {
            self.store.write(&free, &bytes).await?;
            match self.find_document(key).await? {
                Ok(stored) => return Ok(stored),
                Err(next) if next.len() > key.len() + MOST_STAND_INS => {
                    return Err(self.store.damaged(key, "is damaged each time that it is written").into());
                }
                Err(next) => free = next,
            }
        }
        Err(FaultKind::Transient.because(self.store.damaged(key, "was not stored as written").message).into())
    }

    /// The newest generation of each segment's manifest, oldest segment first.
    pub async fn live_manifests(&self) -> Result<Vec<ManifestName>> {
        self.manifests_above(0).await
    }

    /// The same, for the segments whose number is above `sequence`.
    pub async fn manifests_above(&self, sequence: u64) -> Result<Vec<ManifestName>> {
        let names = self.store.sizes(MANIFESTS, &format!("{:010}", sequence + 1)).await?;
        let names: BTreeSet<_> = names.keys().filter_map(|name| ManifestName::parse(name)).collect();
        let newest: BTreeMap<_, _> = names.into_iter().map(|name| (name.segment.clone(), name)).collect();
        Ok(newest.into_values().collect())
    }

    pub async fn manifest(&self, name: &ManifestName) -> Result<Option<Manifest>> {
        let key = format!("{MANIFESTS}{name}");
        match self.read_document::<Manifest>(&key).await? {
            Some(manifest) if manifest.format_version > FORMAT_VERSION => Err(FaultKind::Blocked
                .because(format!(
                    "{key} has format version {}; upgrade Drumlin to read it",
                    manifest.format_version
                ))
                .into()),
            manifest => Ok(manifest),
        }
    }

    /// For a segment that is still in the ledger, whose manifest can be sealed again if it was damaged.
    pub async fn intact_manifest(&self, name: &ManifestName) -> Result<Option<Manifest>> {
        self.manifest(name).await.or_else(|error| if is_damage(&error) { Ok(None) } else { Err(error) })
    }

    /// The live manifests that restores have sealed, by the segment that sealed each.
    pub async fn sealed_by_restores(&self) -> Result<BTreeMap<String, ManifestName>> {
        self.restores_among(&self.live_manifests().await?).await
    }

    /// The same, for a caller that has listed them.
    pub async fn restores_among(&self, live: &[ManifestName]) -> Result<BTreeMap<String, ManifestName>> {
        let restored = live.iter().filter(|name| name.generation > 0).cloned();
        let sealer = |name: ManifestName| async move {
            anyhow::Ok(self.intact_manifest(&name).await?.map(|manifest| (manifest.sealed_by, name)))
        };
        let sealers: Vec<_> =
            stream::iter(Vec::from_iter(restored)).map(sealer).buffered(FILES_AT_ONCE).try_collect().await?;
        Ok(sealers.into_iter().flatten().collect())
    }

    pub async fn existing_manifest(&self, name: &ManifestName) -> Result<Manifest> {
        Ok(self.manifest(name).await?.ok_or_else(|| self.missing(name))?)
    }

    pub fn missing(&self, name: &ManifestName) -> Fault {
        self.store.damaged(&format!("{MANIFESTS}{name}"), "is missing")
    }

    /// A sealed segment's live manifest, without a listing.
    pub async fn newest_manifest(&self, segment: &str) -> Result<Manifest> {
        let mut name = ManifestName::sealed_by(segment, "").next();
        let first = ManifestName::sealed_by(segment, "");
        let (mut newest, mut next) =
            futures::try_join!(self.existing_manifest(&first), self.manifest(&name))?;
        while let Some(later) = next {
            name = name.next();
            (newest, next) = (later, self.manifest(&name).await?);
        }
        Ok(newest)
    }

    /// The first manifest under a name wins, and is returned.
    pub async fn seal(&self, name: &ManifestName, manifest: &Manifest) -> Result<Manifest> {
        self.create_document(&format!("{MANIFESTS}{name}"), manifest).await
    }

    /// The database that the archive now belongs to.
    pub async fn source(&self) -> Result<Option<SourceIdentity>> {
        match self.store.list(SOURCES).await?.last() {
            Some(newest) => self.read_document(&format!("{SOURCES}{newest}")).await,
            None => Ok(None),
        }
    }

    /// For a job that has run: an unmounted or emptied store must not pass for an archive without rows.
    pub async fn ensure_in_place(&self) -> Result<()> {
        self.source().await?.map(drop).ok_or(FaultKind::Inexact.because(self.why_gone()).into())
    }

    /// For an archive that should have an owner, and has none.
    pub fn why_gone(&self) -> String {
        format!("{} does not hold the job's archive; check that the store is in place", self.store.location())
    }

    /// Gives the archive to `source`; with `replace`, even if it has an owner. Returns its owner.
    pub async fn bind(&self, source: &SourceIdentity, replace: bool) -> Result<SourceIdentity> {
        let number = if replace { self.store.list(SOURCES).await?.len() } else { 0 };
        self.create_document(&format!("{SOURCES}{number:06}.json"), source).await
    }

    /// Lists the shard in its fleet's folder, where it is found even once its database is gone.
    pub async fn enrol(&self, shard: &str) -> Result<()> {
        self.store.write(&format!("{FLEET}{}", escaped(shard)), b"{}").await.map(drop)
    }

    pub async fn shards(&self) -> Result<BTreeSet<String>> {
        Ok(self.store.list(FLEET).await?.iter().map(|name| unescaped(name)).collect())
    }

    /// For a data file, such that no other attempt or shard has it.
    pub fn new_name(&self, stem: &str) -> String {
        let (shard, random) = (&self.store.shard, fastrand::u64(..1 << 48));
        format!("{shard}{}{stem}-{random:012x}.parquet", if shard.is_empty() { "" } else { "@" })
    }

    /// Uploads files under names that no other attempt has.
    pub async fn stage(&self, segment: &str, files: Vec<Written>) -> Result<Vec<DataFile>> {
        let upload = |Written { mut file, contents }| async move {
            file.path = format!("{}/{}", file.path, self.new_name(segment));
            self.stage_as_named(segment, &file, &contents).await.map(|()| file)
        };
        stream::iter(files).map(upload).buffered(FILES_AT_ONCE).try_collect().await
    }

    pub async fn stage_as_named(&self, segment: &str, file: &DataFile, contents: &File) -> Result<()> {
        self.store.create(&staged_key(segment, file), contents).await.map(drop)
    }

    /// Returns the draft's checksum.
    pub async fn stage_draft(&self, segment: &str, draft: &Draft) -> Result<String> {
        let bytes = draft.encode_to_vec();
        self.store.write(&format!("{STAGING}{segment}/{DRAFT}"), &bytes).await?;
        Ok(checksum_of(&bytes))
    }

    pub async fn draft(&self, segment: &str, checksum: &str) -> Result<Draft> {
        let key = format!("{STAGING}{segment}/{DRAFT}");
        let bytes = self.store.read(&key).await?.filter(|bytes| checksum_of(bytes) == checksum);
        Ok(Draft::decode(
            &*bytes.ok_or_else(|| self.store.damaged(&key, "is missing, or is not as it was written"))?,
        )?)
    }

    /// Records that the source may lose rows of this segment from now on.
    pub async fn mark_deleting(&self, segment: &str, copied: &Manifest) -> Result<()> {
        self.create_document(&format!("{STAGING}{segment}/{DELETING}"), copied).await.map(drop)
    }

    /// What was copied, for a segment whose deleting has begun.
    pub async fn deleting(&self, segment: &str) -> Result<Manifest> {
        let key = format!("{STAGING}{segment}/{DELETING}");
        Ok(self.read_document(&key).await?.ok_or_else(|| self.store.damaged(&key, "is missing"))?)
    }

    /// Stages a note about a segment. The first under a name wins, and is returned.
    pub async fn note<T: Serialize + DeserializeOwned>(
        &self,
        segment: &str,
        name: &str,
        note: &T,
    ) -> Result<T> {
        self.create_document(&format!("{STAGING}{segment}/{name}.json"), note).await
    }

    pub async fn noted<T: DeserializeOwned>(&self, segment: &str, name: &str) -> Result<Option<T>> {
        Ok(self.find_document(&format!("{STAGING}{segment}/{name}.json")).await?.ok())
    }

    /// Each segment that has anything staged, and whether the source may have lost rows to its files.
    pub async fn staged_segments(&self) -> Result<BTreeMap<String, bool>> {
        let mut segments = BTreeMap::<String, (bool, bool)>::new();
        for key in self.store.list(STAGING).await? {
            let Some((segment, name)) =
                key.split_once('/').filter(|(segment, _)| sequence_of(segment).is_some())
            else {
                continue;
            };
            let (marked, has_files) = segments.entry(segment.to_owned()).or_default();
            *marked |= name == DELETING;
            *has_files |= name.ends_with(".parquet");
        }
        Ok(segments
            .into_iter()
            .map(|(segment, (marked, has_files))| (segment, marked && has_files))
            .collect())
    }

    pub async fn clear_staging(&self, segment: &str) -> Result<()> {
        // The mark goes first: without it, what is left is known to be a stray.
        let folder = format!("{STAGING}{segment}/");
        self.store.remove(&format!("{folder}{DELETING}")).await?;
        self.remove_all(
            self.store.list(&folder).await?.into_iter().map(|name| format!("{folder}{name}")).collect(),
        )
        .await
    }

    pub async fn remove_all(&self, keys: Vec<String>) -> Result<()> {
        let remove = |key: String| async move { self.store.remove(&key).await };
        stream::iter(keys).map(remove).buffer_unordered(FILES_AT_ONCE).try_collect().await
    }

    /// Everything in the table folders, with its size.
    pub async fn published(&self) -> Result<BTreeMap<String, u64>> {
        Ok(self.store.sizes("", "").await?.into_iter().filter(|(key, _)| !key.starts_with(OWN)).collect())
    }

    pub async fn fetch_staged(&self, segment: &str, file: &DataFile) -> Result<File> {
        self.fetch(&[staged_key(segment, file).into()], file).await
    }

    pub async fn fetch_published(&self, file: &DataFile) -> Result<File> {
        self.fetch(&[file.path.clone().into()], file).await
    }
}

pub fn staged_key(segment: &str, file: &DataFile) -> String {
    format!("{STAGING}{segment}/{}", file_name(&file.path))
}

/// Tells a second job, which takes rows from archive tables, to leave those of `origin` alone.
pub fn restoring_key(segment: &str, origin: &str) -> String {
    format!("{STAGING}{segment}/restoring-{origin}")
}
