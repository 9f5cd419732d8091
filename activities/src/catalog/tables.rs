//! An archive's tables, each with every column that any of its files has.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::Namer;
use crate::format::{Archive, EXACT_COLUMN, FAMILY_COLUMN, Month, Stored, shard_of};
use crate::value::arrow_type;

const MANIFESTS_AT_ONCE: usize = 16;

pub struct Table {
    pub label: String,
    /// The URL or path of its folder.
    pub location: String,
    /// Those of the newest files first.
    pub columns: Vec<Column>,
    /// Newest first.
    pub layouts: Vec<Layout>,
}

pub struct Column {
    /// As the source spelled it last.
    pub source_name: String,
    /// Differs from the others in more than case.
    pub name: String,
    /// Holds the values of every type that the column has had.
    pub kind: DataType,
    /// Some file has another column whose name differs only in case.
    pub has_twin: bool,
}

/// Files with the same columns.
pub struct Layout {
    pub fields: Vec<Field>,
    /// Below the table's folder.
    pub files: Vec<String>,
}

pub struct Field {
    pub name: String,
    pub kind: DataType,
    /// Its place among the table's columns.
    pub column: usize,
}

/// Each list of names and types, with its files.
type Shapes = Vec<(Vec<(String, DataType)>, Vec<String>)>;

/// The archives are one job's, and share their table folders.
pub async fn read(archives: &[Archive]) -> Result<Vec<Table>> {
    let mut names = Vec::new();
    for archive in archives {
        names.extend(archive.live_manifests().await?.into_iter().map(|name| (name, archive)));
    }
    let newest_first = names.into_iter().sorted_by(|a, b| b.0.cmp(&a.0));
    let mut segments = stream::iter(newest_first)
        .map(|(name, archive)| async move { Stored::open(archive, &name).await })
        .buffered(MANIFESTS_AT_ONCE);
    let mut folders = BTreeMap::<String, (String, Shapes)>::new();
    while let Some(stored) = segments.try_next().await? {
        for file in &stored.manifest.files {
            let published = stored.bundle_of(file).await?.map_or(file, |(bundle, _)| bundle.file());
            let (folder, path) = published.path.split_once('/').context("a file is in its table's folder")?;
            let table = &stored.tree().tables[file.table as usize];
            let shape =
                table.columns.iter().map(|column| (column.name.clone(), arrow_type(column))).collect();
            let (_, shapes) = folders.entry(folder.to_owned()).or_insert((table.label.clone(), Vec::new()));
            match shapes.iter_mut().find(|(known, _)| *known == shape) {
                Some((_, files)) => files.push(path.to_owned()),
                None => shapes.push((shape, vec![path.to_owned()])),
            }
        }
    }
    let table = |(folder, (label, shapes))| {
        Table::new(label, format!("{}/{folder}", archives[0].store.location()), shapes)
    };
    Ok(folders.into_iter().map(table).collect())
}

impl Table {
    fn new(label: String, location: String, shapes: Shapes) -> Self {
        let twins: HashSet<_> = shapes
            .iter()
            .flat_map(|(shape, _)| shape.iter().map(|(name, _)| name.to_lowercase()).duplicates())
            .collect();
        let mut table = Self { label, location, columns: Vec::new(), layouts: Vec::new() };
        let mut namer = Namer::default();
        let mut field = |columns: &mut Vec<Column>, (name, kind): (String, DataType)| {
            let has_twin = twins.contains(&name.to_lowercase());
            // A name that only changed its case is still the same column.
            let known = columns.iter().position(|column| {
                column.source_name == name
                    || !has_twin && column.source_name.to_lowercase() == name.to_lowercase()
            });
            let column = known.unwrap_or_else(|| {
                let (source_name, name) = (name.clone(), namer.name(&name));
                columns.push(Column { source_name, name, kind: kind.clone(), has_twin });
                columns.len() - 1
            });
            columns[column].kind = common_type(&columns[column].kind, &kind);
            Field { name, kind, column }
        };
        for (shape, files) in shapes {
            let fields = shape.into_iter().map(|named| field(&mut table.columns, named)).collect();
            table.layouts.push(Layout { fields, files });
        }
        for layout in &mut table.layouts {
            let ours = [(FAMILY_COLUMN.into(), DataType::Int64), (EXACT_COLUMN.into(), DataType::Utf8)];
            layout.fields.extend(ours.map(|named| field(&mut table.columns, named)));
        }
        table
    }

    pub fn has_shards(&self) -> bool {
        self.layouts.iter().flat_map(|layout| &layout.files).any(|path| !shard_of(path).is_empty())
    }

    pub fn years(&self) -> impl Iterator<Item = i16> {
        let files = self.layouts.iter().flat_map(|layout| &layout.files);
        files.filter_map(|path| Some(Month::of(path)?.year))
    }
}

/// A type that loses no value of either. Text is the last resort.
fn common_type(a: &DataType, b: &DataType) -> DataType {
    use DataType::*;
    let digits = |kind: &DataType| match *kind {
        Int32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        Decimal128(precision, scale) => Some((precision - scale as u8, scale as u8)),
        _ => None,
    };
    match (a, b) {
        _ if a == b => a.clone(),
        (Int32 | Int64, Int32 | Int64) => Int64,
        (Int32 | Float32 | Float64, Int32 | Float32 | Float64) => Float64,
        (zoned @ Timestamp(_, Some(_)), Date32 | Timestamp(..))
        | (Date32 | Timestamp(..), zoned @ Timestamp(_, Some(_))) => zoned.clone(),
        (time @ Timestamp(..), Date32) | (Date32, time @ Timestamp(..)) => time.clone(),
        _ => match digits(a).zip(digits(b)).map(|(a, b)| (a.0.max(b.0), a.1.max(b.1))) {
            Some((whole, scale)) if whole + scale <= DECIMAL128_MAX_PRECISION => {
                Decimal128(whole + scale, scale as i8)
            }
            _ => Utf8,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retyped_column_loses_no_digit() {
        use DataType::*;
        for (a, b, common) in [
            (Int32, Int64, Int64),
            (Int64, Decimal128(20, 0), Decimal128(20, 0)),
            (Decimal128(10, 2), Decimal128(6, 4), Decimal128(12, 4)),
            (Decimal128(38, 0), Decimal128(38, 2), Utf8),
            (Int32, Float32, Float64),
            (Int64, Float64, Utf8),
        ] {
            assert_eq!((common_type(&a, &b), common_type(&b, &a)), (common.clone(), common));
        }
    }
}
