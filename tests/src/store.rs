//! A store that belongs to one test.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::archive::Form;
use crate::{Archive, Database, Engine, Mongo, Servers, run_tool, snapshot, unique_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    Folder,
    S3,
    /// Archive tables in a database of their own, which must be of the source's engine.
    Sql(Engine),
    Mongo,
}

pub struct Store {
    /// The store itself, or the mirror of its objects.
    folder: TempDir,
    s3: Option<S3Prefix>,
    pub tables: Option<Database>,
    pub mongo: Option<Mongo>,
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
        let tables =
            if let StoreKind::Sql(engine) = kind { Some(Database::on(servers, engine)?) } else { None };
        let mongo = (kind == StoreKind::Mongo).then(|| Mongo::new(servers)).transpose()?;
        Ok(Self { folder: TempDir::with_prefix("drumlin-store.")?, s3, tables, mongo })
    }

    /// What a job file calls it.
    pub fn url(&self) -> String {
        match (&self.s3, &self.tables, &self.mongo) {
            (Some(s3), ..) => format!("s3://{}", s3.bucket_and_prefix),
            (_, Some(tables), _) => tables.source_url().into(),
            (.., Some(mongo)) => mongo.url.clone(),
            _ => self.folder.path().display().to_string(),
        }
    }

    /// What MinIO's client says of each object.
    pub fn describe_objects(&self) -> Result<Vec<serde_json::Value>> {
        let lines =
            run_tool(&mut self.s3.as_ref().context("not S3")?.client(&["stat", "--recursive", "--json"]))?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    /// A job's files as they are now. Those in S3 are copied first, so that DuckDB needs no extension.
    /// The objects in a database appear as empty files.
    pub fn archive(&self, job: &str) -> Result<Archive> {
        let mut archive = Archive::in_folder(self.folder.path().join(job));
        if self.s3.is_some() || self.tables.is_some() || self.mongo.is_some() {
            fs::remove_dir_all(&self.folder)?;
            fs::create_dir(&self.folder)?;
        }
        let mut objects = Vec::new();
        if let Some(s3) = &self.s3
            && !run_tool(&mut s3.client(&["ls"]))?.is_empty()
        {
            run_tool(s3.client(&["mirror"]).arg(self.folder.path()))?;
        }
        if let Some(database) = &self.tables {
            let mut connection = database.connect()?;
            let tables = Vec::from_iter(snapshot::tables(database.engine, &mut connection)?.into_keys());
            if tables.iter().any(|table| table == "drumlin_objects") {
                objects = connection
                    .texts::<1>(&format!("SELECT path FROM drumlin_objects WHERE job = '{job}'"))?
                    .concat();
            }
            archive.form = Form::Tables(database.engine, database.url.to_string(), tables);
        }
        if let Some(mongo) = &self.mongo {
            objects = mongo.objects(job)?;
            archive.form = Form::Documents(mongo.rows(job)?);
        }
        for path in objects.iter().map(|path| archive.folder.join(path)) {
            fs::create_dir_all(path.parent().context("an object is in a folder")?)?;
            fs::write(path, "")?;
        }
        Ok(archive)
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
