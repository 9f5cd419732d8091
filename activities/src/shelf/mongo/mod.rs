//! MongoDB and Amazon DocumentDB: a document for each root. It takes no transaction, and only plain operators.

mod document;
mod objects;
mod value;

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Counts, FaultKind, Manifest};
use futures::TryStreamExt;
use mongodb::bson::{Document, doc};
use mongodb::error::{Error, ErrorKind, WriteFailure};
use mongodb::options::{ClientOptions, ReadPreference, WriteConcern};
use mongodb::{Client, Collection, Database, IndexModel};

use super::{JOB, Lot, OBJECTS, RECORD, SEGMENT, Shelf};
use crate::connection::{Connection, with_escaped_login};
use crate::fault::Setback;
use crate::format::{Stored, staged_key};
pub use document::MOST_ROW_BYTES;
use document::{ROWS, documents, field_name, lot_of};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// The driver sets no limit of its own on a request.
const REQUEST_DEADLINE: Duration = Duration::from_secs(90);
const DUPLICATE_KEY: i32 = 11_000;

/// Holds a password, so it has no `Debug`.
pub struct MongoAddress {
    name: String,
    url: String,
    /// Without credentials or options.
    pub address: String,
}

impl MongoAddress {
    pub fn resolve(connection: &Connection) -> Result<Self> {
        let url = with_escaped_login(&connection.expand()?);
        let (scheme, rest) = url.split('?').next().and_then(|url| url.split_once("://")).unwrap_or_default();
        let place = rest.rsplit('@').next().unwrap_or_default().replace("localhost", "127.0.0.1");
        if place.split_once('/').is_none_or(|(_, database)| database.is_empty()) {
            return Err(connection.wrong("names no database; write mongodb://HOST/DATABASE").into());
        }
        Ok(Self { name: connection.name.clone(), address: format!("{scheme}://{place}"), url })
    }
}

pub struct Mongo {
    database: Database,
    name: String,
    job: String,
}

impl Mongo {
    pub async fn connect(address: &MongoAddress, job: &str) -> Result<Self> {
        let name = address.name.clone();
        // The driver's message may quote the URL.
        let wrong = || {
            FaultKind::Usage
                .because(format!("connection `{name}` is not a valid URL; check its hosts and options"))
        };
        let mut options = ClientOptions::parse(&address.url).await.map_err(|error| match *error.kind {
            ErrorKind::InvalidArgument { .. } => wrong().into(),
            _ => fault(&error).context(format!("connection `{name}`")),
        })?;
        // What is read back must be what a failover keeps. DocumentDB refuses retryable writes.
        options.write_concern =
            Some(WriteConcern::builder().w(mongodb::options::Acknowledgment::Majority).journal(true).build());
        (options.selection_criteria, options.retry_writes) =
            (Some(ReadPreference::Primary.into()), Some(false));
        options.server_selection_timeout.get_or_insert(CONNECT_DEADLINE);
        let database = Client::with_options(options)
            .ok()
            .and_then(|client| client.default_database())
            .ok_or_else(wrong)?;
        Ok(Self { database, name, job: job.to_owned() })
    }

    async fn call<T>(&self, request: impl IntoFuture<Output = Result<T, Error>>) -> Result<T> {
        let answer = tokio::time::timeout(REQUEST_DEADLINE, request).await;
        let answer = answer.unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()));
        answer.map_err(|error| fault(&error)).with_context(|| format!("connection `{}`", self.name))
    }

    async fn find(&self, collection: &Collection<Document>, filter: Document) -> Result<Vec<Document>> {
        self.call(async { collection.find(filter).await?.try_collect().await }).await
    }

    /// False if any of their keys was taken. The others are inserted all the same.
    async fn insert(&self, collection: &Collection<Document>, documents: &[Document]) -> Result<bool> {
        let insert = async {
            match collection.insert_many(documents).ordered(false).await {
                Err(error)
                    if codes(&error).is_some_and(|codes| codes.iter().all(|code| *code == DUPLICATE_KEY)) =>
                {
                    Ok(false)
                }
                inserted => inserted.map(|_| true),
            }
        };
        self.call(insert).await
    }

    fn collection(&self, manifest: &Manifest) -> Collection<Document> {
        self.database.collection(&manifest.collection)
    }
}

