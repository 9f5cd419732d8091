//! A store that belongs to one test, and its archive as an outside reader sees it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use percent_encoding::percent_decode_str;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::{Row, Servers, run_tool, unique_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    Folder,
    S3,
}

pub struct Store {
    /// The store itself, or the mirror of its objects.
    folder: TempDir,
    s3: Option<S3Prefix>,
}

struct S3Prefix {
    bucket_and_prefix: String,
    /// The endpoint with its keys, as MinIO's client takes it.
    host: String,
    client_settings: TempDir,
}

impl Store {
    pub fn new(servers: &Servers, kind: StoreKind) -> Result<Self> {
        let s3 = (kind == StoreKind::S3).then(|| S3Prefix::new(servers)).transpose()?;
        Ok(Self { folder: TempDir::with_prefix("drumlin-store.")?, s3 })
    }

    /// What a job file calls it.
    pub fn url(&self) -> String {
        match &self.s3 {
            Some(s3) => format!("s3://{}", s3.bucket_and_prefix),
            None => self.folder.path().display().to_string(),
        }
    }

    /// A job's files as they are now. Those in S3 are copied first, so that DuckDB needs no extension.
    pub fn archive(&self, job: &str) -> Result<Archive> {
        if let Some(s3) = &self.s3 {
            std::fs::remove_dir_all(&self.folder)?;
            std::fs::create_dir(&self.folder)?;
            if !run_tool(&mut s3.client(&["ls"]))?.is_empty() {
                run_tool(s3.client(&["mirror"]).arg(self.folder.path()))?;
            }
        }
        Ok(Archive { folder: self.folder.path().join(job) })
    }
}

impl S3Prefix {
    fn new(servers: &Servers) -> Result<Self> {
        let (key, secret) = (servers.export("AWS_ACCESS_KEY_ID")?, servers.export("AWS_SECRET_ACCESS_KEY")?);
        Ok(Self {
            bucket_and_prefix: format!(
                "{}/{}",
                servers.export("DRUMLIN_TEST_S3_BUCKET")?,
                unique_name("store")
            ),
            host: servers.export("AWS_ENDPOINT_URL")?.replace("://", &format!("://{key}:{secret}@")),
            client_settings: TempDir::with_prefix("drumlin-mc.")?,
        })
    }

    fn client(&self, action: &[&str]) -> Command {
        let mut mc = Command::new("mc");
        mc.env("MC_HOST_minio", &self.host)
            .arg("--quiet")
            .arg("--config-dir")
            .arg(self.client_settings.path());
        mc.args(action).arg(format!("minio/{}/", self.bucket_and_prefix));
        mc
    }
}

impl Drop for S3Prefix {
    fn drop(&mut self) {
        self.client(&["rm", "--recursive", "--force"]).output().ok();
    }
}

pub struct Archive {
    pub folder: PathBuf,
}

impl Archive {
    /// Every file under one of the archive's folders, such as a table's; under all of them for "".
    pub fn files(&self, under: &str) -> Vec<PathBuf> {
        let entries = WalkDir::new(self.folder.join(under)).sort_by_file_name().into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
    }

    /// The folder of a table, whose name may be escaped.
    pub fn folder_of(&self, table: &str) -> String {
        let folders = self.folder.read_dir().into_iter().flatten().flatten();
        let mut names = folders.filter_map(|folder| folder.file_name().into_string().ok());
        let is_of_table = |name: &String| name != "_drumlin" && percent_decode_str(name).eq(table.bytes());
        names.find(is_of_table).unwrap_or_else(|| unique_name("absent"))
    }

    /// What DuckDB finds in a table's published files, which also have the columns of their folders.
    pub fn rows(&self, table: &str, columns: &str) -> Result<Vec<Row>> {
        if self.files(table).is_empty() {
            return Ok(Vec::new());
        }
        let files = self.folder.join(table).join("*/*/*.parquet").display().to_string().replace('\'', "''");
        let query = format!("SELECT {columns} FROM read_parquet('{files}', union_by_name = true)");
        let lines = duckdb(&format!(
            "SELECT to_json(list_value(*COLUMNS(*))) FROM (SELECT COLUMNS(*)::TEXT FROM ({query}))"
        ))?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }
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
