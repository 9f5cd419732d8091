//! Writes a segment's Parquet files, in bounded memory, to temporary files that have no name.

use std::collections::HashMap;
use std::fs::File;

use anyhow::Result;
use drumlin_proto::{DataFile, Table};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use super::batch::{self, FamilyRows};
use super::names::Month;
use super::reader::{block_sums, checksum, rows_a_batch};
use crate::rows::{Digest, Row};

/// Past this, the fullest file's rows become a row group.
const MOST_BUFFERED_BYTES: usize = 12 << 20;
const PAGE_BYTES: usize = 256 << 10;
/// Small, so that a column of distinct values gives up on its dictionary early.
const DICTIONARY_BYTES: usize = 32 << 10;

/// A finished file. Its `path` is its folder until it is staged.
pub struct Written {
    pub file: DataFile,
    pub contents: File,
}

struct OpenFile {
    file: DataFile,
    digest: Digest,
    buffered: FamilyRows,
    writer: Option<ArrowWriter<File>>,
}

pub struct FileSet {
    tables: Vec<Table>,
    files: Vec<OpenFile>,
    by_month: HashMap<(usize, Month), u32>,
    buffered_bytes: usize,
}

impl FileSet {
    pub fn new(tables: Vec<Table>) -> Self {
        Self { tables, files: Vec::new(), by_month: HashMap::new(), buffered_bytes: 0 }
    }

    pub fn count(&self) -> usize {
        self.files.len()
    }

    pub fn add_file(&mut self, table: usize, folder: String) -> u32 {
        let file = DataFile { path: folder, table: table as u32, ..DataFile::default() };
        self.files.push(OpenFile {
            file,
            digest: Digest::default(),
            buffered: FamilyRows::default(),
            writer: None,
        });
        self.files.len() as u32 - 1
    }

    pub fn file_for(&mut self, table: usize, month: Month) -> u32 {
        if let Some(file) = self.by_month.get(&(table, month)) {
            return *file;
        }
        let file = self.add_file(table, month.folder(&self.tables[table]));
        self.by_month.insert((table, month), file);
        file
    }

    /// Returns the row's number in its file. Families must come in rising order.
    pub fn append(&mut self, file: u32, row: Row<'_>, hash: u128, family: i64) -> Result<u64> {
        let open = &mut self.files[file as usize];
        let number = open.digest.rows;
        open.digest.add(hash);
        open.file.row_bytes += row.0.len() as u64;
        open.buffered.push(row, family);
        self.buffered_bytes += row.0.len();
        if self.buffered_bytes > MOST_BUFFERED_BYTES
            && let Some(fullest) = self.files.iter_mut().max_by_key(|open| open.buffered.rows.bytes())
        {
            self.buffered_bytes -= fullest.buffered.rows.bytes();
            fullest.write_row_group(&self.tables)?;
        }
        Ok(number)
    }

    pub fn finish(self) -> Result<Vec<Written>> {
        self.files.into_iter().map(|open| open.finish(&self.tables)).collect()
    }
}

impl OpenFile {
    fn write_row_group(&mut self, tables: &[Table]) -> Result<&mut ArrowWriter<File>> {
        let table = &tables[self.file.table as usize];
        let schema = batch::schema(table);
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => ArrowWriter::try_new_with_options(tempfile::tempfile()?, schema.clone(), options()?)?,
        };
        let writer = self.writer.insert(writer);
        let FamilyRows { rows, families } = std::mem::take(&mut self.buffered);
        let mut unwritten = rows.iter();
        for families in families.chunks(rows_a_batch(rows.len() as u64, rows.bytes() as u64)) {
            writer.write(&batch::encode(
                table,
                &schema,
                unwritten.by_ref().take(families.len()),
                families,
            )?)?;
        }
        writer.flush()?;
        Ok(writer)
    }

    fn finish(mut self, tables: &[Table]) -> Result<Written> {
        let writer = self.write_row_group(tables)?;
        writer.finish()?;
        let contents = writer.inner().try_clone()?;
        let ((checksum, bytes), block_sums) = (checksum(&contents)?, block_sums(&contents)?);
        let (rows, digest) = (self.digest.rows, self.digest.hex());
        let file = DataFile { rows, digest, checksum, bytes, block_sums, ..self.file };
        Ok(Written { file, contents })
    }
}

fn options() -> Result<ArrowWriterOptions> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .build();
    Ok(ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true))
}
