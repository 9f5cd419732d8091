//! A database that belongs to one test, and is dropped with it.

use std::io::{Seek, Write};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use url::Url;

use crate::{Connection, Engine, Servers, Snapshot, run_tool, unique_name};

const ACCOUNT_PASSWORD: &str = "account-secret";

pub struct Database {
    pub engine: Engine,
    pub name: String,
    /// Signs in with every privilege.
    pub url: Url,
    place: Place,
}

enum Place {
    Server(Url),
    Folder { _removed_on_drop: TempDir },
}

impl Database {
    pub fn new(engine: Engine) -> Result<Self> {
        Self::on(&Servers::shared(), engine)
    }

    pub fn on(servers: &Servers, engine: Engine) -> Result<Self> {
        if engine != Engine::Sqlite {
            let variable = format!("DRUMLIN_TEST_{}_URL", engine.name().to_uppercase());
            return Self::create(engine, servers.export(&variable)?.parse()?, unique_name("test"), "");
        }
        let (name, folder) = (unique_name("test"), TempDir::with_prefix("drumlin-sqlite.")?);
        let file = folder.path().join(&name).with_extension("db");
        std::fs::File::create(&file)?;
        let url = format!("sqlite://{}", file.display()).parse()?;
        Ok(Self { engine, name, url, place: Place::Folder { _removed_on_drop: folder } })
    }

    /// A copy of a PostgreSQL database's files, which is much quicker than loading it again.
    pub fn copy(&self) -> Result<Self> {
        let (Engine::Postgres, Place::Server(server)) = (self.engine, &self.place) else {
            anyhow::bail!("only PostgreSQL copies a database");
        };
        Self::create(
            self.engine,
            server.clone(),
            unique_name("test"),
            &format!("TEMPLATE {} STRATEGY FILE_COPY", self.name),
        )
    }

    /// Another on the same server.
    pub fn sibling(&self, name: String) -> Result<Self> {
        let Place::Server(server) = &self.place else { anyhow::bail!("SQLite has no server") };
        Self::create(self.engine, server.clone(), name, "")
    }

    fn create(engine: Engine, server: Url, name: String, options: &str) -> Result<Self> {
        Connection::open(engine, server.as_str())?.execute(&format!("CREATE DATABASE {name} {options}"))?;
        let url = server.join(&name)?;
        Ok(Self { engine, name, url, place: Place::Server(server) })
    }

    /// A second schema that a test may create. Snapshots cover it, and it goes with the database.
    pub fn other_schema(&self) -> String {
        format!("{}_other", self.name)
    }

    /// The URL that the product is given: through PgBouncer, if the tests run beside it.
    pub fn source_url(&self) -> Url {
        let mut url = self.url.clone();
        if let (Engine::Postgres, Ok(port)) = (self.engine, std::env::var("DRUMLIN_TEST_PGBOUNCER_PORT")) {
            url.set_port(port.parse().ok()).expect("a server's URL");
        }
        url
    }

    /// A session of its own, for transactions and for many statements in a row.
    pub fn connect(&self) -> Result<Connection> {
        Connection::open(self.engine, self.url.as_str())
    }

    pub fn execute(&self, sql: &str) -> Result<u64> {
        self.connect()?.execute(sql)
    }

    pub fn count(&self, from: &str) -> Result<u64> {
        self.connect()?.count(from)
    }

    /// The tables and triggers that a job has made for a while, and its ledger's entries of them.
    pub fn leftovers(&self) -> Result<Vec<String>> {
        let names = match self.engine {
            Engine::Postgres => "SELECT tablename::text AS name FROM pg_tables",
            Engine::MySql => {
                "SELECT table_name AS name FROM information_schema.tables WHERE table_schema = database()
                 UNION ALL SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = database()"
            }
            Engine::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table'",
        };
        let mut connection = self.connect()?;
        let mut left = connection.texts::<1>(names)?.concat();
        left.retain(|name| name.starts_with("drumlin_") && name != "drumlin_ledger");
        left.extend(
            connection.texts::<1>("SELECT detail FROM drumlin_ledger WHERE segment = 'aside'")?.concat(),
        );
        Ok(left)
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::take(self)
    }

    /// Runs the text of a SQL file through the engine's own client, which knows `DELIMITER` and `\copy`.
    pub fn run_script(&self, script: &str) -> Result<()> {
        let mut client = match self.engine {
            Engine::Sqlite => return self.execute(script).map(drop),
            Engine::Postgres => {
                let mut psql = Command::new("psql");
                psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", self.url.as_str()]);
                psql.env("PGCLIENTENCODING", "UTF8");
                psql
            }
            Engine::MySql => {
                let mut mysql = Command::new("mysql");
                mysql.args([
                    "--no-defaults",
                    "--default-character-set=utf8mb4",
                    "--host=127.0.0.1",
                    &self.name,
                ]);
                mysql.args(self.mysql_login());
                mysql
            }
        };
        let mut input = tempfile::tempfile()?;
        input.write_all(script.as_bytes())?;
        input.rewind()?;
        run_tool(client.stdin(input)).map(drop)
    }

    /// The options by which MySQL's command-line tools sign in.
    pub fn mysql_login(&self) -> [String; 3] {
        [
            format!("--port={}", self.url.port().unwrap_or_default()),
            format!("--user={}", self.url.username()),
            format!("--password={}", self.url.password().unwrap_or_default()),
        ]
    }

    /// An account with `privileges` on every table, which may also create the ledger.
    pub fn account(&self, privileges: &str) -> Result<Url> {
        let name = &self.name;
        self.account_with(&match self.engine {
            Engine::Postgres => format!(
                "GRANT CREATE ON SCHEMA public TO {name};
                 GRANT {privileges} ON ALL TABLES IN SCHEMA public TO {name}"
            ),
            _ => format!("GRANT CREATE, {privileges} ON {name}.* TO {name}"),
        })
    }

    /// Makes this database's one extra account, which has its name, runs `grants`, and returns its URL.
    pub fn account_with(&self, grants: &str) -> Result<Url> {
        let name = &self.name;
        self.execute(&match self.engine {
            Engine::Postgres => format!(
                "DO $$ BEGIN CREATE USER {name} PASSWORD '{ACCOUNT_PASSWORD}';
                 EXCEPTION WHEN duplicate_object THEN END $$; {grants}"
            ),
            Engine::MySql => format!(
                "CREATE USER IF NOT EXISTS {name} IDENTIFIED BY '{ACCOUNT_PASSWORD}'; {grants};
                 /*M! GRANT PROCESS ON *.* TO {name} */"
            ),
            Engine::Sqlite => anyhow::bail!("SQLite has no accounts"),
        })?;
        Ok(self.url_as(name, ACCOUNT_PASSWORD))
    }

    pub fn url_as(&self, user: &str, password: &str) -> Url {
        let mut url = self.source_url();
        url.set_username(user).and_then(|()| url.set_password(Some(password))).expect("a server's URL");
        url
    }

    fn remove_from(&self, server: &Url) -> Result<u64> {
        let mut connection = Connection::open(self.engine, server.as_str())?;
        let (name, other) = (&self.name, self.other_schema());
        connection.execute(&match self.engine {
            Engine::Postgres => format!("DROP DATABASE {name} WITH (FORCE)"),
            _ => format!("SET foreign_key_checks = 0; DROP DATABASE {name}; DROP DATABASE IF EXISTS {other}"),
        })?;
        connection.execute(&format!("DROP USER IF EXISTS {}", self.name))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Place::Server(server) = &self.place {
            self.remove_from(server).ok();
        }
    }
}
