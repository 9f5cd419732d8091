//! Cells as text that reads back exactly: for cursors, and for values that Parquet cannot hold.

use drumlin_proto::{Column, Encoding};
use uuid::Uuid;

use super::{DAYS_1970_TO_2000, Dynamic, HEX, MICROS_A_DAY, civil, in_hex, infinity, integer, unix_micros};

const MICROS_1970_TO_2000: i64 = DAYS_1970_TO_2000 * MICROS_A_DAY;

pub fn spell(column: &Column, cell: &[u8]) -> String {
    let readable = readable(column, cell).filter(|text| unspell(column, text).as_deref() == Some(cell));
    readable.unwrap_or_else(|| in_hex(cell))
}

fn readable(column: &Column, cell: &[u8]) -> Option<String> {
    use Encoding::*;
    let since_2000 = |micros: i64| civil(micros.checked_add(MICROS_1970_TO_2000)?);
    Some(match column.encoding() {
        Bytes | Bool | Float32 | Float64 => return None,
        Text | IntegerText | DecimalText | DateText | DatetimeText => str::from_utf8(cell).ok()?.to_owned(),
        Int16 | Int32 | Int64 => integer(cell).to_string(),
        Uuid => self::Uuid::from_slice(cell).ok()?.to_string(),
        Days | Micros if infinity(cell).is_some() => infinity(cell)?.to_owned(),
        Days => since_2000(integer(cell).checked_mul(MICROS_A_DAY)?)?.date().to_string(),
        Micros => since_2000(integer(cell))?.to_string(),
        SqliteInteger | SqliteReal | SqliteNumeric | SqliteText | SqliteBlob => match Dynamic::read(cell) {
            Dynamic::Integer(value) => value.to_string(),
            Dynamic::Real(value) => format!("{value:?}"),
            Dynamic::Text(text) => format!("'{}'", str::from_utf8(text).ok()?),
            Dynamic::Blob(_) => return None,
        },
    })
}

pub fn unspell(column: &Column, text: &str) -> Option<Vec<u8>> {
    use Encoding::*;
    if let Some(digits) = text.strip_prefix(HEX) {
        return hex::decode(digits).ok();
    }
    let since_2000 = |unit: i64, largest: i64| match text {
        "infinity" => Some(largest),
        "-infinity" => Some(-largest - 1),
        _ => Some((unix_micros(text.parse().ok()?) - MICROS_1970_TO_2000) / unit),
    };
    Some(match column.encoding() {
        Bytes | Bool | Float32 | Float64 => return None,
        Text | IntegerText | DecimalText | DateText | DatetimeText => text.into(),
        Int16 => text.parse::<i16>().ok()?.to_be_bytes().into(),
        Int32 => text.parse::<i32>().ok()?.to_be_bytes().into(),
        Int64 => text.parse::<i64>().ok()?.to_be_bytes().into(),
        Uuid => self::Uuid::parse_str(text).ok()?.into_bytes().into(),
        Days => (since_2000(MICROS_A_DAY, i32::MAX.into())? as i32).to_be_bytes().into(),
        Micros => since_2000(1, i64::MAX)?.to_be_bytes().into(),
        SqliteInteger | SqliteReal | SqliteNumeric | SqliteText | SqliteBlob => {
            let quoted = text.strip_circumfix('\'', '\'');
            quoted.map(|quoted| Dynamic::Text(quoted.as_bytes())).or_else(|| Dynamic::number(text))?.to_cell()
        }
    })
}
