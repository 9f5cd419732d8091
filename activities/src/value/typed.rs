//! Cells as the values that Parquet holds, and back.

use std::borrow::Cow;

use arrow_schema::{DataType, TimeUnit};
use drumlin_proto::{Column, Encoding};
use jiff::civil::DateTime;

use super::{DAYS_1970_TO_2000, Dynamic, MICROS_A_DAY, civil, infinity, integer, unix_micros};

#[derive(Clone, Debug, PartialEq)]
pub enum Typed<'a> {
    Null,
    /// Also booleans, days and microseconds since 1970, and a float's bits.
    Integer(i64),
    Decimal(i128),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
}

/// Only types that Athena, Trino, Spark and DuckDB all read.
pub fn arrow_type(column: &Column) -> DataType {
    use Encoding::*;
    match column.encoding() {
        Text | Uuid | SqliteText => DataType::Utf8,
        Bytes | SqliteBlob => DataType::Binary,
        Bool => DataType::Boolean,
        Int16 | Int32 => DataType::Int32,
        Int64 | IntegerText | SqliteInteger => DataType::Int64,
        Float32 => DataType::Float32,
        Float64 | SqliteReal | SqliteNumeric => DataType::Float64,
        DecimalText => DataType::Decimal128(column.precision as u8, column.scale as i8),
        Days | DateText => DataType::Date32,
        Micros | DatetimeText => {
            DataType::Timestamp(TimeUnit::Microsecond, column.zoned.then(|| "UTC".into()))
        }
    }
}

/// The cell's value or, as the error, the nearest that the column's type can hold.
#[inline]
pub fn to_typed<'a>(column: &Column, cell: &'a [u8]) -> Result<Typed<'a>, Typed<'a>> {
    use Encoding::*;
    let since_1970 = |offset: i64| integer(cell).checked_add(offset).filter(|_| infinity(cell).is_none());
    let number = match column.encoding() {
        Text => return text(cell),
        Bytes => return Ok(Typed::Bytes(cell)),
        Uuid => {
            return uuid::Uuid::from_slice(cell)
                .map(|id| Typed::Text(id.to_string().into()))
                .or(Err(Typed::Null));
        }
        DecimalText => return parse_decimal(cell, column.scale).map(Typed::Decimal).ok_or(Typed::Null),
        Bool | Int16 | Int32 | Int64 | Float32 | Float64 => Some(integer(cell)),
        Days => since_1970(DAYS_1970_TO_2000),
        Micros => since_1970(DAYS_1970_TO_2000 * MICROS_A_DAY).filter(|micros| *micros != i64::MAX),
        IntegerText => parse_decimal(cell, 0).and_then(|value| value.try_into().ok()),
        DateText => parse_time(cell).map(|micros| micros / MICROS_A_DAY),
        DatetimeText => parse_time(cell),
        sqlite => return dynamic_to_typed(sqlite, Dynamic::read(cell)),
    };
    number.map(Typed::Integer).ok_or(Typed::Null)
}

fn text(cell: &[u8]) -> Result<Typed<'_>, Typed<'_>> {
    str::from_utf8(cell).map(|text| Typed::Text(text.into())).or(Err(Typed::Null))
}

fn dynamic_to_typed(encoding: Encoding, value: Dynamic<'_>) -> Result<Typed<'_>, Typed<'_>> {
    use Encoding::*;
    let bits = |real: f64| Typed::Integer(real.to_bits() as i64);
    match (encoding, value) {
        (SqliteInteger, Dynamic::Integer(value)) => Ok(Typed::Integer(value)),
        (SqliteReal, Dynamic::Real(value)) => Ok(bits(value)),
        (SqliteNumeric, Dynamic::Real(value)) if whole(value).is_none() => Ok(bits(value)),
        (SqliteNumeric, Dynamic::Integer(value)) if whole(value as f64) == Some(value) => {
            Ok(bits(value as f64))
        }
        (SqliteNumeric, Dynamic::Integer(value)) => Err(bits(value as f64)),
        (SqliteText, Dynamic::Text(bytes)) => text(bytes),
        (SqliteText, Dynamic::Integer(value)) => Err(Typed::Text(value.to_string().into())),
        (SqliteText, Dynamic::Real(value)) => Err(Typed::Text(value.to_string().into())),
        (SqliteBlob, Dynamic::Blob(bytes)) => Ok(Typed::Bytes(bytes)),
        _ => Err(Typed::Null),
    }
}

