//! Each engine's types, with literals that favour their edges.

use drumlin_tests::Engine;
use fastrand::Rng;

pub struct KeyType {
    pub name: &'static str,
    /// Differs for each number, under any collation.
    pub nth: fn(usize) -> String,
}

pub struct ValueType {
    pub name: &'static str,
    edges: &'static [&'static str],
    random: fn(&mut Rng) -> String,
}

impl ValueType {
    pub fn literal(&self, rng: &mut Rng) -> String {
        match rng.usize(..self.edges.len() * 2 + 3) {
            0 => "NULL".to_owned(),
            pick => self.edges.get(pick - 1).map_or_else(|| (self.random)(rng), |edge| (*edge).to_owned()),
        }
    }
}

const fn key(name: &'static str, nth: fn(usize) -> String) -> KeyType {
    KeyType { name, nth }
}

const fn value(
    name: &'static str,
    edges: &'static [&'static str],
    random: fn(&mut Rng) -> String,
) -> ValueType {
    ValueType { name, edges, random }
}

pub fn key_types(engine: Engine) -> &'static [KeyType] {
    match engine {
        Engine::Postgres => POSTGRES_KEYS,
        Engine::MySql => MYSQL_KEYS,
        Engine::Sqlite => SQLITE_KEYS,
    }
}

pub fn value_types(engine: Engine) -> &'static [ValueType] {
    match engine {
        Engine::Postgres => POSTGRES_VALUES,
        Engine::MySql => MYSQL_VALUES,
        Engine::Sqlite => SQLITE_VALUES,
    }
}

const POSTGRES_KEYS: &[KeyType] = &[
    key("int", near_zero),
    key("bigint", |n| scattered(n).to_string()),
    key("numeric", |n| format!("{}.50", near_zero(n))),
    key("numeric(12, 3)", |n| format!("{}.125", near_zero(n))),
    key("real", |n| format!("{}.1", near_zero(n))),
    key("text COLLATE \"und-x-icu\"", word),
    key("char(12)", word),
    key("uuid", |n| format!("'{:032x}'", scattered(n))),
    key("bytea", |n| format!("'\\x{:016x}'", scattered(n))),
    key("date", |n| format!("DATE '0001-01-01' + {} * 999", near_zero(n))),
    key("timestamptz", nth_time),
    key("interval", |n| format!("'{} hours'", near_zero(n))),
    key("int[]", |n| format!("'{{{}, {n}}}'", n % 3)),
];

const MYSQL_KEYS: &[KeyType] = &[
    key("INT", near_zero),
    key("BIGINT", |n| scattered(n).to_string()),
    key("BIGINT UNSIGNED", |n| (u64::MAX - n as u64).to_string()),
    key("INT(6) ZEROFILL", |n| n.to_string()),
    key("DECIMAL(50, 20)", |n| format!("1234567890123456789.{n:020}")),
    key("FLOAT", |n| format!("{}.1", near_zero(n))),
    key("BIT(12)", |n| n.to_string()),
    key("VARCHAR(12)", word),
    key("CHAR(12) CHARSET latin1", word),
    key("VARCHAR(12) CHARSET utf16 COLLATE utf16_bin", word),
    key("VARBINARY(8)", |n| format!("x'{:016x}'", scattered(n))),
    key("DOUBLE", |n| format!("{}e0 / 7", near_zero(n))),
    key("BIT(64)", |n| scattered(n).cast_unsigned().to_string()),
    key("SET('9', '8', '7', '6', '5', '4', '3', '2', '1', '0', 'a')", |n| n.to_string()),
    key("DATE", |n| format!("'{:04}-{:02}-00'", n / 2, n % 2)),
    key("DATETIME(3)", nth_time),
    key("TIMESTAMP(6)", nth_time),
    key("TIME", |n| format!("SEC_TO_TIME({} * 999)", near_zero(n))),
];

