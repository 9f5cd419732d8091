//! Keys from a warehouse's export: a CSV or Parquet file, or a folder of them.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int32Type, Int64Type};
use arrow_schema::DataType;
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::{AttributeValue, ScalarAttributeType};
use drumlin_proto::FaultKind;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_64;

use super::item::{Item, from_base64};
use super::table::{Table, scalar};
use crate::value::canonical;

const FILES_SAMPLED: u32 = 100;
const KEYS_SAMPLED: usize = 2_000;
const MOST_DIGITS: usize = 38;
/// Of a partition key, and of a sort key.
const MOST_KEY_BYTES: [usize; 2] = [2048, 1024];

pub struct KeyFiles<'a> {
    table: &'a Table,
    /// With their sizes.
    files: Vec<(PathBuf, u64)>,
    pub stamp: String,
}

fn wrong(path: &Path, how: impl std::fmt::Display) -> anyhow::Error {
    FaultKind::Input.because(format!("`keys_from`: {}: {how}", path.display())).into()
}

fn is_parquet(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("parquet"))
}

impl<'a> KeyFiles<'a> {
    pub fn open(path: &Path, table: &'a Table) -> Result<Self> {
        let mut files = Vec::new();
        // Spark and Athena leave marks and checksums beside their files.
        let is_data = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with(['.', '_'])
        };
        for entry in
            WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_data)
        {
            let entry = entry.map_err(|error| FaultKind::Usage.because(format!("`keys_from`: {error}")))?;
            if entry.file_type().is_file() {
                files.push((entry.path().to_owned(), entry.metadata()?.len()));
            }
        }
        if files.is_empty() {
            return Err(wrong(path, "it has no files"));
        }
        let stamp = format!("{:016x}", xxh3_64(format!("{files:?}").as_bytes()));
        Ok(Self { table, files, stamp })
    }

    pub fn count(&self) -> u32 {
        self.files.len() as u32
    }

    /// About how many keys there are. It reads the start of the first files, so that most mistakes show before a run.
    pub fn estimate(&self) -> Result<f64> {
        (0..self.count().min(FILES_SAMPLED))
            .try_for_each(|file| self.read(file, 0, KEYS_SAMPLED).map(drop))?;
        let (number, (path, bytes)) =
            (0..).zip(&self.files).max_by_key(|(_, (_, bytes))| *bytes).expect("it has files");
        let (keys, offset) = self.read(number, 0, KEYS_SAMPLED)?;
        let in_largest = match is_parquet(path) {
            true => parquet(path)?.metadata().file_metadata().num_rows() as f64,
            false => keys.len() as f64 * *bytes as f64 / offset.max(1) as f64,
        };
        let all_bytes: u64 = self.files.iter().map(|(_, bytes)| bytes).sum();
        Ok((in_largest * all_bytes as f64 / *bytes as f64).round())
    }

    /// Fewer than `most` only at the file's end. Also returns the offset after them.
    pub fn read(&self, file: u32, offset: u64, most: usize) -> Result<(Vec<Item>, u64)> {
        let path = &self.files[file as usize].0;
        if is_parquet(path) {
            self.read_parquet(path, offset, most)
        } else {
            self.read_csv(path, offset, most)
        }
    }

    /// Warehouses change the case of names.
    fn positions(&self, path: &Path, columns: &[&str]) -> Result<Vec<usize>> {
        let position = |name: &str| {
            let alike = columns.iter().positions(|column| column.trim().eq_ignore_ascii_case(name));
            columns.iter().position(|column| *column == name).or(alike.exactly_one().ok()).ok_or_else(|| {
                wrong(path, format!("it needs one column named `{name}`, and to be .parquet, or CSV with commas and a header"))
            })
        };
        self.table.key_names().map(position).collect()
    }

    /// `values` has each part of the key, or nothing where that cannot be read.
    fn key(&self, values: impl Iterator<Item = Option<AttributeValue>>) -> Result<Item, String> {
        let parts =
            self.table.key.iter().zip(values).zip(MOST_KEY_BYTES).map(|(((name, kind), value), most)| {
                let fits = |value: &_| scalar(value).is_some_and(|bytes| (1..=most).contains(&bytes.len()));
                Ok((name.clone(), value.filter(fits).ok_or(format!("`{name}` is not {}", wanted(kind)))?))
            });
        parts.collect()
    }

    fn read_csv(&self, path: &Path, offset: u64, most: usize) -> Result<(Vec<Item>, u64)> {
        let unreadable = |error: csv::Error| wrong(path, error);
        let mut reader = csv::ReaderBuilder::new().flexible(true).from_path(path).map_err(unreadable)?;
        let header = reader.headers().map_err(unreadable)?.clone();
        let positions = self.positions(path, &header.iter().collect_vec())?;
        if offset > 0 {
            reader.seek(csv::Position::new().set_byte(offset).clone()).map_err(unreadable)?;
        }
        let (mut keys, mut record) = (Vec::new(), csv::StringRecord::new());
        while keys.len() < most && reader.read_record(&mut record).map_err(unreadable)? {
            if record.iter().all(|field| field.trim().is_empty()) {
                continue;
            }
            let values =
                self.table.key.iter().zip(&positions).map(|((_, kind), at)| typed(kind, &record[*at]));
            let key = match record.len() == header.len() {
                true => self.key(values),
                false => Err(format!("it has {} fields, and the header {}", record.len(), header.len())),
            };
            let place = |at: &csv::Position| {
                if offset == 0 { format!("line {}", at.line()) } else { format!("byte {}", at.byte()) }
            };
            keys.push(key.map_err(|how| {
                wrong(path, format!("{}: {how}", record.position().map(place).unwrap_or_default()))
            })?);
        }
        Ok((keys, reader.position().byte()))
    }

    fn read_parquet(&self, path: &Path, offset: u64, most: usize) -> Result<(Vec<Item>, u64)> {
        let builder = parquet(path)?;
        let names = builder.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
        let positions = self.positions(path, &names.iter().map(String::as_str).collect_vec())?;
        let columns = ProjectionMask::roots(builder.parquet_schema(), positions.clone());
        let batches = builder.with_projection(columns).with_offset(offset as usize).with_limit(most).build();
        let mut keys = Vec::new();
        for batch in batches.map_err(|error| wrong(path, error))? {
            let batch = batch.map_err(|error| wrong(path, error))?;
            for row in 0..batch.num_rows() {
                let value =
                    |((_, kind), at): (&(_, _), &usize)| cell(kind, batch.column_by_name(&names[*at])?, row);
                let key = self.key(self.table.key.iter().zip(&positions).map(value));
                keys.push(key.map_err(|how| {
                    wrong(path, format!("row {}: {how}", offset as usize + keys.len() + 1))
                })?);
            }
        }
        let offset = offset + keys.len() as u64;
        Ok((keys, offset))
    }
}

