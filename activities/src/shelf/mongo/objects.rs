//! A store in one collection. An object is a document with its first part, written after those with its others.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use mongodb::Collection;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Document, doc};

use super::Mongo;
use crate::shelf::{OBJECTS, PART_BYTES, cut_to, parts_with};
use crate::store::Backend;

const PARTS_A_REQUEST: u64 = 32;

impl Mongo {
    pub(super) fn objects(&self) -> Collection<Document> {
        self.database.collection(OBJECTS)
    }

    fn id(&self, key: &str) -> String {
        format!("{}/{key}", self.job)
    }

    /// Each upload has parts of its own, so that one that loses a race spoils nothing.
    pub(super) fn part_id(&self, key: &str, upload: &str, part: u64) -> String {
        format!("{}#{upload}.{part:010}", self.id(key))
    }

    pub(super) fn parts(&self, key: &str, upload: &str, parts: RangeInclusive<u64>) -> Document {
        let [first, last] = [parts.start(), parts.end()].map(|part| self.part_id(key, upload, *part));
        doc! { "_id": { "$gte": first, "$lte": last } }
    }

    pub(super) async fn head(&self, key: &str) -> Result<Option<Document>> {
        self.call(self.objects().find_one(doc! { "_id": self.id(key) })).await
    }

    /// Writes the parts to `out`. False if the object has been removed meanwhile.
    async fn read_parts(
        &self,
        key: &str,
        head: &Document,
        parts: RangeInclusive<u64>,
        out: &mut (impl Write + Send),
    ) -> Result<bool> {
        let (first, last) = (*parts.start(), (head.get_i64("bytes")?.max(1) as u64 - 1) / PART_BYTES);
        if first == 0 {
            out.write_all(head.get_binary_generic("data")?)?;
        }
        let last = last.min(*parts.end());
        for first in (first.max(1)..=last).step_by(PARTS_A_REQUEST as usize) {
            let wanted = first..=last.min(first + PARTS_A_REQUEST - 1);
            let mut read =
                self.find(&self.objects(), self.parts(key, head.get_str("upload")?, wanted.clone())).await?;
            if read.len() != wanted.count() {
                return Ok(false);
            }
            read.sort_by(|a, b| a.get_str("_id").ok().cmp(&b.get_str("_id").ok()));
            read.iter().try_for_each(|part| anyhow::Ok(out.write_all(part.get_binary_generic("data")?)?))?;
        }
        Ok(true)
    }
}

#[async_trait]
impl Backend for Mongo {
    async fn create(&self, key: &str, contents: File) -> Result<bool> {
        let (upload, bytes) = (format!("{:016x}", fastrand::u64(..)), contents.metadata()?.len());
        let next_part = || {
            let mut bytes = Vec::new();
            (&contents).take(PART_BYTES).read_to_end(&mut bytes)?;
            anyhow::Ok(Binary { subtype: BinarySubtype::Generic, bytes })
        };
        let head =
            doc! { "_id": self.id(key), "bytes": bytes as i64, "upload": &upload, "data": next_part()? };
        for parts in Vec::from_iter(1..bytes.div_ceil(PART_BYTES)).chunks(PARTS_A_REQUEST as usize) {
            let part =
                |part: &u64| Ok(doc! { "_id": self.part_id(key, &upload, *part), "data": next_part()? });
            self.insert(&self.objects(), &parts.iter().map(part).collect::<Result<Vec<_>>>()?).await?;
        }
        let is_first = self.insert(&self.objects(), &[head]).await?;
        if !is_first {
            self.call(self.objects().delete_many(self.parts(key, &upload, 1..=u32::MAX.into()))).await?;
        }
        Ok(is_first)
    }

    async fn get(&self, key: &str) -> Result<Option<File>> {
        let (Some(head), mut contents) = (self.head(key).await?, tempfile::tempfile()?) else {
            return Ok(None);
        };
        Ok(self.read_parts(key, &head, 0..=u64::MAX, &mut contents).await?.then_some(contents))
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let Some(head) = self.head(key).await? else { return Ok(None) };
        let (parts, mut bytes) = (parts_with(&range), Vec::new());
        let is_whole = self.read_parts(key, &head, parts, &mut bytes).await?;
        Ok(is_whole.then(|| cut_to(&range, bytes)))
    }

    /// In staging, an unfinished upload is listed too, so that it is cleared away.
    async fn list(&self, folder: &str, after: &str) -> Result<BTreeMap<String, u64>> {
        let (objects, prefix) = (self.objects(), self.id(folder));
        let range = doc! { "_id": { "$gt": format!("{prefix}{after}"), "$lt": format!("{prefix}\x7f") } };
        let listed = async { objects.find(range).projection(doc! { "bytes": 1 }).await?.try_collect().await };
        let listed: Vec<Document> = self.call(listed).await?;
        let entry = |found: &Document| {
            let key = found.get_str("_id").ok()?.strip_prefix(&prefix)?;
            match key.split_once('#') {
                Some((key, _)) => folder.contains("/staging/").then(|| (format!("{key}#"), 0)),
                None => Some((key.to_owned(), found.get_i64("bytes").ok()? as u64)),
            }
        };
        Ok(listed.iter().filter_map(entry).collect())
    }

    async fn remove(&self, key: &str) -> Result<()> {
        let (objects, parts) = (self.objects(), self.id(key.trim_end_matches('#')));
        self.call(objects.delete_one(doc! { "_id": self.id(key) })).await?;
        self.call(
            objects.delete_many(doc! { "_id": { "$gte": format!("{parts}#"), "$lt": format!("{parts}$") } }),
        )
        .await
        .map(drop)
    }
}
