//! One file of an index. Its name says what it holds, so that a listing picks the files to read.

use std::fs::File;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use drumlin_proto::DataFile;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::format::{Archive, Month, Part, RemoteFile, checksum, sequence_of};

const COLUMNS: [&str; 5] = ["term", "count", "segment", "family", "month"];
const PAGE_ROWS: usize = 8192;
/// An entry's terms all lie in one block of this many, so a search knows where to start.
const BLOCK: i64 = 256;

/// `count` consecutive terms, of as many consecutive families.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry([i64; 5]);

impl Entry {
    /// Notes a root in `entries`, whose last one it may only lengthen.
    pub fn add(entries: &mut Vec<Self>, term: i64, segment: i64, family: i64, month: Month) {
        let month = i64::from(month.year) * 100 + i64::from(month.month);
        match entries.last_mut() {
            Some(Self([first, count, same @ ..]))
                if term % BLOCK != 0
                    && first.checked_add(*count) == Some(term)
                    && *same == [segment, family - *count, month] =>
            {
                *count += 1;
            }
            _ => entries.push(Self([term, 1, segment, family, month])),
        }
    }

    fn all_in(batch: &RecordBatch) -> Vec<Self> {
        let columns: [_; 5] = std::array::from_fn(|at| batch.column(at).as_primitive::<Int64Type>().values());
        (0..batch.num_rows()).map(|row| Self(columns.map(|values| values[row]))).collect()
    }
}

/// A segment's id as one number.
pub(super) fn number_of(segment: &str) -> Option<i64> {
    Some((sequence_of(segment)? as i64) << 32 | i64::from_str_radix(segment.split_once('-')?.1, 16).ok()?)
}

#[derive(Clone)]
pub(super) struct IndexFile {
    /// It has the segments whose numbers are above `after`, up to and including `through`.
    pub after: u64,
    pub through: u64,
    least: i64,
    most: i64,
    pub file: DataFile,
}

impl IndexFile {
    pub fn parse(path: String, bytes: u64) -> Option<Self> {
        let name = path.rsplit('/').next()?.strip_suffix(".parquet")?;
        let (after, through, rows, least, most, checksum) = name.split('_').collect_tuple()?;
        let (rows, checksum) = (rows.parse().ok()?, checksum.to_owned());
        Some(Self {
            after: after.parse().ok()?,
            through: through.parse().ok()?,
            least: least.parse().ok()?,
            most: most.parse().ok()?,
            file: DataFile { path, rows, bytes, checksum, ..DataFile::default() },
        })
    }

    /// Writes entries that come in order.
    pub fn write(
        folder: &str,
        (after, through): (u64, u64),
        entries: impl Iterator<Item = Result<Entry>>,
    ) -> Result<(Self, File)> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
            .set_dictionary_enabled(false)
            .set_encoding(Encoding::DELTA_BINARY_PACKED)
            .set_data_page_row_count_limit(PAGE_ROWS)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_statistics_enabled(COLUMNS[0].into(), EnabledStatistics::Page);
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let mut writer =
            ArrowWriter::try_new_with_options(tempfile::tempfile()?, batch(&[])?.schema(), options)?;
        let (mut rows, mut least, mut most) = (0, i64::MAX, i64::MIN);
        for entries in &entries.chunks(PAGE_ROWS) {
            let entries: Vec<_> = entries.try_collect()?;
            for Entry([first, count, ..]) in &entries {
                (rows, least, most) = (rows + 1, least.min(*first), most.max(first + (count - 1)));
            }
            writer.write(&batch(&entries)?)?;
        }
        let contents = writer.into_inner()?;
        let (checksum, bytes) = checksum(&contents)?;
        let path = format!("{folder}{after:010}_{through:010}_{rows}_{least}_{most}_{checksum}.parquet");
        let file = DataFile { path, rows, bytes, checksum, ..DataFile::default() };
        Ok((Self { after, through, least, most, file }, contents))
    }

    /// The segment, month and family of each root that has the term.
    pub async fn search(&self, archive: &Archive, term: i64) -> Result<Vec<(String, Month, i64)>> {
        let mut found = Vec::new();
        let keep = |batch| {
            for Entry([first, count, segment, family, month]) in Entry::all_in(&batch) {
                let segment = format!("{:010}-{:08x}", segment >> 32, segment as u32);
                let month = Month { year: (month / 100) as i16, month: (month % 100) as i8 };
                found.extend((term - first < count).then_some((segment, month, family + (term - first))));
            }
            Ok(())
        };
        if (self.least..=self.most).contains(&term) {
            let places = vec![self.file.path.clone().into()];
            let remote = RemoteFile::open(&archive.store, places, &self.file).await?;
            let block_to_term = term - term.rem_euclid(BLOCK)..=term;
            remote.read(Part::Rows(0, vec![block_to_term]), keep).await?;
        }
        Ok(found)
    }
}

fn batch(entries: &[Entry]) -> Result<RecordBatch> {
    let values = |at: usize| Arc::new(Int64Array::from_iter_values(entries.iter().map(|entry| entry.0[at])));
    let columns = COLUMNS.iter().enumerate().map(|(at, name)| (name, values(at) as ArrayRef, false));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

pub(super) fn entries(contents: File) -> Result<impl Iterator<Item = Result<Entry>>> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(contents)?.build()?;
    Ok(batches.map(|batch| Ok(Entry::all_in(&batch?))).flatten_ok())
}

/// As few files as reach furthest from the first segment without a gap. Attempts that ran at once leave others.
pub(super) fn cover(files: &[IndexFile]) -> Vec<IndexFile> {
    let mut cover = Vec::<IndexFile>::new();
    loop {
        let reach = cover.last().map_or(0, |file| file.through);
        let further = files.iter().filter(|file| file.after <= reach && file.through > reach);
        match further.max_by_key(|file| (file.through, &file.file.path)) {
            Some(file) => cover.push(file.clone()),
            None => return cover,
        }
    }
}