/// The server's own codes for an error.
fn codes(error: &Error) -> Option<Vec<i32>> {
    Some(match &*error.kind {
        ErrorKind::Command(error) => vec![error.code],
        ErrorKind::Write(WriteFailure::WriteError(error)) => vec![error.code],
        ErrorKind::Write(WriteFailure::WriteConcernError(error)) => vec![error.code],
        ErrorKind::InsertMany(error) => {
            let refused = error.write_errors.iter().flatten().map(|error| error.code);
            refused.chain(error.write_concern_error.as_ref().map(|error| error.code)).collect()
        }
        _ => return None,
    })
}

/// A server's message may quote a document, so only its code is passed on.
fn fault(error: &Error) -> anyhow::Error {
    let code = codes(error).and_then(|codes| codes.into_iter().find(|code| *code != DUPLICATE_KEY));
    let fault = match (&*error.kind, code) {
        (ErrorKind::Authentication { .. }, _) => FaultKind::Blocked
            .because("MongoDB refuses the login; check the user, the password and authSource"),
        (_, Some(13)) => {
            FaultKind::Blocked.because("MongoDB does not allow it; grant the user readWrite on the database")
        }
        (_, Some(121)) => {
            return Setback::Conflict("the collection's validator refuses a document".into()).into();
        }
        // Unreachable, timed out, shutting down, stepping down, interrupted, or busy with the same index.
        (
            _,
            Some(
                code @ (6
                | 7
                | 43
                | 50
                | 64
                | 89
                | 91
                | 112
                | 189
                | 262
                | 276
                | 9001
                | 10107
                | 11600..=11602
                | 13435
                | 13436),
            ),
        ) => FaultKind::Transient.because(format!("MongoDB is not available (error {code})")),
        (_, Some(code)) => {
            FaultKind::Blocked.because(format!("MongoDB answered with error {code}; its log has the text"))
        }
        (
            ErrorKind::Io(_)
            | ErrorKind::ServerSelection { .. }
            | ErrorKind::ConnectionPoolCleared { .. }
            | ErrorKind::DnsResolve { .. },
            _,
        ) => FaultKind::Transient.because(
            "cannot reach MongoDB; check that it is up, and the connection's hosts and TLS settings",
        ),
        _ => FaultKind::Blocked
            .because("the MongoDB driver refused a request; check the connection's TLS files and options"),
    };
    fault.into()
}

fn among(job: &str, stored: &Stored<'_>, families: &[i64]) -> Document {
    doc! { SEGMENT: &stored.segment, JOB: job, RECORD: { "$in": families } }
}

#[async_trait]
impl Shelf for Mongo {
    async fn refusals(&self, manifest: &Manifest) -> Result<Vec<String>> {
        let name = &manifest.collection;
        if name.is_empty()
            || name.contains(['$', '\0'])
            || name.starts_with('.')
            || name.starts_with("system.")
            || name == OBJECTS
        {
            return Ok(vec![format!(
                "`{name}` cannot be the name of a collection; give the job a `collection`"
            )]);
        }
        let listed = self
            .call(self.database.run_command(doc! { "listCollections": 1, "filter": { "name": name } }))
            .await?;
        let listed = listed.get_document("cursor")?.get_array("firstBatch")?;
        let Some(found) = listed.first().and_then(|found| found.as_document()) else { return Ok(Vec::new()) };
        let options = found.get_document("options").cloned().unwrap_or_default();
        let has = |option: &&str| options.get(option).is_some_and(|value| value.as_bool() != Some(false));
        let mut unfit = Vec::from_iter(
            ["capped", "validator", "viewOn", "timeseries", "expireAfterSeconds"].into_iter().filter(has),
        );
        if unfit.is_empty() {
            let indexes: Vec<_> = self
                .call(async { self.collection(manifest).list_indexes().await?.try_collect().await })
                .await?;
            for options in indexes
                .into_iter()
                .filter_map(|index| index.options)
                .filter(|it| it.name.as_deref() != Some("_id_"))
            {
                unfit.extend(
                    options
                        .expire_after
                        .map(|_| "a TTL index")
                        .or((options.unique == Some(true)).then_some("a unique index")),
                );
            }
        }
        let refusal = |what| {
            format!(
                "the collection `{name}` has {what}, so it may drop or refuse records; remove that, or name another `collection`"
            )
        };
        Ok(unfit.into_iter().map(refusal).collect())
    }

