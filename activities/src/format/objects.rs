//! Reads and copies data files, and takes none that is not as it was written.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use drumlin_proto::{DataFile, FaultKind};

use super::Archive;
use super::reader::checksum;
use crate::fault::is_damage;

const PIECE_BYTES: u64 = 8 << 20;

/// An object, or the part of a bundle that begins at `offset`.
#[derive(Clone)]
pub struct Place {
    pub key: String,
    pub offset: Option<u64>,
}

impl From<String> for Place {
    fn from(key: String) -> Self {
        Self { key, offset: None }
    }
}

impl Archive {
    /// From the first place that has it intact. Else it fails with what is wrong in the first.
    pub async fn fetch(&self, places: &[Place], file: &DataFile) -> Result<File> {
        let mut first_error = None;
        for place in places {
            match self.fetch_at(place, file).await {
                Err(error) if is_damage(&error) => drop(first_error.get_or_insert(error)),
                contents => return contents,
            }
        }
        Err(first_error.unwrap_or_else(|| self.store.damaged(&file.path, "is missing").into()))
    }

    async fn fetch_at(&self, Place { key, offset }: &Place, file: &DataFile) -> Result<File> {
        let missing = || self.store.damaged(key, "is missing");
        let contents = match *offset {
            None => self.store.get(key).await?.ok_or_else(missing)?,
            Some(offset) => {
                let (mut contents, end) = (tempfile::tempfile()?, offset + file.bytes);
                for start in (offset..end).step_by(PIECE_BYTES as usize) {
                    let piece = self.store.read_range(key, start..end.min(start + PIECE_BYTES)).await?;
                    contents.write_all(&piece.ok_or_else(missing)?)?;
                }
                contents
            }
        };
        let (found, contents) = tokio::task::spawn_blocking(|| (checksum(&contents), contents)).await?;
        if found? != (file.checksum.clone(), file.bytes) {
            return Err(self
                .store
                .damaged(key, "has changed since it was written: its checksum differs")
                .into());
        }
        Ok(contents)
    }

    /// For a file that can be made again, so that damage is worth another try.
    pub async fn read_back(&self, key: &str, file: &DataFile) -> Result<File> {
        match self.fetch_at(&key.to_owned().into(), file).await {
            Err(error) if is_damage(&error) => Err(FaultKind::Transient.because(error.to_string()).into()),
            contents => contents,
        }
    }

    /// Copies a file, and reads it back there. Safe to repeat, also once the original is gone.
    pub async fn copy_intact(&self, from: &str, to: &str, file: &DataFile) -> Result<()> {
        self.store.copy(from, to, false).await?;
        match self.fetch_at(&to.to_owned().into(), file).await {
            Err(error) if is_damage(&error) => {
                // Replaced, never removed: by now the copy may be the only one.
                if let Err(original) = self.fetch_at(&from.to_owned().into(), file).await {
                    return Err(if is_damage(&original) { error } else { original });
                }
                self.store.copy(from, to, true).await?;
                Err(FaultKind::Transient.because(error.to_string()).into())
            }
            result => result.map(drop),
        }
    }
}
