//! What the bytes of a cell mean, for each [`Encoding`](drumlin_proto::Encoding).

mod plain;
mod spelling;
mod typed;

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};

pub use plain::{canonical, cells_named, is_named, json, plain, whole};
pub use spelling::{spell, unspell};
pub use typed::{Typed, arrow_type, from_typed, to_typed};

/// Any cell may be spelled as this and its bytes in hex.
pub const HEX: &str = "\\x";
pub const MICROS_A_DAY: i64 = 86_400_000_000;
/// PostgreSQL counts from 2000, and Parquet from 1970.
const DAYS_1970_TO_2000: i64 = 10_957;
const UNIX_EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

pub fn in_hex(bytes: &[u8]) -> String {
    format!("{HEX}{}", hex::encode(bytes))
}

/// A big-endian signed integer of any width.
#[inline]
pub fn integer(cell: &[u8]) -> i64 {
    let sign = if cell.first().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
    cell.iter().fold(sign, |value, byte| value << 8 | i64::from(*byte))
}

/// A float of either width.
pub fn float(cell: &[u8]) -> f64 {
    if cell.len() == 4 {
        f32::from_bits(integer(cell) as u32).into()
    } else {
        f64::from_bits(integer(cell) as u64)
    }
}

/// PostgreSQL's `infinity` and `-infinity` are the ends of the integer's range.
pub fn infinity(cell: &[u8]) -> Option<&'static str> {
    match cell {
        [0x7f, rest @ ..] if rest.iter().all(|byte| *byte == 0xff) => Some("infinity"),
        [0x80, rest @ ..] if rest.iter().all(|byte| *byte == 0) => Some("-infinity"),
        _ => None,
    }
}

pub fn civil(unix_micros: i64) -> Option<DateTime> {
    UNIX_EPOCH.checked_add(SignedDuration::from_micros(unix_micros)).ok()
}

fn unix_micros(time: DateTime) -> i64 {
    time.duration_since(UNIX_EPOCH).as_micros() as i64
}

/// A SQLite value. Any column can hold any of these, so the cell's first byte says which.
#[derive(Clone, Copy)]
pub enum Dynamic<'a> {
    Integer(i64),
    Real(f64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

impl<'a> Dynamic<'a> {
    pub fn read(cell: &'a [u8]) -> Self {
        match cell {
            [b'i', rest @ ..] => Self::Integer(integer(rest)),
            [b'r', rest @ ..] => Self::Real(float(rest)),
            [b't', rest @ ..] => Self::Text(rest),
            _ => Self::Blob(cell.get(1..).unwrap_or_default()),
        }
    }

    fn number(text: &str) -> Option<Self> {
        text.parse().map(Self::Integer).or_else(|_| text.parse().map(Self::Real)).ok()
    }

    fn to_cell(self) -> Vec<u8> {
        let mut cell = Vec::new();
        self.write(&mut cell);
        cell
    }

    pub fn write(self, out: &mut Vec<u8>) {
        let (tag, bytes): (u8, &[u8]) = match self {
            Self::Integer(value) => (b'i', &value.to_be_bytes()),
            Self::Real(value) => (b'r', &value.to_be_bytes()),
            Self::Text(bytes) => (b't', bytes),
            Self::Blob(bytes) => (b'b', bytes),
        };
        out.push(tag);
        out.extend_from_slice(bytes);
    }
}
