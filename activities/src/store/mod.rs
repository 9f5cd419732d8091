//! Where archives live: S3 or a folder, behind one small interface with retries around it.

mod folder;
mod s3;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use drumlin_proto::{Fault, FaultKind};
use futures::future::BoxFuture;

use crate::connection::Connection;
use crate::{classify, failpoint};

/// The folder of all that is not a table's rows.
pub const OWN: &str = "_drumlin/";
const TRIES: u32 = 3;

/// Keys are relative to one job's folder. Whatever a call has acknowledged survives a crash.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Stores all of `contents` or nothing. Returns false, and changes nothing, if the key exists.
    async fn create(&self, key: &str, contents: File) -> Result<bool>;
    async fn get(&self, key: &str) -> Result<Option<File>>;
    /// Gives less than was asked for if the object is shorter.
    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Option<Bytes>>;
    /// Every key below `folder` that sorts above `after`, without that prefix, and its object's size.
    async fn list(&self, folder: &str, after: &str) -> Result<BTreeMap<String, u64>>;
    /// Does nothing if `from` does not exist nor, unless told to `replace` it, if `to` does.
    async fn copy(&self, from: &str, to: &str, replace: bool) -> Result<()> {
        let Some(mut contents) = self.get(from).await? else { return Ok(()) };
        if replace {
            self.remove(to).await?;
        }
        contents.rewind()?;
        self.create(to, contents).await.map(drop)
    }
    /// Does nothing if the key does not exist.
    async fn remove(&self, key: &str) -> Result<()>;
}

#[derive(Clone, PartialEq, Eq, Debug)]
pub enum StoreAddress {
    S3 { bucket: String, prefix: String },
    Folder(PathBuf),
}

impl StoreAddress {
    pub fn resolve(connection: &Connection) -> Result<Self> {
        let text = connection.expand()?;
        if text.starts_with('~') {
            return Err(connection
                .wrong("starts with `~`, which only a shell expands; write ${HOME}")
                .into());
        }
        match Self::parse(&text) {
            Some(Self::Folder(path)) => {
                Ok(Self::Folder(std::path::absolute(connection.base.join(path))?.components().collect()))
            }
            Some(address) => Ok(address),
            None => Err(connection
                .wrong("is not a store; `to` takes s3://bucket/prefix, a folder, a database or MongoDB")
                .into()),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once("://") {
            None if text.is_empty() => None,
            None => Some(Self::Folder(text.into())),
            Some(("file", path)) => Some(Self::Folder(path.into())),
            Some(("s3", path)) => {
                let mut parts = path.split('/').filter(|part| !part.is_empty());
                let bucket = parts.next().filter(|_| !path.contains(['@', '?']))?;
                Some(Self::S3 {
                    bucket: bucket.to_owned(),
                    prefix: parts.map(|part| format!("/{part}")).collect(),
                })
            }
            Some(_) => None,
        }
    }
}

impl fmt::Display for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}{prefix}"),
            Self::Folder(path) => path.display().fmt(f),
        }
    }
}

/// How S3 is to keep a job's objects.
#[derive(Clone, Default)]
pub struct Storage {
    pub kms_key: Option<String>,
    /// Of published files. All else is small, or is soon removed.
    pub class: Option<String>,
}

#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    /// Without credentials.
    pub address: String,
    job: String,
    /// Escaped. Empty unless this is one shard's view of a fleet's folder.
    pub shard: String,
    requests: Arc<AtomicU64>,
}

impl Store {
    pub fn new(backend: Arc<dyn Backend>, address: String, job: &str) -> Self {
        Self { backend, address, job: job.to_owned(), shard: String::new(), requests: Arc::default() }
    }

    pub async fn open(address: &StoreAddress, job: &str, storage: &Storage) -> Self {
        let backend: Arc<dyn Backend> = match address {
            StoreAddress::S3 { bucket, prefix } => {
                Arc::new(s3::S3::open(bucket, &format!("{prefix}/{job}/")[1..], storage.clone()).await)
            }
            StoreAddress::Folder(path) => Arc::new(folder::Folder::new(path.join(job))),
        };
        Self::new(backend, address.to_string(), job)
    }

