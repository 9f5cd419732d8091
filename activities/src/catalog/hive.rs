//! Athena and Trino: an external table for each era of a table, and a view over them if there are several.

use arrow_schema::DataType;
use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::eras::{Era, clauses, eras};
use super::tables::{Column, Table};
use super::{MONTH, Namer, Script, YEAR, literal, quoted};

/// Athena sees no year outside the projected ones, and lists a folder for each month inside them.
const FIRST_PROJECTED_YEAR: i16 = 1970;
const PROJECTED_YEARS_AHEAD: i16 = 20;

/// The hidden column that names a row's file.
pub const PATH: &str = "\"$path\"";

pub trait Dialect {
    fn begin(&self, schema: &str, script: &mut Script);
    /// The schema as a query names it.
    fn schema(&self, schema: &str) -> String;
    /// Defines `schema.name` anew.
    fn table(&self, schema: &str, name: &str, table: &Table, columns: &[(&str, &DataType)]) -> Vec<String>;
}

pub fn script(dialect: &dyn Dialect, job: &str, tables: &[Table]) -> Script {
    // A schema of its own, since its tables are dropped and defined again.
    let (schema, mut script) = (plain_name(&format!("drumlin_{job}")), Script::default());
    dialect.begin(&schema, &mut script);
    let mut namer = Namer::default();
    let own_names_first = tables.iter().sorted_by_key(|table| plain_name(&table.label) != table.label);
    for (table, name) in
        own_names_first.map(|table| (table, namer.name(&plain_name(&table.label)))).collect_vec()
    {
        if name != table.label.to_lowercase() {
            script.notes.push(format!("The table {:?} is called {name} here.", table.label));
        }
        for column in table.columns.iter().filter(|column| !is_readable(column)) {
            script.notes.push(format!(
                "{name} lacks the column {:?}, whose name this engine cannot look up. DuckDB reads it.",
                column.source_name
            ));
        }
        let eras = eras(table, converts);
        let define = |name: &str, era: &Era| {
            let reads = era.reads.iter().filter(|(at, _)| is_readable(&table.columns[**at]));
            let columns = reads.map(|(_, (name, kind))| (name.as_str(), kind)).collect_vec();
            dialect.table(&schema, name, table, &columns)
        };
        if let [only] = &eras[..] {
            script.statements.extend(define(&name, only));
            continue;
        }
        script.notes.push(format!(
            "A column of {name} has changed its type, so {name} is a view. If it is a table now, drop that first."
        ));
        let (mut selects, prefix) = (Vec::new(), dialect.schema(&schema));
        for (era, clause) in eras.iter().zip(clauses(&eras, PATH, &url(table))) {
            let part = namer.name(&format!("{name}_files"));
            script.statements.extend(define(&part, era));
            selects.push(format!("SELECT {}\nFROM {prefix}.{}{clause}", values(table, era), quoted(&part)));
        }
        let view = format!("{prefix}.{}", quoted(&name));
        script
            .statements
            .push(format!("CREATE OR REPLACE VIEW {view} AS\n{}", selects.join("\nUNION ALL\n")));
    }
    script
}

/// Trino can read a float as a double, but then rejects the file's statistics.
fn converts(stored: &DataType, common: &DataType) -> bool {
    use DataType::*;
    matches!((stored, common), (Int32, Int64) | (Timestamp(..), Timestamp(..)))
}

/// These engines put a file's names in lower case, and the metastore keeps them as a list with commas.
fn is_readable(column: &Column) -> bool {
    !column.has_twin && !column.name.contains(',') && column.name.trim() == column.name
}

/// Every column in its common type.
fn values(table: &Table, era: &Era) -> String {
    let columns = table.columns.iter().enumerate().filter(|(_, column)| is_readable(column));
    let values = columns.map(|(at, column)| {
        let (name, common) = (quoted(&column.name), type_name(&column.kind));
        match era.reads.get(&at) {
            None => format!("CAST(NULL AS {common}) AS {name}"),
            Some((stored, kind)) if *kind == column.kind && *stored == column.name => name,
            Some((stored, DataType::Binary)) if column.kind != DataType::Binary => {
                format!("to_hex({}) AS {name}", quoted(stored))
            }
            Some((stored, _)) => format!("CAST({} AS {common}) AS {name}", quoted(stored)),
        }
    });
    values.chain([YEAR, MONTH].map(String::from)).join(", ")
}

/// A metastore takes only these letters in the name of a table.
fn plain_name(name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let name = words.filter(|word| !word.is_empty()).join("_").to_lowercase();
    if name.is_empty() { "unnamed".to_owned() } else { name }
}

