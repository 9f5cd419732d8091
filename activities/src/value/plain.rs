//! Cells as people and programs read and type them.

use drumlin_proto::{Column, Encoding};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::Value;
use uuid::Uuid;

use super::{Dynamic, HEX, Typed, civil, float, in_hex, integer, spell, to_typed, unspell};

fn is_dynamic(column: &Column) -> bool {
    use Encoding::*;
    matches!(column.encoding(), SqliteInteger | SqliteReal | SqliteNumeric | SqliteText | SqliteBlob)
}

/// The cell's value, if its column holds whole numbers.
pub fn whole(column: &Column, cell: &[u8]) -> Option<i64> {
    use Encoding::*;
    match column.encoding() {
        Int16 | Int32 | Int64 => Some(integer(cell)),
        IntegerText => str::from_utf8(cell).ok()?.parse().ok(),
        _ => match Dynamic::read(cell) {
            Dynamic::Integer(value) if is_dynamic(column) => Some(value),
            _ => None,
        },
    }
}

/// Times are in ISO 8601, and bytes in hex.
pub fn plain(column: &Column, cell: &[u8]) -> String {
    use Encoding::*;
    let text = |bytes| str::from_utf8(bytes).map_or_else(|_| in_hex(bytes), str::to_owned);
    match (column.encoding(), to_typed(column, cell)) {
        _ if is_dynamic(column) => match Dynamic::read(cell) {
            Dynamic::Integer(value) => value.to_string(),
            Dynamic::Real(value) => value.to_string(),
            Dynamic::Text(bytes) => text(bytes),
            Dynamic::Blob(bytes) => in_hex(bytes),
        },
        (Text, _) => text(cell),
        (Bool, _) => (integer(cell) != 0).to_string(),
        (Float32, _) => (float(cell) as f32).to_string(),
        (Float64, _) => float(cell).to_string(),
        (Micros | DatetimeText, Ok(Typed::Integer(micros))) if let Some(time) = civil(micros) => {
            format!("{time}{}", if column.zoned { "Z" } else { "" })
        }
        _ => spell(column, cell),
    }
}

/// Decimals are strings, since most readers would round them.
pub fn json(column: &Column, cell: Option<&[u8]>) -> Value {
    let Some(cell) = cell else { return Value::Null };
    let text = plain(column, cell);
    let is_real = matches!(column.encoding(), Encoding::Float32 | Encoding::Float64)
        || is_dynamic(column) && matches!(Dynamic::read(cell), Dynamic::Real(_));
    let number = match () {
        () if column.encoding() == Encoding::Bool => return Value::Bool(integer(cell) != 0),
        () if is_real => text.parse().ok().and_then(serde_json::Number::from_f64),
        () if crate::sql::is_integer(column) => text.parse().ok(),
        () => whole(column, cell).map(Into::into),
    };
    number.map_or(Value::String(text), Value::Number)
}

/// One spelling for all the ways to write a number, a time, a UUID or bytes. It needs no column, so that
/// a value is found in an index whatever types its column has had.
pub fn canonical(text: &str) -> String {
    let text = text.trim();
    let bytes = || hex::decode(text.strip_prefix(HEX).or(text.strip_prefix("0x"))?).ok();
    let bytes = Uuid::try_parse(text).ok().map(|id| id.as_bytes().to_vec()).or_else(bytes);
    let time = || {
        let instant = text.parse::<Timestamp>().map(|instant| TimeZone::UTC.to_datetime(instant));
        instant.or_else(|_| text.parse::<DateTime>()).ok()
    };
    (bytes.map(|bytes| in_hex(&bytes)))
        .or_else(|| number(text))
        .or_else(|| text.get(4..5).filter(|mark| *mark == "-").and_then(|_| time()).map(|it| it.to_string()))
        .unwrap_or_else(|| text.to_owned())
}

fn number(text: &str) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let is_negative = text.starts_with('-') && !(whole.is_empty() && fraction.is_empty());
    let (sign, point) = (if is_negative { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
    Some(format!("{sign}{whole:0>1}{point}{fraction}"))
}

/// Whether `typed` names the cell. Text must be as it is stored, since an archive has no collation.
pub fn is_named(column: &Column, cell: &[u8], typed: &str) -> bool {
    let is_text = match column.encoding() {
        Encoding::Text => {
            !["numeric", "decimal", "uuid"].iter().any(|name| column.sql_type.starts_with(name))
        }
        _ => is_dynamic(column) && matches!(Dynamic::read(cell), Dynamic::Text(_)),
    };
    let text = plain(column, cell);
    match () {
        () if column.sql_type.starts_with("character(") => text.trim_end() == typed.trim_end(),
        () if is_text => text == typed,
        () => canonical(&text) == canonical(typed),
    }
}

/// Cells to ask a server for, among which is any that `typed` names.
pub fn cells_named(column: &Column, typed: &str) -> Vec<Vec<u8>> {
    use Encoding::*;
    let text = canonical(typed);
    let bytes = text.strip_prefix(HEX).and_then(|digits| hex::decode(digits).ok());
    let cell = match column.encoding() {
        Text => Some(typed.into()),
        Bytes => bytes,
        Uuid => bytes.filter(|bytes| bytes.len() == 16),
        Bool => text.parse::<bool>().ok().map(|value| vec![value.into()]),
        Float32 => text.parse::<f32>().ok().map(|value| value.to_be_bytes().into()),
        Float64 => text.parse::<f64>().ok().map(|value| value.to_be_bytes().into()),
        IntegerText | DecimalText => number(&text).map(Into::into),
        DateText | DatetimeText => Some(text.replace('T', " ").into()),
        Int16 | Int32 | Int64 | Days | Micros => unspell(column, &text).filter(|_| bytes.is_none()),
        SqliteInteger | SqliteReal | SqliteNumeric | SqliteText | SqliteBlob => {
            let values = [
                Some(Dynamic::Text(typed.as_bytes())),
                Dynamic::number(&text),
                bytes.as_deref().map(Dynamic::Blob),
            ];
            return values.into_iter().flatten().map(Dynamic::to_cell).collect();
        }
    };
    Vec::from_iter(cell)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_in_many_spellings() {
        let spellings: [&[&str]; 5] = [
            &["7", "007", "+7", "7.00", " 7 "],
            &["0", "-0.0"],
            &["-0.5", "-00.50"],
            &["2020-01-01", "2020-01-01 00:00", "2020-01-01T01:00:00+01:00", "2020-01-01T00:00:00.000Z"],
            &["0A0A0A0A-0000-4000-8000-00000000000B", "\\x0a0a0a0a00004000800000000000000b"],
        ];
        let canonical = spellings.map(|same| same.iter().map(|text| canonical(text)).collect::<Vec<_>>());
        for (at, same) in canonical.iter().enumerate() {
            assert!(same.iter().all(|text| *text == same[0]), "{same:?}");
            assert!(canonical[..at].iter().all(|other| other[0] != same[0]));
        }
    }
}
