//! The options of a job that keeps an archive, and the place where it keeps it.

use std::sync::Arc;

use anyhow::Result;
use drumlin_proto::FaultKind;
use itertools::Itertools;
use jiff::Timestamp;

use crate::connection::Connection;
use crate::format::{Archive, escaped};
use crate::job::Job;
use crate::shelf::{self, Mongo, MongoAddress, SqlTables};
use crate::sql::Source;
use crate::store::{Storage, Store, StoreAddress};

#[derive(Clone, Default)]
pub struct Archiving {
    /// Columns of the root table by which records can be looked up, besides its key.
    pub lookup: Vec<String>,
    /// The rows are copied, and stay in the source.
    pub copies_only: bool,
    /// Columns that are left out: `column` of the root table, or `table.column`.
    pub exclude: Vec<String>,
    /// In MongoDB, if it is not named after the job's table.
    pub collection: Option<String>,
    pub storage: Storage,
    /// Another job takes rows out of this one's archive tables.
    pub is_drained: bool,
    /// Every connection of the job file, for a restore to copy into.
    pub connections: Vec<Connection>,
}

impl Archiving {
    /// The options that decide what leaves and where it goes.
    pub(crate) fn definition(&self) -> [(&'static str, String); 3] {
        [
            ("delete", if self.copies_only { "false" } else { "" }.to_owned()),
            ("exclude", self.exclude.iter().sorted().join(", ")),
            ("collection", self.collection.clone().unwrap_or_default()),
        ]
    }
}

pub(crate) enum Destination {
    Store(StoreAddress),
    Tables(Box<Source>),
    Documents(MongoAddress),
}

impl Destination {
    pub fn resolve(connection: &Connection) -> Result<Self> {
        let text = connection.expand()?;
        Ok(match text.split_once(':').unwrap_or_default().0.to_lowercase().as_str() {
            "mongodb" | "mongodb+srv" => Self::Documents(MongoAddress::resolve(connection)?),
            "postgres" | "postgresql" | "mysql" | "mariadb" | "sqlite" => {
                Self::Tables(Source::resolve(connection)?.into())
            }
            _ => Self::Store(StoreAddress::resolve(connection)?),
        })
    }

    /// Without credentials.
    pub fn address(&self) -> String {
        match self {
            Self::Store(address) => address.to_string(),
            Self::Tables(source) => source.address.clone(),
            Self::Documents(mongo) => mongo.address.clone(),
        }
    }

    async fn open(self, job: &Job) -> Result<Archive> {
        let (address, name) = (self.address(), &job.owner());
        Ok(match self {
            Self::Store(store) => {
                let store = Store::open(&store, &job.name, &job.archiving.storage).await;
                Archive::new(store.of_shard(escaped(&job.shard())), None)
            }
            Self::Tables(source) => {
                let tables = Arc::new(SqlTables::connect(&source, name).await?);
                Archive::new(Store::new(tables.clone(), address, name), Some(tables))
            }
            Self::Documents(mongo) => {
                let mongo = Arc::new(Mongo::connect(&mongo, name).await?);
                Archive::new(Store::new(mongo.clone(), address, name), Some(mongo))
            }
        })
    }
}

impl Job {
    pub(crate) fn destination(&self) -> Result<Destination> {
        let (to, Archiving { collection, storage, .. }) = (self.to()?, &self.archiving);
        let destination = Destination::resolve(to)?;
        let is_s3 = matches!(destination, Destination::Store(StoreAddress::S3 { .. }));
        if !is_s3 && (storage.kms_key.is_some() || storage.class.is_some()) {
            return Err(to.wrong("is not S3, so the job can have no `kms_key` or `storage_class`").into());
        }
        if collection.is_some() && !matches!(destination, Destination::Documents(_)) {
            return Err(to.wrong("is not MongoDB, so the job can have no `collection`").into());
        }
        Ok(destination)
    }

    pub(crate) async fn archive(&self) -> Result<Archive> {
        self.destination()?.open(self).await
    }

    /// Makes the job's shard known to those who read its fleet's archive.
    pub(crate) async fn enrol(&self) -> Result<()> {
        match self.whole_fleet().filter(|_| !self.archives_in_place()) {
            Some(fleet) => fleet.archive().await?.enrol(&self.shard()).await,
            None => Ok(()),
        }
    }

    /// The archive that a segment was opened in, which the job may since have been pointed away from.
    pub(crate) async fn archive_at(&self, address: &str) -> Result<Archive> {
        let known = self.to().into_iter().chain(&self.archiving.connections);
        let mut known = known.filter_map(|connection| Destination::resolve(connection).ok());
        let destination = known.find(|known| known.address() == address);
        let gone =
            format!("a segment is open in {address}; keep that among the [connections] until it is settled");
        let destination = destination.or(StoreAddress::parse(address).map(Destination::Store));
        destination.ok_or(FaultKind::Blocked.because(gone))?.open(self).await
    }

    /// Where the job's documents go. Empty unless that is MongoDB.
    pub(crate) fn collection(&self) -> Result<String> {
        Ok(match self.destination()? {
            Destination::Documents(_) => {
                self.archiving.collection.clone().unwrap_or(self.table.replace(['.', '$'], "_"))
            }
            _ => String::new(),
        })
    }

    /// What the manifests of a run say, if it deletes nothing.
    pub(crate) fn copied_as_of(&self, as_of: Timestamp) -> String {
        if self.archiving.copies_only { as_of.to_string() } else { String::new() }
    }

    /// Whether this job archives the archive tables of `other`.
    pub fn drains(&self, other: &Job) -> bool {
        self.to().is_ok()
            && !self.archiving.copies_only
            && other.to().is_ok_and(|to| to.template == self.source.template)
            && self.table == shelf::archive_name(&other.table)
    }
}
