//! Rows to Arrow batches, and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::builder::{BinaryBuilder, Decimal128Builder, Int64Builder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Int64Array, RecordBatch, StringArray,
};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use drumlin_proto::{Column, Table};

use crate::rows::{Row, Rows};
use crate::value::{Typed, arrow_type, from_typed, spell, to_typed, unspell};

/// Numbers the families of a segment. Rows of one family share a number across all tables.
pub const FAMILY_COLUMN: &str = "drumlin_family";
/// A JSON object of the values that their own columns cannot hold. NULL in most rows.
pub const EXACT_COLUMN: &str = "drumlin_exact";

/// Rows of one table, each with its family's number.
#[derive(Default)]
pub struct FamilyRows {
    pub rows: Rows,
    pub families: Vec<i64>,
}

impl FamilyRows {
    pub fn push(&mut self, row: Row<'_>, family: i64) {
        self.rows.push(row);
        self.families.push(family);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Row<'_>, i64)> {
        self.rows.iter().zip(self.families.iter().copied())
    }
}

pub fn schema(table: &Table) -> SchemaRef {
    let columns = table.columns.iter().map(|column| Field::new(&column.name, arrow_type(column), true));
    let ours =
        [Field::new(FAMILY_COLUMN, DataType::Int64, false), Field::new(EXACT_COLUMN, DataType::Utf8, true)];
    Arc::new(Schema::new(columns.chain(ours).collect::<Vec<_>>()))
}

enum Builder {
    Integer(Int64Builder),
    Decimal(Decimal128Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
}

impl Builder {
    fn new(data_type: &DataType, rows: usize) -> Self {
        match data_type {
            DataType::Utf8 => Self::Text(StringBuilder::with_capacity(rows, 0)),
            DataType::Binary => Self::Bytes(BinaryBuilder::with_capacity(rows, 0)),
            DataType::Decimal128(..) => Self::Decimal(Decimal128Builder::with_capacity(rows)),
            _ => Self::Integer(Int64Builder::with_capacity(rows)),
        }
    }

    #[inline]
    fn append(&mut self, value: Typed<'_>) {
        match (self, value) {
            (Self::Integer(builder), Typed::Integer(value)) => builder.append_value(value),
            (Self::Decimal(builder), Typed::Decimal(value)) => builder.append_value(value),
            (Self::Text(builder), Typed::Text(value)) => builder.append_value(value),
            (Self::Bytes(builder), Typed::Bytes(value)) => builder.append_value(value),
            (Self::Integer(builder), _) => builder.append_null(),
            (Self::Decimal(builder), _) => builder.append_null(),
            (Self::Text(builder), _) => builder.append_null(),
            (Self::Bytes(builder), _) => builder.append_null(),
        }
    }

    fn finish(self, data_type: &DataType) -> ArrayRef {
        let integers = match self {
            Self::Text(mut builder) => return Arc::new(builder.finish()),
            Self::Bytes(mut builder) => return Arc::new(builder.finish()),
            Self::Decimal(mut builder) => {
                return Arc::new(builder.finish().with_data_type(data_type.clone()));
            }
            Self::Integer(mut builder) => builder.finish(),
        };
        match data_type {
            DataType::Boolean => Arc::new(BooleanArray::from_unary(&integers, |value| value != 0)),
            DataType::Int32 => Arc::new(integers.unary::<_, Int32Type>(|value| value as i32)),
            DataType::Date32 => Arc::new(integers.unary::<_, Date32Type>(|days| days as i32)),
            DataType::Float32 => {
                Arc::new(integers.unary::<_, Float32Type>(|bits| f32::from_bits(bits as u32)))
            }
            DataType::Float64 => {
                Arc::new(integers.unary::<_, Float64Type>(|bits| f64::from_bits(bits as u64)))
            }
            DataType::Timestamp(_, zone) => Arc::new(
                integers.reinterpret_cast::<TimestampMicrosecondType>().with_timezone_opt(zone.clone()),
            ),
            _ => Arc::new(integers),
        }
    }
}

pub fn encode<'a>(
    table: &Table,
    schema: &SchemaRef,
    rows: impl Iterator<Item = Row<'a>>,
    families: &[i64],
) -> Result<RecordBatch> {
    let types = || schema.fields().iter().take(table.columns.len()).map(|field| field.data_type());
    let mut builders: Vec<_> = types().map(|data_type| Builder::new(data_type, families.len())).collect();
    let mut exact = StringBuilder::new();
    for row in rows {
        let mut misfits = BTreeMap::new();
        for ((cell, column), builder) in row.cells().zip(&table.columns).zip(&mut builders) {
            builder.append(cell.map_or(Typed::Null, |cell| {
                to_typed(column, cell).unwrap_or_else(|nearest| {
                    misfits.insert(&column.name, spell(column, cell));
                    nearest
                })
            }));
        }
        exact.append_option((!misfits.is_empty()).then(|| serde_json::to_string(&misfits)).transpose()?);
    }
    let mut arrays: Vec<_> =
        builders.into_iter().zip(types()).map(|(builder, data_type)| builder.finish(data_type)).collect();
    arrays.extend([Arc::new(Int64Array::from(families.to_vec())) as ArrayRef, Arc::new(exact.finish())]);
    Ok(RecordBatch::try_new(schema.clone(), arrays)?)
}