const SQLITE_KEYS: &[KeyType] = &[
    key("INTEGER", near_zero),
    key("BIGINT", |n| scattered(n).to_string()),
    key("REAL", |n| format!("{} / 7.0 * 1e{}", n + 1, n % 5 * 70)),
    key("TEXT", word),
    key("TEXT COLLATE NOCASE", word),
    key("BLOB", |n| format!("x'{:016x}'", scattered(n))),
    key("", |n| [near_zero(n), word(n), format!("{n}.5"), format!("x'{n:04x}'")][n % 4].clone()),
];

const POSTGRES_VALUES: &[ValueType] = &[
    value("smallint", &["-32768", "32767"], |rng| rng.i16(..).to_string()),
    value("bigint", &["-9223372036854775808", "9223372036854775807"], integer),
    value("boolean", &[], |rng| rng.bool().to_string()),
    value("real", &["'NaN'", "'-Infinity'", "'-0'", "1e-45"], float),
    value("double precision", &["'NaN'", "'Infinity'", "'-0'", "5e-324"], double),
    value("numeric", &["'NaN'", "'Infinity'", "1.500", "1e100"], decimal),
    value("numeric(38, 10)", &["'NaN'", "0", "-9999999999999999999999999999.9999999999"], decimal),
    value("numeric(30, -2)", &[], decimal),
    value("money", &[], |rng| rng.i32(..).to_string()),
    value("text", &["''", "'\\x41'", "'NULL'"], text),
    value("char(20)", &["''"], text),
    value("bytea", &["''"], |rng| format!("'\\x{}'", hex(rng))),
    value("date", &["'infinity'", "'-infinity'", "'4713-01-01 BC'", "'5874897-12-31'"], time),
    value("timestamp", &["'infinity'", "'4713-01-01 BC'", "'294276-12-31 23:59:59.999999'"], time),
    value("timestamptz(3)", &["'-infinity'", "'1800-01-01 00:00+05:45'"], time),
    value("timetz", &["'24:00:00-15:59'"], time),
    value("interval", &["'1 month -1 day'", "'-178000000 years'"], |rng| format!("'{} ms'", rng.i32(..))),
    value("jsonb", &["'null'", "'1.10'"], |rng| {
        format!("jsonb_build_object({}, {})", text(rng), double(rng))
    }),
    value("text[]", &["'{}'", "'[0:1]={NULL,\"NULL\"}'"], |rng| format!("ARRAY[{}, NULL]", text(rng))),
    value("float8[]", &["'{{1,NaN},{-0,4}}'"], |rng| format!("ARRAY[{}::float8]", double(rng))),
    value("point", &[], |rng| format!("point({}, {})", double(rng), double(rng))),
    value("varbit", &["B''"], |rng| format!("B'{:b}'", rng.u16(..))),
];

const MYSQL_VALUES: &[ValueType] = &[
    value("TINYINT(1)", &["-128"], |rng| rng.i8(..).to_string()),
    value("BIGINT", &["-9223372036854775808", "9223372036854775807"], integer),
    value("BIGINT UNSIGNED", &["18446744073709551615"], |rng| rng.u64(..).to_string()),
    value("BIT(64)", &["0", "18446744073709551615"], |rng| rng.u64(..).to_string()),
    value("FLOAT", &["1.2345678", "-0e0", "1e-45", "3.402823466e38"], float),
    value("FLOAT(12, 4)", &[], decimal),
    value("DOUBLE", &["-0e0", "5e-324", "1.7976931348623157e308"], double),
    value("DOUBLE(30, 6)", &[], decimal),
    value("DECIMAL(65, 30)", &["0"], decimal),
    value("DECIMAL(38, 10) ZEROFILL", &["0"], decimal),
    value("TEXT", &["''", "x'610062'", "'12'"], text),
    value("CHAR(20)", &["''"], text),
    value("VARCHAR(40) CHARSET latin1", &["x'818d90'"], text),
    value("VARCHAR(40) CHARSET sjis", &["x'815f5c'", "x'8740'"], text),
    value("VARCHAR(40) CHARSET utf32", &[], text),
    value("BLOB", &["''"], |rng| format!("x'{}'", hex(rng))),
    value("BINARY(20)", &["''"], |rng| format!("x'{}'", hex(rng))),
    value("DATE", &["'0000-00-00'", "'2020-05-00'", "'2021-02-30'", "'0000-01-01'"], time),
    value("DATETIME(6)", &["'0000-00-00'", "'9999-12-31 23:59:59.999999'"], time),
    value("TIMESTAMP(2) NULL", &["0", "'1970-01-01 00:00:01'", "'2038-01-19 03:14:07'"], time),
    value("TIME(6)", &["'-838:59:59'", "'-00:00:00.000001'"], time),
    value("YEAR", &["0", "2155"], |rng| rng.u16(1901..2155).to_string()),
    value("ENUM('2', '1', 'it''s', 'é')", &["'no member'"], |rng| rng.u8(1..=4).to_string()),
    value("SET('4', 'b', 'c')", &[], |rng| rng.u8(..8).to_string()),
    value("JSON", &["'null'", "'1'", "'[1.0, 1e2, -0.0, 18446744073709551615]'"], |rng| {
        format!("JSON_OBJECT({}, JSON_ARRAY({}, {}, {}))", text(rng), double(rng), decimal(rng), integer(rng))
    }),
    value("POINT", &[], |rng| format!("POINT({}, {})", double(rng), double(rng))),
];

