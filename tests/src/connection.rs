//! One blocking session with any engine.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use sqlx::{AssertSqlSafe, Connection as _, MySqlConnection, PgConnection, Row as _, SqliteConnection};
use tokio::runtime::Runtime;

use crate::Engine;

/// Values as the server prints them; `None` is NULL.
pub type Row = Vec<Option<String>>;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime starts"));

pub enum Connection {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Connection {
    pub fn open(engine: Engine, url: &str) -> Result<Self> {
        let mut connection = match engine {
            Engine::Postgres => Self::Postgres(RUNTIME.block_on(PgConnection::connect(url))?),
            Engine::MySql => Self::MySql(RUNTIME.block_on(MySqlConnection::connect(url))?),
            Engine::Sqlite => Self::Sqlite(RUNTIME.block_on(SqliteConnection::connect(url))?),
        };
        if engine == Engine::MySql {
            // For `Engine::numbers`. Each comment is read by one of MySQL and MariaDB.
            connection.execute("/*!80000 SET cte_max_recursion_depth = 4294967295 */ /*M! SET max_recursive_iterations = 4294967295 */")?;
        }
        Ok(connection)
    }

    /// Runs any number of statements, and returns how many rows they changed.
    pub fn execute(&mut self, sql: &str) -> Result<u64> {
        let statements = sqlx::raw_sql(AssertSqlSafe(sql));
        let changed = match self {
            Self::Postgres(session) => {
                RUNTIME.block_on(statements.execute(session)).map(|done| done.rows_affected())
            }
            Self::MySql(session) => {
                RUNTIME.block_on(statements.execute(session)).map(|done| done.rows_affected())
            }
            Self::Sqlite(session) => {
                RUNTIME.block_on(statements.execute(session)).map(|done| done.rows_affected())
            }
        };
        changed.with_context(|| format!("in {sql:.400}"))
    }

    pub fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        // Without parameters the servers answer in text, so every type reads as a string.
        macro_rules! fetch {
            ($session:expr) => {
                RUNTIME.block_on(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all($session)).and_then(|rows| {
                    rows.iter()
                        .map(|row| (0..row.len()).map(|at| row.try_get_unchecked(at)).collect())
                        .collect()
                })
            };
        }
        let rows: sqlx::Result<Vec<Row>> = match self {
            Self::Postgres(session) => fetch!(session),
            Self::MySql(session) => fetch!(session),
            Self::Sqlite(session) => fetch!(session),
        };
        rows.with_context(|| format!("in {sql:.400}"))
    }

    /// The rows of a query that yields no NULL.
    pub fn texts<const COLUMNS: usize>(&mut self, sql: &str) -> Result<Vec<[String; COLUMNS]>> {
        let whole = |row: Row| row.into_iter().flatten().collect::<Vec<_>>().try_into().ok();
        let rows: Option<_> = self.rows(sql)?.into_iter().map(whole).collect();
        rows.with_context(|| format!("expected {COLUMNS} values in each row of {sql}"))
    }

    /// Counts the rows of `from`, which may end in a `WHERE` clause.
    pub fn count(&mut self, from: &str) -> Result<u64> {
        let [count] = &self.texts(&format!("SELECT count(*) FROM {from}"))?[0];
        Ok(count.parse()?)
    }
}
