//! Joins Parquet files into one without decoding them. Each stays whole inside it, and keeps its checksum.

use std::fs::File;
use std::io::{self, Seek};

use anyhow::{Context, Result};
use drumlin_proto::DataFile;
use itertools::Itertools;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter,
    RowGroupMetaData,
};

use super::reader::checksum;
use super::writer::Written;

pub struct Joiner {
    contents: File,
    first: Option<FileMetaData>,
    row_groups: Vec<RowGroupMetaData>,
}

impl Joiner {
    pub fn new() -> Result<Self> {
        Ok(Self { contents: tempfile::tempfile()?, first: None, row_groups: Vec::new() })
    }

    /// Returns where the file begins. All must have the same columns.
    pub fn append(&mut self, mut file: File) -> Result<u64> {
        let (offset, metadata) =
            (self.contents.stream_position()?, ParquetMetaDataReader::new().parse_and_finish(&file)?);
        file.rewind()?;
        io::copy(&mut file, &mut self.contents)?;
        self.first.get_or_insert(metadata.file_metadata().clone());
        for group in metadata.row_groups() {
            let columns = group.columns().iter().map(|column| moved(column, offset as i64)).try_collect()?;
            let moved = group.clone().into_builder().set_column_metadata(columns);
            let moved = moved.set_file_offset(group.file_offset().unwrap_or_default() + offset as i64);
            self.row_groups.push(moved.set_ordinal(self.row_groups.len() as i32).build()?);
        }
        Ok(offset)
    }

    pub fn finish(self, path: String) -> Result<Written> {
        let first = self.first.context("a bundle has a member")?;
        let rows = self.row_groups.iter().map(RowGroupMetaData::num_rows).sum();
        let whole = FileMetaData::new(
            first.version(),
            rows,
            first.created_by().map(str::to_owned),
            None,
            first.schema_descr_ptr(),
            first.column_orders().cloned(),
        );
        ParquetMetaDataWriter::new(&self.contents, &ParquetMetaData::new(whole, self.row_groups)).finish()?;
        let (checksum, bytes) = checksum(&self.contents)?;
        let file = DataFile { path, rows: rows as u64, bytes, checksum, ..DataFile::default() };
        Ok(Written { file, contents: self.contents })
    }
}

/// A page index has offsets of its own, which only the member's footer can vouch for.
fn moved(column: &ColumnChunkMetaData, by: i64) -> Result<ColumnChunkMetaData> {
    let moved = column
        .clone()
        .into_builder()
        .set_data_page_offset(column.data_page_offset() + by)
        .set_dictionary_page_offset(column.dictionary_page_offset().map(|offset| offset + by))
        .set_column_index_offset(None)
        .set_column_index_length(None)
        .set_offset_index_offset(None)
        .set_offset_index_length(None);
    Ok(moved.build()?)
}