const SQLITE_EDGES: &[&str] = &[
    "''",
    "x''",
    "-0.0",
    "9e999",
    "1.0",
    "'1'",
    "9007199254740993",
    "CAST(x'ff00' AS TEXT)",
    "'a' || char(0)",
];

const SQLITE_VALUES: &[ValueType] = &[
    value("INTEGER", SQLITE_EDGES, anything),
    value("REAL", SQLITE_EDGES, anything),
    value("DECIMAL(10, 2)", SQLITE_EDGES, anything),
    value("TEXT", SQLITE_EDGES, anything),
    value("BLOB", SQLITE_EDGES, anything),
    value("DATETIME", SQLITE_EDGES, anything),
    value("BOOLEAN", SQLITE_EDGES, anything),
    value("", SQLITE_EDGES, anything),
];

fn near_zero(n: usize) -> String {
    (n as i64 - 200).to_string()
}

fn scattered(n: usize) -> i64 {
    (n as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).cast_signed()
}

/// These sort one way as bytes and another as words.
fn word(n: usize) -> String {
    format!("'{}{n}'", ["a", "Z", "É", "it''s ", "_", ""][n % 6])
}

fn nth_time(n: usize) -> String {
    format!("'{}-03-01 02:30:00.{:03}'", 1980 + n % 50, n / 50)
}

fn integer(rng: &mut Rng) -> String {
    (rng.i64(..) >> rng.u32(..64)).to_string()
}

fn decimal(rng: &mut Rng) -> String {
    format!("{}.{}", integer(rng), rng.u32(..))
}

fn float(rng: &mut Rng) -> String {
    format!("{:e}", f64::from(f32::from_bits(rng.u32(..f32::MAX.to_bits()))))
}

fn double(rng: &mut Rng) -> String {
    let any = -f64::from_bits(rng.u64(..f64::MAX.to_bits()));
    format!("{:e}", if rng.bool() { any } else { rng.f64() })
}

fn text(rng: &mut Rng) -> String {
    let pieces = ["a", " ", "\t", "\n", "\r", "''", "\"", "\\\\", "é", "名", "😀", "%", "?", "0", "{", ","];
    format!("'{}'", (0..rng.usize(..10)).filter_map(|_| rng.choice(pieces)).collect::<String>())
}

fn hex(rng: &mut Rng) -> String {
    (0..rng.usize(..20)).map(|_| format!("{:02x}", rng.u8(..))).collect()
}

fn time(rng: &mut Rng) -> String {
    let (year, month, day) = (rng.u16(1900..2100), rng.u8(1..=12), rng.u8(1..=28));
    format!("'{year}-{month:02}-{day:02} {:02}:59:59.{:06}'", rng.u8(..24), rng.u32(..1_000_000))
}

fn anything(rng: &mut Rng) -> String {
    let blob: fn(&mut Rng) -> String = |rng| format!("x'{}'", hex(rng));
    [integer, decimal, double, text, time, blob][rng.usize(..6)](rng)
}
