//! A job's archive, as an outside reader sees it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use percent_encoding::percent_decode_str;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use crate::{Connection, Engine, Row, run_tool, unique_name};

pub struct Archive {
    pub folder: PathBuf,
    pub(crate) form: Form,
}

pub(crate) enum Form {
    Files,
    /// A database's engine, URL and tables.
    Tables(Engine, String, Vec<String>),
    /// Each table's rows, as lines of JSON.
    Documents(BTreeMap<String, String>),
}

impl Archive {
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder, form: Form::Files }
    }

    /// Every file under one of the archive's folders, such as a table's; under all of them for "".
    pub fn files(&self, under: &str) -> Vec<PathBuf> {
        let entries = WalkDir::new(self.folder.join(under)).sort_by_file_name().into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
    }

    /// The folder of a table, whose name may be escaped.
    pub fn folder_of(&self, table: &str) -> String {
        if !matches!(self.form, Form::Files) {
            return table.to_owned();
        }
        let folders = self.folder.read_dir().into_iter().flatten().flatten();
        let mut names = folders.filter_map(|folder| folder.file_name().into_string().ok());
        let is_of_table = |name: &String| name != "_drumlin" && percent_decode_str(name).eq(table.bytes());
        names.find(is_of_table).unwrap_or_else(|| unique_name("absent"))
    }

    /// What DuckDB finds in a table's published files, which also have the columns of their folders.
    pub fn rows(&self, table: &str, columns: &str) -> Result<Vec<Row>> {
        let mut lines = NamedTempFile::new()?;
        let from = match &self.form {
            Form::Files if !self.files(table).is_empty() => {
                let files =
                    self.folder.join(table).join("*/*/*.parquet").display().to_string().replace('\'', "''");
                format!("read_parquet('{files}', union_by_name = true)")
            }
            Form::Tables(engine, url, tables) if tables.contains(&archive_table(table)) => {
                let (table, columns) = (
                    engine.quote(&archive_table(table)),
                    columns.replace("drumlin_family", "drumlin_record"),
                );
                return Connection::open(*engine, url)?.rows(&format!("SELECT {columns} FROM {table}"));
            }
            Form::Documents(tables) if tables.contains_key(table) => {
                lines.write_all(tables[table].as_bytes())?;
                format!("read_ndjson('{}', sample_size = -1)", lines.path().display())
            }
            _ => return Ok(Vec::new()),
        };
        let query = format!("SELECT {columns} FROM {from}");
        let lines = duckdb(&format!(
            "SELECT to_json(list_value(*COLUMNS(*))) FROM (SELECT COLUMNS(*)::TEXT FROM ({query}))"
        ))?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }
}

fn archive_table(table: &str) -> String {
    format!("{}_archive", table.replace('.', "_"))
}

/// Runs SQL in DuckDB, and returns a line for each row.
pub fn duckdb(sql: &str) -> Result<String> {
    let offline = "SET autoinstall_known_extensions = false";
    run_tool(Command::new("duckdb").args([
        "-init",
        "/dev/null",
        "-noheader",
        "-list",
        "-c",
        offline,
        "-c",
        sql,
    ]))
}