fn url(table: &Table) -> String {
    if table.location.starts_with('/') { format!("file:{}", table.location) } else { table.location.clone() }
}

/// As Trino and Athena's queries name it.
fn type_name(kind: &DataType) -> String {
    let name = match kind {
        DataType::Decimal128(precision, scale) => return format!("decimal({precision}, {scale})"),
        DataType::Binary => "varbinary",
        DataType::Boolean => "boolean",
        DataType::Int32 => "integer",
        DataType::Int64 => "bigint",
        DataType::Float32 => "real",
        DataType::Float64 => "double",
        DataType::Date32 => "date",
        DataType::Timestamp(..) => "timestamp",
        _ => "varchar",
    };
    name.to_owned()
}

pub struct Athena;

impl Dialect for Athena {
    fn begin(&self, schema: &str, script: &mut Script) {
        script.notes.push("Athena takes one statement at a time; --json lists them.".into());
        script.statements.push(format!("CREATE DATABASE IF NOT EXISTS {schema}"));
    }

    fn schema(&self, schema: &str) -> String {
        schema.to_owned()
    }

    /// Athena's DDL is Hive's, with its own quotes, escapes and types.
    fn table(&self, schema: &str, name: &str, table: &Table, columns: &[(&str, &DataType)]) -> Vec<String> {
        let columns = columns.iter().map(|(name, kind)| {
            let kind = match kind {
                DataType::Utf8 => "string".to_owned(),
                DataType::Binary => "binary".to_owned(),
                DataType::Int32 => "int".to_owned(),
                DataType::Float32 => "float".to_owned(),
                kind => type_name(kind),
            };
            format!("`{}` {kind}", name.to_lowercase().replace('`', "``"))
        });
        let location = table.location.replace('\\', "\\\\").replace('\'', "\\'");
        let this_year = Timestamp::now().to_zoned_datetime(TimeZone::UTC).year();
        let first = table.years().fold(FIRST_PROJECTED_YEAR, i16::min);
        let last = table.years().fold(this_year + PROJECTED_YEARS_AHEAD, i16::max);
        let projections = [(YEAR, first, last, 4), (MONTH, 1, 12, 2)].map(|(column, first, last, digits)| {
            format!(
                "  'projection.{column}.type' = 'integer',\n  'projection.{column}.range' = '{first},{last}',\n  \
                 'projection.{column}.digits' = '{digits}',\n"
            )
        });
        let create = format!(
            "CREATE EXTERNAL TABLE {schema}.`{name}` (\n  {}\n)\nPARTITIONED BY ({YEAR} int, {MONTH} int)\n\
             STORED AS PARQUET\nLOCATION '{location}/'\nTBLPROPERTIES (\n  'projection.enabled' = 'true',\n{}  \
             'storage.location.template' = '{location}/{YEAR}=${{{YEAR}}}/{MONTH}=${{{MONTH}}}/'\n)",
            columns.format(",\n  "),
            projections.concat()
        );
        vec![format!("DROP TABLE IF EXISTS {schema}.`{name}`"), create]
    }
}

pub struct Trino<'a> {
    pub catalog: &'a str,
}

impl Dialect for Trino<'_> {
    fn begin(&self, schema: &str, script: &mut Script) {
        script.notes.push("Trino learns of a new month when sync_partition_metadata is called again.".into());
        script.statements.extend([
            format!("SET SESSION {}.timestamp_precision = 'MICROSECONDS'", quoted(self.catalog)),
            format!("CREATE SCHEMA IF NOT EXISTS {}", self.schema(schema)),
        ]);
    }

    fn schema(&self, schema: &str) -> String {
        format!("{}.{schema}", quoted(self.catalog))
    }

    fn table(&self, schema: &str, name: &str, table: &Table, columns: &[(&str, &DataType)]) -> Vec<String> {
        let columns = columns.iter().map(|(name, kind)| {
            let precision = if matches!(kind, DataType::Timestamp(..)) { "(6)" } else { "" };
            format!("{} {}{precision}", quoted(name), type_name(kind))
        });
        let qualified = format!("{}.{}", self.schema(schema), quoted(name));
        vec![
            format!("DROP TABLE IF EXISTS {qualified}"),
            format!(
                "CREATE TABLE {qualified} (\n  {},\n  {YEAR} integer,\n  {MONTH} integer\n) WITH (\n  \
                 format = 'PARQUET',\n  external_location = {},\n  partitioned_by = ARRAY['{YEAR}', '{MONTH}']\n)",
                columns.format(",\n  "),
                literal(&url(table))
            ),
            format!(
                "CALL {}.system.sync_partition_metadata('{schema}', '{name}', 'FULL')",
                quoted(self.catalog)
            ),
        ]
    }
}