    /// The shards of a fleet share the table folders, and each has all else to itself.
    pub fn of_shard(&self, shard: String) -> Self {
        Self { shard, ..self.clone() }
    }

    fn key(&self, key: &str) -> String {
        match key.strip_prefix(OWN).filter(|_| !self.shard.is_empty()) {
            Some(own) => format!("{OWN}shards/{}/{own}", self.shard),
            None => key.to_owned(),
        }
    }

    pub fn location(&self) -> String {
        format!("{}/{}", self.address, self.job)
    }

    pub fn damaged(&self, key: &str, how: &str) -> Fault {
        FaultKind::Damaged.because(format!("{}/{} {how}", self.location(), self.key(key)))
    }

    /// How many calls have been made since it was opened.
    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// False may also mean that an earlier try of this very call got through.
    pub async fn create(&self, key: &str, contents: &File) -> Result<bool> {
        let key = &self.key(key);
        let create = || async move {
            let mut contents = failpoint::spoil("store.given", contents.try_clone()?)?;
            contents.rewind()?;
            self.backend.create(key, contents).await
        };
        self.call("store.created", key, || Box::pin(create())).await
    }

    pub async fn write(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        let mut contents = tempfile::tempfile()?;
        contents.write_all(bytes)?;
        self.create(key, &contents).await
    }

    pub async fn get(&self, key: &str) -> Result<Option<File>> {
        let key = &self.key(key);
        self.call("store.got", key, || self.backend.get(key)).await
    }

    pub async fn read(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let Some(mut contents) = self.get(key).await? else { return Ok(None) };
        let mut bytes = Vec::new();
        contents.rewind()?;
        contents.read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    pub async fn read_range(&self, key: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let whole = &self.key(key);
        match self.call("store.got", whole, || self.backend.get_range(whole, range.clone())).await? {
            Some(bytes) if bytes.len() as u64 != range.end - range.start => {
                Err(self.damaged(key, "is shorter than it was written").into())
            }
            bytes => Ok(bytes),
        }
    }

    /// In order.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.sizes(folder, "").await?.into_keys().collect())
    }

    /// The size of each object in the folder whose name sorts above `after`.
    pub async fn sizes(&self, folder: &str, after: &str) -> Result<BTreeMap<String, u64>> {
        let folder = &self.key(folder);
        self.call("store.listed", folder, || self.backend.list(folder, after)).await
    }

    pub async fn copy(&self, from: &str, to: &str, replace: bool) -> Result<()> {
        let (from, to) = (&self.key(from), &self.key(to));
        self.call("store.copied", to, || self.backend.copy(from, to, replace)).await
    }

    pub async fn remove(&self, key: &str) -> Result<()> {
        let key = &self.key(key);
        self.call("store.removed", key, || self.backend.remove(key)).await
    }

    /// Rides out a blip, so that one lost request does not repeat a whole step.
    async fn call<'a, T>(
        &self,
        failpoint: &str,
        key: &str,
        call: impl Fn() -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        if key.starts_with('/') || key.split('/').any(|part| part == "..") {
            return Err(FaultKind::Damaged
                .because(format!("`{key}` lies outside {}", self.location()))
                .into());
        }
        let mut tries = 1;
        loop {
            self.requests.fetch_add(1, Ordering::Relaxed);
            let result = async { failpoint::hit("store.called").await.map(|()| call())?.await }.await;
            let acknowledged = failpoint::hit(failpoint).await;
            match acknowledged.and(result) {
                Err(error) if tries < TRIES && classify(&error).kind() == FaultKind::Transient => tries += 1,
                result => return result.with_context(|| format!("store {}", self.location())),
            }
            tokio::time::sleep(Duration::from_millis(50 << tries)).await;
        }
    }
}
