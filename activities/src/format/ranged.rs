//! Reads part of a Parquet file, and asks the store for no other.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BooleanArray, RecordBatch};
use bytes::Bytes;
use drumlin_proto::DataFile;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicateFn, RowFilter, RowSelection};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use parquet::file::page_index::column_index::ColumnIndexMetaData;

use super::Place;
use super::archive::checksum_of;
use super::reader::{BLOCK_BYTES, block_sum, rows_a_batch};
use crate::store::Store;

/// The first request takes at least this much of a file's end: its footer, its page index, and all of a small file.
const TAIL_BYTES: u64 = 96 << 10;
const REQUESTS_AT_ONCE: usize = 16;

pub enum Part {
    Columns(Vec<usize>),
    /// The rows whose value in a sorted INT64 column lies in one of the sorted ranges.
    Rows(usize, Vec<RangeInclusive<i64>>),
}

pub struct RemoteFile<'a> {
    store: &'a Store,
    place: Place,
    file: &'a DataFile,
    tail: Bytes,
}

impl<'a> RemoteFile<'a> {
    /// Opens it in the first place that has it.
    pub async fn open(store: &'a Store, places: Vec<Place>, file: &'a DataFile) -> Result<Self> {
        for place in places {
            let remote = Self { store, place, file, tail: Bytes::new() };
            let start = file.bytes.saturating_sub(TAIL_BYTES) / BLOCK_BYTES * BLOCK_BYTES;
            if let Some(tail) = remote.read_checked(start..file.bytes).await? {
                return Ok(Self { tail, ..remote });
            }
        }
        Err(store.damaged(&file.path, "is missing").into())
    }

    /// Reads the blocks around the range too, since each has a checksum.
    async fn read_checked(&self, range: Range<u64>) -> Result<Option<Bytes>> {
        let (Place { key, offset }, file) = (&self.place, self.file);
        let (first, offset) = (range.start / BLOCK_BYTES, offset.unwrap_or(0));
        let (start, end) = (first * BLOCK_BYTES, range.end.next_multiple_of(BLOCK_BYTES).min(file.bytes));
        let changed = || self.store.damaged(key, "has changed since it was written");
        if range.is_empty() || range.end > end {
            return Err(changed().into());
        }
        let Some(bytes) = self.store.read_range(key, offset + start..offset + end).await? else {
            return Ok(None);
        };
        let expected = file.block_sums.as_chunks().0.iter().skip(first as usize);
        let is_intact = match end - start == file.bytes {
            true => checksum_of(&bytes) == file.checksum,
            false => {
                bytes.chunks(BLOCK_BYTES as usize).zip(expected).all(|(block, sum)| block_sum(block) == *sum)
            }
        };
        let wanted = (range.start - start) as usize..(range.end - start) as usize;
        if is_intact { Ok(Some(bytes.slice(wanted))) } else { Err(changed().into()) }
    }

    pub async fn read(&self, part: Part, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let undecodable = |_: ParquetError| self.store.damaged(&self.place.key, "cannot be decoded");
        let metadata = Arc::new(self.metadata().await?);
        let schema = metadata.file_metadata().schema_descr();
        let builder = ParquetPushDecoderBuilder::try_new_decoder(metadata.clone())
            .map_err(undecodable)?
            .with_batch_size(rows_a_batch(self.file.rows, self.file.row_bytes));
        let builder = match part {
            Part::Columns(columns) => builder.with_projection(ProjectionMask::leaves(schema, columns)),
            Part::Rows(column, ranges) => {
                let pages = pages_with(&metadata, column, &ranges);
                let is_wanted = move |batch: RecordBatch| {
                    let values = batch.column(0).as_primitive::<Int64Type>();
                    Ok(BooleanArray::from_unary(values, |value| meets(&ranges, value, value)))
                };
                let predicate = ArrowPredicateFn::new(ProjectionMask::leaves(schema, [column]), is_wanted);
                builder.with_row_selection(pages).with_row_filter(RowFilter::new(vec![Box::new(predicate)]))
            }
        };
        let mut decoder = builder.build().map_err(undecodable)?;
        loop {
            match decoder.try_decode().map_err(undecodable)? {
                DecodeResult::NeedsData(ranges) => {
                    decoder.push_ranges(ranges.clone(), self.fetch(ranges).await?).map_err(undecodable)?;
                }
                DecodeResult::Data(batch) => visit(batch)?,
                DecodeResult::Finished => return Ok(()),
            }
        }
    }

    async fn metadata(&self) -> Result<ParquetMetaData> {
        let undecodable = || self.store.damaged(&self.place.key, "has no intact footer");
        let mut decoder = ParquetMetaDataPushDecoder::try_new(self.file.bytes)?
            .with_page_index_policy(PageIndexPolicy::Optional);
        loop {
            match decoder.try_decode().map_err(|_| undecodable())? {
                DecodeResult::NeedsData(ranges) => {
                    decoder.push_ranges(ranges.clone(), self.fetch(ranges).await?)?
                }
                DecodeResult::Data(metadata) => return Ok(metadata),
                DecodeResult::Finished => return Err(undecodable().into()),
            }
        }
    }

    async fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let fetch = |range: Range<u64>| async move {
            let tail_start = self.file.bytes - self.tail.len() as u64;
            if range.start >= tail_start && range.end <= self.file.bytes {
                return Ok(self
                    .tail
                    .slice((range.start - tail_start) as usize..(range.end - tail_start) as usize));
            }
            let bytes = self.read_checked(range).await?;
            Ok(bytes.ok_or_else(|| self.store.damaged(&self.place.key, "is missing"))?)
        };
        stream::iter(ranges).map(fetch).buffered(REQUESTS_AT_ONCE).try_collect().await
    }
}

fn meets(ranges: &[RangeInclusive<i64>], least: i64, most: i64) -> bool {
    ranges
        .get(ranges.partition_point(|range| *range.end() < least))
        .is_some_and(|range| *range.start() <= most)
}

/// The rows of the column's pages that may hold a value in the ranges.
fn pages_with(metadata: &ParquetMetaData, column: usize, ranges: &[RangeInclusive<i64>]) -> RowSelection {
    let (mut chosen, mut start) = (Vec::new(), 0);
    for (number, group) in metadata.row_groups().iter().enumerate() {
        let (index, end) = (metadata.page_index_for_row_group(number), start + group.num_rows() as usize);
        match (index.column_index(column), index.offset_index(column)) {
            (Some(ColumnIndexMetaData::INT64(values)), Some(pages)) => {
                let first_row = |page: usize| {
                    pages.page_locations().get(page).map_or(end, |page| start + page.first_row_index as usize)
                };
                let bounds = values.min_values().iter().zip(values.max_values()).enumerate();
                let pages = bounds.filter(|(_, (least, most))| meets(ranges, **least, **most));
                chosen.extend(pages.map(|(page, _)| first_row(page)..first_row(page + 1)));
            }
            _ => chosen.push(start..end),
        }
        start = end;
    }
    RowSelection::from_consecutive_ranges(chosen.into_iter(), start)
}
