//! A DuckDB view for each table. It states its columns, since `union_by_name` would open every month's files.

use arrow_schema::DataType;
use itertools::Itertools;

use super::eras::{Era, clauses, eras};
use super::tables::Table;
use super::{MONTH, Namer, Script, YEAR, literal, quoted, shard_in};

pub fn script(tables: &[Table]) -> Script {
    let (mut script, mut namer) = (Script::default(), Namer::default());
    if tables[0].location.starts_with("s3://") {
        script.notes.push("For AWS credentials: CREATE SECRET (TYPE s3, PROVIDER credential_chain)".into());
    }
    for table in tables {
        let eras = eras(table, |stored, common| !gains_a_zone(stored, common));
        let mut columns = Namer(table.columns.iter().map(|column| column.name.to_lowercase()).collect());
        // Before version 2, only a filter on this very name skips files.
        let path = columns.name("filename");
        let selects = eras.iter().zip(clauses(&eras, &path, &table.location));
        script.statements.push(format!(
            "CREATE OR REPLACE VIEW {} AS\n{}",
            quoted(&namer.name(&table.label)),
            selects.map(|(era, clause)| select(table, era, &path) + &clause).join("\nUNION ALL BY NAME\n")
        ));
    }
    script
}

/// A plain cast would take such a value to be in the session's time zone.
fn gains_a_zone(stored: &DataType, common: &DataType) -> bool {
    stored != common && matches!(common, DataType::Timestamp(_, Some(_)))
}

fn select(table: &Table, era: &Era, path: &str) -> String {
    let (mut schema, mut values) = (Vec::new(), Vec::new());
    for (at, column) in table.columns.iter().enumerate() {
        let name = quoted(&column.name);
        let Some((stored_name, kind)) = era.reads.get(&at) else {
            values.push(format!("NULL::{} AS {name}", type_name(&column.kind)));
            continue;
        };
        schema.push(format!(
            "{}: {{name: {}, type: '{}', default_value: NULL}}",
            literal(stored_name),
            literal(&column.name),
            type_name(kind)
        ));
        values.push(match gains_a_zone(kind, &column.kind) {
            true => format!("timezone('UTC', {name}::TIMESTAMP) AS {name}"),
            false => name,
        });
    }
    let shard = format!("url_decode({}) AS drumlin_shard", shard_in(path));
    values.extend(table.has_shards().then_some(shard));
    // Before version 2, `schema` does not go with `hive_partitioning`.
    let [year, month] = [YEAR, MONTH]
        .map(|folder| format!("regexp_extract({path}, '.*/{folder}=(\\d+)/', 1)::INTEGER AS {folder}"));
    let folder = table.location.replace('[', "[[]").replace('*', "[*]").replace('?', "[?]");
    format!(
        "SELECT {},\n  {year},\n  {month}\n\
         FROM read_parquet({},\n  hive_partitioning = false, filename = '{path}', schema = MAP {{\n    {}}})",
        values.join(", "),
        literal(&format!("{folder}/*/*/*.parquet")),
        schema.join(",\n    ")
    )
}

fn type_name(kind: &DataType) -> String {
    let name = match kind {
        DataType::Decimal128(precision, scale) => return format!("DECIMAL({precision}, {scale})"),
        DataType::Binary => "BLOB",
        DataType::Boolean => "BOOLEAN",
        DataType::Int32 => "INTEGER",
        DataType::Int64 => "BIGINT",
        DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Date32 => "DATE",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        _ => "VARCHAR",
    };
    name.to_owned()
}