/// A NUMERIC column in SQLite keeps a whole number as an integer.
fn whole(real: f64) -> Option<i64> {
    (real.fract() == 0.0 && real.abs() < 2f64.powi(53)).then_some(real as i64)
}

/// Appends the cell that `value` came from. `None` if no cell of this column gives that value.
#[inline]
pub fn from_typed(column: &Column, value: Typed<'_>, out: &mut Vec<u8>) -> Option<()> {
    use Encoding::*;
    match (column.encoding(), value) {
        (Text, Typed::Text(text)) => out.extend_from_slice(text.as_bytes()),
        (Bytes, Typed::Bytes(bytes)) => out.extend_from_slice(bytes),
        (Uuid, Typed::Text(text)) => out.extend(uuid::Uuid::parse_str(&text).ok()?.into_bytes()),
        (Bool, Typed::Integer(value)) => out.push(value as u8),
        (Int16, Typed::Integer(value)) => out.extend((value as i16).to_be_bytes()),
        (Int32 | Float32, Typed::Integer(value)) => out.extend((value as i32).to_be_bytes()),
        (Int64 | Float64, Typed::Integer(value)) => out.extend(value.to_be_bytes()),
        (Days, Typed::Integer(days)) => out.extend(((days - DAYS_1970_TO_2000) as i32).to_be_bytes()),
        (Micros, Typed::Integer(micros)) => {
            out.extend(micros.checked_sub(DAYS_1970_TO_2000 * MICROS_A_DAY)?.to_be_bytes());
        }
        (IntegerText, Typed::Integer(value)) => {
            out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes())
        }
        (DecimalText, Typed::Decimal(value)) => write_decimal(value, column.scale as usize, out),
        (DateText, Typed::Integer(days)) => {
            write_time(days.checked_mul(MICROS_A_DAY)?, "YYYY-MM-DD".len(), out)?
        }
        (DatetimeText, Typed::Integer(micros)) => {
            let fraction = if column.scale == 0 { 0 } else { 1 + column.scale as usize };
            write_time(micros, "YYYY-MM-DD hh:mm:ss".len() + fraction, out)?;
        }
        (SqliteInteger, Typed::Integer(value)) => Dynamic::Integer(value).write(out),
        (SqliteReal, Typed::Integer(bits)) => Dynamic::Real(f64::from_bits(bits as u64)).write(out),
        (SqliteNumeric, Typed::Integer(bits)) => {
            let real = f64::from_bits(bits as u64);
            whole(real).map_or(Dynamic::Real(real), Dynamic::Integer).write(out);
        }
        (SqliteText, Typed::Text(text)) => Dynamic::Text(text.as_bytes()).write(out),
        (SqliteBlob, Typed::Bytes(bytes)) => Dynamic::Blob(bytes).write(out),
        _ => return None,
    }
    Some(())
}

/// Takes only what `write_decimal` writes, so that nothing is rounded or respelled.
fn parse_decimal(cell: &[u8], scale: u32) -> Option<i128> {
    let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
    let (whole, fraction) = match scale as usize {
        0 => (unsigned, &[][..]),
        scale => {
            let (whole, fraction) = unsigned.split_at(unsigned.len().checked_sub(scale)?);
            (whole.strip_suffix(b".")?, fraction)
        }
    };
    let value = whole.iter().chain(fraction).try_fold(0i128, |value, digit| {
        (digit.is_ascii_digit() && value < 10i128.pow(37)).then(|| value * 10 + i128::from(digit - b'0'))
    })?;
    match (whole, unsigned.len() < cell.len()) {
        ([] | [b'0', _, ..], _) => None,
        (_, true) => (value != 0).then_some(-value),
        (_, false) => Some(value),
    }
}

