//! Reads a Parquet file back into rows.

use std::fs::File;
use std::io::{BufReader, Read, Seek};

use anyhow::Result;
use drumlin_proto::{DataFile, Fault, FaultKind, Table};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::batch::{self, FamilyRows};
use crate::rows::Digest;

/// The file's checksum and size.
pub fn checksum(mut contents: &File) -> Result<(String, u64)> {
    contents.rewind()?;
    let mut hasher = Xxh3::new();
    let bytes = std::io::copy(&mut BufReader::with_capacity(256 << 10, contents), &mut hasher)?;
    Ok((format!("{:032x}", hasher.digest128()), bytes))
}

pub(super) const BLOCK_BYTES: u64 = 64 << 10;

pub(super) fn block_sum(block: &[u8]) -> [u8; 4] {
    (xxh3_64(block) as u32).to_be_bytes()
}

pub(super) fn block_sums(mut contents: &File) -> Result<Vec<u8>> {
    contents.rewind()?;
    let (mut sums, mut block) = (Vec::new(), Vec::with_capacity(BLOCK_BYTES as usize));
    while contents.take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
        sums.extend(block_sum(&block));
        block.clear();
    }
    Ok(sums)
}

/// Batches small enough to stay in the processor's cache.
pub(super) fn rows_a_batch(rows: u64, bytes: u64) -> usize {
    ((256 << 10) * rows / bytes.max(1)).clamp(1, 4096) as usize
}

/// Yields a file's rows, and fails at the end unless they are the rows that the manifest describes.
pub struct FileReader {
    batches: ParquetRecordBatchReader,
    table: Table,
    file: DataFile,
    digest: Digest,
}

impl FileReader {
    pub fn open(contents: File, file: &DataFile, tables: &[Table]) -> Result<Self> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(contents)?;
        let batches = builder.with_batch_size(rows_a_batch(file.rows, file.row_bytes)).build()?;
        let table = tables.get(file.table as usize).ok_or_else(|| inexact(file, "its table is unknown"))?;
        Ok(Self { batches, table: table.clone(), file: file.clone(), digest: Digest::default() })
    }

    pub fn next_rows(&mut self) -> Result<Option<FamilyRows>> {
        let Some(batch) = self.batches.next().transpose()? else {
            let same = self.digest.rows == self.file.rows && self.digest.hex() == self.file.digest;
            return if same { Ok(None) } else { Err(inexact(&self.file, "their digests differ").into()) };
        };
        let read =
            batch::decode(&self.table, &batch).map_err(|error| inexact(&self.file, &error.to_string()))?;
        self.digest.extend(read.rows.iter().map(|row| row.hash(self.file.table as usize)));
        Ok(Some(read))
    }
}

fn inexact(file: &DataFile, how: &str) -> Fault {
    FaultKind::Inexact
        .because(format!("{} does not give back the rows that were copied into it: {how}", file.path))
}

/// Decodes every row, as a restore would.
pub async fn check_rows(contents: File, file: &DataFile, tables: &[Table]) -> Result<()> {
    // A reader holds a page of each column.
    static READERS: Semaphore = Semaphore::const_new(4);
    let permit = READERS.acquire().await?;
    let mut reader = FileReader::open(contents, file, tables)?;
    let read_all = move || {
        let _permit = permit;
        while reader.next_rows()?.is_some() {}
        Ok(())
    };
    tokio::task::spawn_blocking(read_all).await?
}
