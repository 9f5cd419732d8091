//! The database engines, and the few expressions in which the fixtures differ between them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    MySql,
    Sqlite,
}

impl Engine {
    pub const ALL: [Self; 3] = [Self::Postgres, Self::MySql, Self::Sqlite];

    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::MySql => "mysql",
            Self::Sqlite => "sqlite",
        }
    }

    pub fn quote(self, identifier: &str) -> String {
        let mark = if self == Self::MySql { "`" } else { "\"" };
        format!("{mark}{}{mark}", identifier.replace(mark, &mark.repeat(2)))
    }

    /// A table whose column `n` counts from 1 to `count`.
    pub fn numbers(self, count: u64) -> String {
        match self {
            Self::Postgres => format!("generate_series(1::bigint, {count}) AS numbers (n)"),
            Self::MySql | Self::Sqlite => format!(
                "(WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {count})
                  SELECT n FROM up) AS numbers"
            ),
        }
    }

    /// The type of a date and time without a zone.
    pub fn datetime_type(self) -> &'static str {
        if self == Self::Postgres { "TIMESTAMP" } else { "DATETIME" }
    }

    pub fn seconds_after(self, date: &str, seconds: &str) -> String {
        match self {
            Self::Postgres => format!("TIMESTAMP '{date}' + ({seconds}) * INTERVAL '1 second'"),
            Self::MySql => format!("TIMESTAMP('{date}') + INTERVAL ({seconds}) SECOND"),
            Self::Sqlite => format!("datetime('{date}', ({seconds}) || ' seconds')"),
        }
    }

    /// Lets a session load rows that refer to nothing and, on MySQL, dates that no calendar has.
    pub fn without_checks(self) -> &'static str {
        match self {
            Self::Postgres => "SET session_replication_role = replica;",
            Self::MySql => "SET foreign_key_checks = 0, sql_mode = 'ALLOW_INVALID_DATES';",
            Self::Sqlite => "PRAGMA foreign_keys = OFF;",
        }
    }

    pub fn integer_division(self) -> &'static str {
        if self == Self::MySql { "DIV" } else { "/" }
    }

    /// 32 hexadecimal digits that look random, and differ for each `seed`.
    pub fn noise(self, seed: &str) -> String {
        match self {
            Self::Postgres | Self::MySql => format!("md5(concat({seed}))"),
            Self::Sqlite => "lower(hex(randomblob(16)))".to_owned(),
        }
    }
}