fn write_decimal(value: i128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs()).as_bytes();
    out.extend((value < 0).then_some(b'-'));
    out.extend(std::iter::repeat_n(b'0', (scale + 1).saturating_sub(digits.len())));
    out.extend_from_slice(digits);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

/// Zero dates and days that no calendar has are not times.
fn parse_time(cell: &[u8]) -> Option<i64> {
    let time: DateTime = jiff::fmt::temporal::DateTimeParser::new().parse_datetime(cell).ok()?;
    (time.year() > 0).then(|| unix_micros(time))
}

/// Writes the first `length` bytes of the time as MySQL prints it.
fn write_time(unix_micros: i64, length: usize, out: &mut Vec<u8>) -> Option<()> {
    let printer = const { jiff::fmt::temporal::DateTimePrinter::new().separator(b' ').precision(Some(6)) };
    let start = out.len();
    printer.print_datetime(&civil(unix_micros)?, &mut *out).ok()?;
    out.truncate(start + length);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::super::{spell, unspell};
    use super::*;

    fn column(encoding: Encoding, scale: u32) -> Column {
        Column { encoding: encoding.into(), precision: 38, scale, ..Column::default() }
    }

    /// Whether the cell fits its Parquet type; either way it must come back the same.
    fn fits(column: &Column, cell: &[u8]) -> bool {
        assert_eq!(unspell(column, &spell(column, cell)).as_deref(), Some(cell));
        let Ok(value) = to_typed(column, cell) else { return false };
        let mut back = Vec::new();
        from_typed(column, value, &mut back).unwrap();
        assert_eq!(back, cell, "{:?}", column.encoding());
        true
    }

    #[test]
    fn text_forms_fit_only_when_they_come_back_exactly() {
        let decimal = column(Encoding::DecimalText, 2);
        for cell in ["0.00", "-0.05", "12.30", "999999999999999999999999999999999999.99"] {
            assert!(fits(&decimal, cell.as_bytes()), "{cell}");
        }
        for cell in ["NaN", "-0.00", "1.2", "01.20", ".20", "Infinity", ""] {
            assert!(!fits(&decimal, cell.as_bytes()), "{cell}");
        }
        let time = column(Encoding::DatetimeText, 3);
        assert!(
            fits(&time, b"1969-12-31 23:59:59.120") && fits(&column(Encoding::DateText, 0), b"0001-01-01")
        );
        assert!(!fits(&time, b"0000-00-00 00:00:00.000") && !fits(&time, b"2021-02-30 00:00:00.000"));
        assert!(!fits(&column(Encoding::Text, 0), b"\xff\xfe") && fits(&column(Encoding::Text, 0), b"\\x41"));
    }

    #[test]
    fn random_binary_cells_come_back() {
        use Encoding::*;
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let number = [rng.i64(..) >> rng.u32(0..64), i64::MAX, i64::MIN][rng.usize(..3)];
            let wide = number.to_be_bytes();
            for (encoding, cell) in
                [(Int16, &wide[6..]), (Float32, &wide[4..]), (Days, &wide[..4]), (Micros, &wide[..])]
            {
                fits(&column(encoding, 0), cell);
            }
            let reals = [number as f64, f64::from_bits(number as u64)].map(Dynamic::Real);
            for value in [Dynamic::Integer(number), Dynamic::Text(&wide), Dynamic::Blob(&wide)]
                .into_iter()
                .chain(reals)
            {
                let cell = value.to_cell();
                for encoding in [SqliteInteger, SqliteReal, SqliteText, SqliteBlob] {
                    fits(&column(encoding, 0), &cell);
                }
            }
        }
    }
}
