//! Cells as the nearest BSON values, and back.

use arrow_schema::DataType;
use drumlin_proto::Column;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, DateTime, Decimal128};

use crate::value::{MICROS_A_DAY, Typed, arrow_type, from_typed, to_typed};

/// A Decimal128 is a sign, an exponent with this bias, and up to 34 digits in the low bits.
const EXPONENT_BIAS: i32 = 6176;
const DIGIT_BITS: u32 = 113;
const MOST_DIGITS: u32 = 34;

pub(super) fn to_bson(column: &Column, cell: &[u8]) -> Bson {
    match (to_typed(column, cell).unwrap_or_else(|nearest| nearest), arrow_type(column)) {
        (Typed::Integer(value), DataType::Boolean) => Bson::Boolean(value != 0),
        (Typed::Integer(value), DataType::Int32) => Bson::Int32(value as i32),
        (Typed::Integer(bits), DataType::Float32) => Bson::Double(f32::from_bits(bits as u32).into()),
        (Typed::Integer(bits), DataType::Float64) => Bson::Double(f64::from_bits(bits as u64)),
        (Typed::Integer(days), DataType::Date32) => {
            DateTime::from_millis(days * (MICROS_A_DAY / 1000)).into()
        }
        (Typed::Integer(micros), DataType::Timestamp(..)) => {
            DateTime::from_millis(micros.div_euclid(1000)).into()
        }
        (Typed::Integer(value), _) => Bson::Int64(value),
        (Typed::Decimal(value), _) if value.unsigned_abs() < 10u128.pow(MOST_DIGITS) => {
            let exponent = (EXPONENT_BIAS - column.scale as i32) as u128;
            let bits = u128::from(value < 0) << 127 | exponent << DIGIT_BITS | value.unsigned_abs();
            Decimal128::from_bytes(bits.to_le_bytes()).into()
        }
        // DocumentDB keeps no NUL in a string.
        (Typed::Text(text), _) if !text.contains('\0') => Bson::String(text.into()),
        (Typed::Bytes(bytes), _) => Binary { subtype: BinarySubtype::Generic, bytes: bytes.to_vec() }.into(),
        _ => Bson::Null,
    }
}

/// The cell that a value stands for. `None` if no cell of this column gives it.
pub(super) fn from_bson(column: &Column, value: &Bson) -> Option<Vec<u8>> {
    let typed = match (value, arrow_type(column)) {
        (Bson::Boolean(value), _) => Typed::Integer((*value).into()),
        (Bson::Double(value), DataType::Float32) => Typed::Integer((*value as f32).to_bits().into()),
        (Bson::Double(value), _) => Typed::Integer(value.to_bits() as i64),
        (Bson::DateTime(time), DataType::Date32) => {
            Typed::Integer(time.timestamp_millis() / (MICROS_A_DAY / 1000))
        }
        (Bson::DateTime(time), _) => Typed::Integer(time.timestamp_millis().checked_mul(1000)?),
        (Bson::Decimal128(value), _) => {
            let bits = u128::from_le_bytes(value.bytes());
            let (digits, exponent) =
                ((bits % (1 << DIGIT_BITS)) as i128, (bits << 1 >> 1 >> DIGIT_BITS) as i32);
            let zeros = u32::try_from(exponent - EXPONENT_BIAS + column.scale as i32).ok()?;
            Typed::Decimal(
                digits.checked_mul(10i128.checked_pow(zeros)?)? * if bits >> 127 == 1 { -1 } else { 1 },
            )
        }
        (Bson::String(text), _) => Typed::Text(text.into()),
        (Bson::Binary(binary), _) => Typed::Bytes(&binary.bytes),
        (value, _) => Typed::Integer(whole(value)?),
    };
    let mut cell = Vec::new();
    from_typed(column, typed, &mut cell).map(|()| cell)
}

pub(super) fn whole(value: &Bson) -> Option<i64> {
    value.as_i64().or(value.as_i32().map(i64::from))
}

/// As `==`, except that NaN is NaN.
pub(super) fn is_same(a: &Bson, b: &Bson) -> bool {
    a == b || [a, b].iter().all(|value| value.as_f64().is_some_and(f64::is_nan))
}