    async fn prepare(&self, manifest: &Manifest) -> Result<()> {
        crate::tree::Findings { refusals: self.refusals(manifest).await?, warnings: Vec::new() }
            .ensure_safe()?;
        let key = manifest.tree.iter().flat_map(|tree| tree.root().record_key());
        let key: Document = key.map(|name| (field_name(name).into_owned(), 1.into())).collect();
        for keys in [doc! { SEGMENT: 1, RECORD: 1 }, key].into_iter().filter(|keys| !keys.is_empty()) {
            let collection = self.collection(manifest);
            let create = async {
                match collection.create_index(IndexModel::builder().keys(keys).build()).await {
                    // The collection has it already, under another name or with other options.
                    Err(error) if matches!(codes(&error).as_deref(), Some([85 | 86])) => Ok(()),
                    created => created.map(drop),
                }
            };
            self.call(create).await?;
        }
        Ok(())
    }

    /// Among the segment's staged objects, where what a crash leaves is cleared away.
    async fn rehearse(&self, stored: &Stored<'_>, lot: &Lot) -> Result<Lot> {
        let staged =
            staged_key(&stored.segment, stored.manifest.files.first().context("a segment has a file")?);
        let upload = format!("{:016x}", fastrand::u64(..));
        let parts = documents(&self.job, stored, lot)?.into_iter().zip(0..);
        let parts = parts
            .map(|(document, part)| doc! { "_id": self.part_id(&staged, &upload, part), "data": document });
        self.insert(&self.objects(), &parts.collect::<Vec<_>>()).await?;
        let trial = self.parts(&staged, &upload, 0..=u32::MAX.into());
        let read = self.find(&self.objects(), trial.clone()).await?;
        self.call(self.objects().delete_many(trial)).await?;
        lot_of(stored, read.iter().filter_map(|part| part.get_document("data").ok()))
    }

    async fn put(&self, stored: &Stored<'_>, lot: &Lot, staged: &str) -> Result<()> {
        if self.head(staged).await?.is_some() {
            self.insert(&self.collection(&stored.manifest), &documents(&self.job, stored, lot)?).await?;
        }
        Ok(())
    }

    async fn read(&self, stored: &Stored<'_>, families: &[i64]) -> Result<Lot> {
        lot_of(
            stored,
            &self.find(&self.collection(&stored.manifest), among(&self.job, stored, families)).await?,
        )
    }

    async fn remove(&self, stored: &Stored<'_>, families: &[i64]) -> Result<()> {
        self.call(self.collection(&stored.manifest).delete_many(among(&self.job, stored, families)))
            .await
            .map(drop)
    }

    fn places(&self, manifest: &Manifest) -> Vec<String> {
        manifest.tree.iter().flat_map(|tree| &tree.tables).map(|_| manifest.collection.clone()).collect()
    }

    async fn segments(&self, place: &str) -> Result<Vec<String>> {
        let segments =
            self.call(self.database.collection::<Document>(place).distinct(SEGMENT, doc! {})).await?;
        Ok(segments.iter().filter_map(|segment| segment.as_str().map(str::to_owned)).collect())
    }

    async fn count(&self, place: &str, segment: &str) -> Result<Counts> {
        let collection = self.database.collection::<Document>(place);
        let sums = [
            doc! { "$match": { SEGMENT: segment } },
            doc! { "$group": { "_id": format!("${JOB}"), "rows": { "$sum": format!("${ROWS}") } } },
        ];
        let sums: Vec<_> = self.call(async { collection.aggregate(sums).await?.try_collect().await }).await?;
        let count = |sum: &Document| {
            Some((sum.get_str("_id").ok()?.to_owned(), value::whole(sum.get("rows")?)? as u64))
        };
        Ok(sums.iter().filter_map(count).collect())
    }
}
