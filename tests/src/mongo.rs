//! A MongoDB database that belongs to one test, and is dropped with it.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::TryStreamExt;
use mongodb::Client;
use mongodb::bson::{Bson, Document, doc};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::connection::RUNTIME;
use crate::{Servers, unique_name};

const OBJECTS: &str = "drumlin_objects";

pub struct Mongo {
    pub url: String,
    database: mongodb::Database,
}

impl Mongo {
    pub(crate) fn new(servers: &Servers) -> Result<Self> {
        let name = unique_name("test");
        let url = format!("{}{name}", servers.export("DRUMLIN_TEST_MONGODB_URL")?);
        Ok(Self { database: RUNTIME.block_on(Client::with_uri_str(&url))?.database(&name), url })
    }

    pub fn command(&self, command: Document) -> Result<Document> {
        Ok(RUNTIME.block_on(async { self.database.run_command(command).await })?)
    }

    pub fn find(&self, collection: &str, filter: Document) -> Result<Vec<Document>> {
        Ok(RUNTIME.block_on(async {
            self.database.collection(collection).find(filter).await?.try_collect().await
        })?)
    }

    pub(crate) fn objects(&self, job: &str) -> Result<Vec<String>> {
        let ids = RUNTIME.block_on(async {
            self.database.collection::<Document>(OBJECTS).distinct("_id", doc! {}).await
        })?;
        Ok(ids
            .iter()
            .filter_map(|id| Some(id.as_str()?.strip_prefix(job)?.strip_prefix('/')?.to_owned()))
            .collect())
    }

    /// The job's documents taken apart: for each table, a line of JSON for each row.
    pub(crate) fn rows(&self, job: &str) -> Result<BTreeMap<String, String>> {
        let mut tables = BTreeMap::new();
        for collection in RUNTIME.block_on(async { self.database.list_collection_names().await })? {
            for document in self.find(&collection, doc! { "drumlin_job": job })? {
                take_apart(
                    document.get_str("drumlin_table")?,
                    document.get_i64("drumlin_record")?,
                    &document,
                    &mut tables,
                );
            }
        }
        Ok(tables)
    }
}

fn take_apart(table: &str, family: i64, document: &Document, tables: &mut BTreeMap<String, String>) {
    let mut row = Map::from_iter([("drumlin_family".to_owned(), family.into())]);
    for (name, value) in document {
        let name = percent_decode_str(name).decode_utf8_lossy();
        let text = match value {
            Bson::Array(children) => {
                children
                    .iter()
                    .filter_map(Bson::as_document)
                    .for_each(|child| take_apart(&name, family, child, tables));
                continue;
            }
            Bson::Null => None,
            // Longer than DuckDB takes a line to be, and no key.
            Bson::Binary(_) | Bson::Document(_) => continue,
            Bson::String(text) => Some(text.chars().take(10_000).collect()),
            Bson::DateTime(time) => {
                time.try_to_rfc3339_string().ok().map(|time| time.replace('T', " ").replace('Z', ""))
            }
            other => Some(other.to_string()),
        };
        row.insert(name.into_owned(), text.into());
    }
    *tables.entry(table.to_owned()).or_default() += &format!("{}\n", Value::Object(row));
}

impl Drop for Mongo {
    fn drop(&mut self) {
        self.command(doc! { "dropDatabase": 1 }).ok();
    }
}