fn parquet(path: &Path) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    ParquetRecordBatchReaderBuilder::try_new_with_options(File::open(path)?, options)
        .map_err(|error| wrong(path, error))
}

fn wanted(kind: &ScalarAttributeType) -> &'static str {
    match kind {
        ScalarAttributeType::N => "a whole or decimal number, written out; a float may have lost digits",
        ScalarAttributeType::B => "binary, or base64, of a key's length",
        _ => "a string of a key's length",
    }
}

fn cell(kind: &ScalarAttributeType, column: &dyn Array, row: usize) -> Option<AttributeValue> {
    let text = match column.data_type() {
        _ if column.is_null(row) => return None,
        DataType::Binary if *kind == ScalarAttributeType::B => {
            return Some(AttributeValue::B(Blob::new(column.as_binary::<i32>().value(row))));
        }
        DataType::Utf8 => column.as_string::<i32>().value(row).to_owned(),
        DataType::Int32 => column.as_primitive::<Int32Type>().value(row).to_string(),
        DataType::Int64 => column.as_primitive::<Int64Type>().value(row).to_string(),
        DataType::Decimal128(..) => column.as_primitive::<Decimal128Type>().value_as_string(row),
        _ => return None,
    };
    typed(kind, &text)
}

pub fn typed(kind: &ScalarAttributeType, text: &str) -> Option<AttributeValue> {
    match kind {
        ScalarAttributeType::N => {
            let number = canonical(text);
            let is_plain = number.parse::<f64>().is_ok() && !number.contains(char::is_alphabetic);
            let digits = number.replace(['-', '.'], "").trim_matches('0').len();
            (is_plain && digits <= MOST_DIGITS).then_some(AttributeValue::N(number))
        }
        ScalarAttributeType::B => from_base64(text.trim()).map(AttributeValue::B),
        _ => Some(AttributeValue::S(text.to_owned())),
    }
}
