//! A local folder whose writes survive a power cut.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use super::Backend;

/// Starts the name of a file that is still being written.
const PARTIAL: &str = ".partial-";

pub struct Folder {
    root: PathBuf,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }
}

#[async_trait]
impl Backend for Folder {
    async fn create(&self, key: &str, mut contents: File) -> Result<bool> {
        let path = self.root.join(key);
        let create = move || {
            let folder = make_parent(&path)?;
            // Beside its place, so that what a crash leaves goes when the segment's staging does.
            let mut partial =
                tempfile::Builder::new().prefix(PARTIAL).make_in(folder, |path| File::create_new(path))?;
            io::copy(&mut contents, partial.as_file_mut())?;
            partial.as_file().sync_all()?;
            link(partial.path(), &path)
        };
        Ok(spawn_blocking(create).await??)
    }

    async fn get(&self, key: &str) -> Result<Option<File>> {
        Ok(unless(ErrorKind::NotFound, File::open(self.root.join(key)))?)
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let Some(mut file) = self.get(key).await? else { return Ok(None) };
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(range.start))?;
        file.take(range.end - range.start).read_to_end(&mut bytes)?;
        Ok(Some(bytes.into()))
    }

    async fn list(&self, folder: &str, after: &str) -> Result<BTreeMap<String, u64>> {
        let (with_partials, folder) =
            (folder.contains("/staging/") || folder.contains("/loose/"), self.root.join(folder));
        let after = after.to_owned();
        let list = move || {
            let mut keys = BTreeMap::new();
            for entry in WalkDir::new(&folder).follow_links(true) {
                let Some(entry) = unless(ErrorKind::NotFound, entry.map_err(io::Error::from))? else {
                    continue;
                };
                let partial = entry.file_name().to_string_lossy().starts_with(PARTIAL);
                let key = entry.path().strip_prefix(&folder)?.to_string_lossy().into_owned();
                if entry.file_type().is_file() && (with_partials || !partial) && key > after {
                    let found = unless(ErrorKind::NotFound, fs::metadata(entry.path()))?;
                    keys.extend(found.map(|file| (key, file.len())));
                }
            }
            Ok(keys)
        };
        spawn_blocking(list).await?
    }

    /// The copy is the same file under a second name, so replacing it would change nothing.
    async fn copy(&self, from: &str, to: &str, _replace: bool) -> Result<()> {
        let (from, to) = (self.root.join(from), self.root.join(to));
        spawn_blocking(move || make_parent(&to).and_then(|_| unless(ErrorKind::NotFound, link(&from, &to))))
            .await??;
        Ok(())
    }

    async fn remove(&self, key: &str) -> Result<()> {
        let (path, root) = (self.root.join(key), self.root.clone());
        let remove = move || {
            if unless(ErrorKind::NotFound, fs::remove_file(&path))?.is_some() {
                // A store has no empty folders.
                let mut folders = path.ancestors().skip(1);
                let kept = folders.find(|folder| *folder == root || fs::remove_dir(folder).is_err());
                unless(ErrorKind::NotFound, sync(kept.unwrap_or(&root)))?;
            }
            Ok(())
        };
        spawn_blocking(remove).await?
    }
}

/// A hard link appears whole or not at all, and never replaces a file.
fn link(from: &Path, to: &Path) -> io::Result<bool> {
    let linked = unless(ErrorKind::AlreadyExists, fs::hard_link(from, to))?.is_some();
    sync(to.parent().unwrap_or(to))?;
    Ok(linked)
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    if !folder.exists() {
        let above = make_parent(folder)?;
        unless(ErrorKind::AlreadyExists, fs::create_dir(folder))?;
        sync(above)?;
    }
    Ok(folder)
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn unless<T>(expected: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == expected => Ok(None),
        result => result.map(Some),
    }
}