enum Values<'a> {
    Integer(Int64Array),
    Decimal(&'a Decimal128Array),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
}

impl<'a> Values<'a> {
    fn of(array: &'a ArrayRef) -> Option<Self> {
        Some(Self::Integer(match array.data_type() {
            DataType::Utf8 => return Some(Self::Text(array.as_string())),
            DataType::Binary => return Some(Self::Bytes(array.as_binary())),
            DataType::Decimal128(..) => return Some(Self::Decimal(array.as_primitive::<Decimal128Type>())),
            DataType::Boolean => Int64Array::from_unary(array.as_boolean(), i64::from),
            DataType::Int32 => array.as_primitive::<Int32Type>().unary(i64::from),
            DataType::Date32 => array.as_primitive::<Date32Type>().unary(i64::from),
            DataType::Float32 => array.as_primitive::<Float32Type>().unary(|value| value.to_bits().into()),
            DataType::Float64 => array.as_primitive::<Float64Type>().unary(|value| value.to_bits() as i64),
            DataType::Timestamp(..) => {
                array.as_primitive_opt::<TimestampMicrosecondType>()?.reinterpret_cast()
            }
            _ => array.as_primitive_opt::<Int64Type>()?.clone(),
        }))
    }

    #[inline]
    fn get(&self, row: usize) -> Option<Typed<'a>> {
        match self {
            Self::Integer(array) => array.is_valid(row).then(|| Typed::Integer(array.value(row))),
            Self::Decimal(array) => array.is_valid(row).then(|| Typed::Decimal(array.value(row))),
            Self::Text(array) => array.is_valid(row).then(|| Typed::Text(array.value(row).into())),
            Self::Bytes(array) => array.is_valid(row).then(|| Typed::Bytes(array.value(row))),
        }
    }
}

/// The rows as the source sent them, which is how a restore sends them back.
pub fn decode(table: &Table, batch: &RecordBatch) -> Result<FamilyRows> {
    let values: Option<Vec<_>> = batch.columns().iter().map(Values::of).collect();
    let values = values.context("a column has an unknown type")?;
    let Some((values, [Values::Integer(families), Values::Text(exact)])) =
        values.split_at_checked(table.columns.len())
    else {
        anyhow::bail!("the columns are not the manifest's");
    };
    let mut rows = Rows::default();
    for (row, exact) in exact.iter().enumerate() {
        let misfits: BTreeMap<String, String> =
            exact.map(serde_json::from_str).transpose()?.unwrap_or_default();
        for (column, values) in table.columns.iter().zip(values) {
            decode_cell(column, misfits.get(&column.name), values.get(row), &mut rows)
                .with_context(|| format!("column `{}` has a value that its type cannot hold", column.name))?;
        }
        rows.end_row();
    }
    Ok(FamilyRows { rows, families: families.values().to_vec() })
}

#[inline]
fn decode_cell(
    column: &Column,
    misfit: Option<&String>,
    value: Option<Typed<'_>>,
    rows: &mut Rows,
) -> Option<()> {
    match (misfit, value) {
        (Some(spelled), _) => rows.push_cell(Some(&unspell(column, spelled)?)),
        (None, Some(value)) => rows.push_cell_with(|out| from_typed(column, value, out))?,
        (None, None) => rows.push_cell(None),
    }
    Some(())
}
