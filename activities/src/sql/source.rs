//! A database's address, resolved from its connection.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use super::db::Session;
use super::{Dialect, mysql, postgres, sqlite};
use crate::connection::{Connection, server_url};
use crate::fleet::Level;

#[async_trait]
pub(super) trait Connector: Send + Sync {
    async fn connect(&self) -> sqlx::Result<(Box<dyn Session>, &'static dyn Dialect)>;
}

#[derive(Clone)]
pub struct Source {
    pub name: String,
    /// The URL without credentials or options.
    pub address: String,
    /// Host and port, or SQLite's file.
    pub server: String,
    /// The shard of a fleet, which takes the place of the default schema.
    pub schema: Option<String>,
    pub connection: Connection,
    pub(super) connector: Arc<dyn Connector>,
}

impl Source {
    pub fn resolve(connection: &Connection) -> Result<Self> {
        if connection.is_fleet() {
            return Err(connection.needs_a_shard().into());
        }
        let (text, part) = (connection.expand()?, connection.part());
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        // A fleet's server is asked for its databases from one that it always has.
        let server = |scheme: &str, default_port: u16, has_schemas: bool, lobby: &str| {
            let wrong = || connection.wrong("is not a valid URL; check its host and port");
            let mut url = server_url(&text).ok_or_else(wrong)?;
            let database = match part.filter(|(level, _)| *level == Level::Databases || !has_schemas) {
                Some((_, None)) if url.path().len() < 2 => Some(lobby),
                part => part.and_then(|(_, database)| database),
            };
            if let Some(database) = database {
                url.path_segments_mut().map_err(|()| wrong())?.clear().push(database);
                // The driver would take this option over the path.
                let options =
                    Vec::from_iter(url.query_pairs().into_owned().filter(|(name, _)| name != "dbname"));
                url.query_pairs_mut().clear().extend_pairs(options);
            }
            let host = url.host_str().unwrap_or_default().to_lowercase().replace("localhost", "127.0.0.1");
            let address = format!("{scheme}://{host}:{}{}", url.port().unwrap_or(default_port), url.path());
            anyhow::Ok((url, address))
        };
        let mut schema = None;
        // The driver's message may quote the URL.
        let wrong_option =
            |_| connection.wrong("has an option that is not valid; check what follows the `?` in its URL");
        let (connector, address): (Arc<dyn Connector>, _) = match scheme.to_lowercase().as_str() {
            "postgres" | "postgresql" => {
                let (url, mut address) = server("postgres", 5432, true, "postgres")?;
                if let Some((Level::Schemas, Some(name))) = part {
                    (schema, address) = (Some(name.to_owned()), format!("{address}#{name}"));
                }
                (Arc::new(postgres::options(&url).map_err(wrong_option)?), address)
            }
            "mysql" | "mariadb" => {
                let (url, address) = server("mysql", 3306, false, "information_schema")?;
                if url.path().len() < 2 {
                    return Err(connection.wrong("names no database; end its URL with /DATABASE").into());
                }
                (Arc::new(mysql::options(&url).map_err(wrong_option)?), address)
            }
            "sqlite" if part.is_some() => {
                return Err(connection.wrong("is SQLite, which has no `databases` or `schemas`").into());
            }
            "sqlite" => {
                let path =
                    connection.base.join(rest.trim_start_matches("//").split('?').next().unwrap_or_default());
                let missing =
                    |_| connection.wrong(&format!("names {}, which does not exist", path.display()));
                let path = path.canonicalize().map_err(missing)?;
                (Arc::new(sqlite::options(&path)), format!("sqlite://{}", path.display()))
            }
            _ => {
                return Err(connection
                    .wrong("is not a database; `source` takes postgres://, mysql:// or sqlite://")
                    .into());
            }
        };
        let place = address.split_once("://").unwrap_or_default().1;
        let server =
            place.split(['/', '#']).next().filter(|host| !host.is_empty()).unwrap_or(place).to_owned();
        Ok(Self {
            name: connection.name.clone(),
            address,
            server,
            schema,
            connection: connection.clone(),
            connector,
        })
    }
}
