//! MySQL's catalog, which hides whatever the account has no grant on.

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Column, Encoding, Relation, Table, TableName};
use itertools::Itertools;

use super::{MySql, grants};
use crate::fleet::Level;
use crate::sql::catalog::{indexes, relations};
use crate::sql::{Catalog, Db, Dialect, Facts, Purpose};

/// These triggers only repeat a table's writes in its twin.
const OF_A_SWAP: &str = "^drumlin_[0-9a-f]{12}_(insert|update|delete)$";

impl MySql {
    pub(super) fn is(&self, prefix: &str, name: &TableName) -> String {
        format!(
            "{prefix}table_schema = {} AND {prefix}table_name = {}",
            self.text(&name.schema),
            self.text(&name.name)
        )
    }

    /// InnoDB's own list of the foreign keys to these tables, which hides none. MariaDB asks PROCESS for it.
    fn all_foreign_keys_to(&self, tables: &[&TableName]) -> String {
        let (view, encode) =
            if self.mariadb { ("innodb_sys_foreign", true) } else { ("innodb_foreign", false) };
        let part = |name: &str| match encode {
            true => format!("CAST(CONVERT({} USING filename) AS BINARY)", self.text(name)),
            false => self.text(name),
        };
        let names = tables
            .iter()
            .map(|name| format!("CONCAT({}, '/', {})", part(&name.schema), part(&name.name)))
            .join(", ");
        format!("information_schema.{view} WHERE CAST(ref_name AS BINARY) IN ({names})")
    }

    async fn triggers(&self, db: &mut Db, name: &TableName, event: &str) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = {} AND event_object_table = {}
             AND event_manipulation = '{event}' AND trigger_name NOT REGEXP '{OF_A_SWAP}' ORDER BY 1",
            self.text(&name.schema),
            self.text(&name.name)
        );
        Ok(db.records(&sql).await?.concat())
    }

    async fn hidden_children(&self, db: &mut Db, name: &TableName) -> Result<Option<String>> {
        let children = db
            .records(&format!("SELECT for_name FROM {}", self.all_foreign_keys_to(&[name])))
            .await?
            .concat();
        let seen =
            self.foreign_keys(db, name).await?.into_iter().filter(|key| key.parent() == name).collect_vec();
        let is_seen = |child: &str| {
            seen.iter().any(|key| format!("{}/{}", key.child().schema, key.child().name) == child)
        };
        let mut hidden =
            children.iter().filter(|child| !is_seen(child)).map(|child| child.replacen('/', ".", 1));
        Ok((children.len() > seen.len()).then(|| {
            let hidden = hidden.join(", ");
            format!("this account cannot see the foreign keys from {hidden}; GRANT SELECT, DELETE, TRIGGER ON {hidden} to it")
        }))
    }
}

fn with_encoding(mut column: Column, data_type: &str) -> Column {
    let encoding = match data_type {
        "bigint" | "bit" if column.sql_type.contains("unsigned") || column.precision == 64 => {
            column.precision = 20;
            Encoding::DecimalText
        }
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "bit" | "year" => Encoding::IntegerText,
        "decimal" if column.precision <= 38 => Encoding::DecimalText,
        "float" => Encoding::Float32,
        "double" => Encoding::Float64,
        "date" => Encoding::DateText,
        "datetime" | "timestamp" => Encoding::DatetimeText,
        "enum" => {
            column.precision = column.sql_type.matches("','").count() as u32 + 1;
            Encoding::Text
        }
        "decimal" | "time" | "json" | "uuid" | "inet4" | "inet6" => Encoding::Text,
        _ if column.charset.is_empty() => Encoding::Bytes,
        _ => Encoding::Text,
    };
    Column { encoding: encoding.into(), zoned: data_type == "timestamp", ..column }
}

#[async_trait]
impl Catalog for MySql {
    async fn server(&self, db: &mut Db) -> Result<String> {
        let id = if self.mariadb { "@@server_id" } else { "@@server_uuid" };
        db.text(&format!("SELECT CONCAT('server ', {id})")).await
    }

    async fn default_schema(&self, db: &mut Db) -> Result<String> {
        db.text("SELECT DATABASE()").await
    }

    async fn parts_of_server(&self, db: &mut Db, _level: Level) -> Result<Vec<String>> {
        let sql = "SELECT schema_name FROM information_schema.schemata
                   WHERE schema_name NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";
        Ok(db.records(sql).await?.concat())
    }

    async fn tables(&self, db: &mut Db, schema: &str) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = {}",
            self.text(schema)
        );
        Ok(db.records(&sql).await?.concat())
    }

    async fn columns(&self, db: &mut Db, name: &TableName) -> Result<Vec<Column>> {
        let sql = format!(
            "SELECT column_name, data_type, column_type, numeric_precision, COALESCE(datetime_precision, numeric_scale),
               is_nullable, generation_expression, character_set_name
             FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
            self.is("", name)
        );
        let columns = db.list(&sql).await?.into_iter();
        let column = |[name, data_type, sql_type, precision, scale, nullable, generation, charset]: [String;
                          8]| {
            let (precision, scale) = (precision.parse().unwrap_or(0), scale.parse().unwrap_or(0));
            let (nullable, generated) = (nullable == "YES", !generation.is_empty());
            with_encoding(
                Column {
                    name,
                    sql_type,
                    precision,
                    scale,
                    nullable,
                    generated,
                    charset,
                    ..Column::default()
                },
                &data_type,
            )
        };
        Ok(columns.map(column).collect())
    }

    async fn outline(&self, db: &mut Db, name: &TableName) -> Result<Facts> {
        let this = self.is("", name);
        let usable = if self.mariadb { "ignored = 'NO'" } else { "is_visible = 'YES'" };
        let parts = format!(
            "SELECT index_name, 1 - non_unique, IF(sub_part IS NULL, column_name, '') FROM information_schema.statistics
             WHERE {this} AND index_type = 'BTREE' AND {usable} ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
        );
        Ok(Facts {
            table: Table {
                name: Some(name.clone()),
                columns: self.columns(db, name).await?,
                ..Table::default()
            },
            indexes: indexes(db.list(&parts).await?),
            ..Facts::default()
        })
    }

    async fn describe(&self, db: &mut Db, name: &TableName) -> Result<Facts> {
        let this = self.is("", name);
        let sql = format!(
            "SELECT engine, table_type, table_rows, data_length + index_length FROM information_schema.tables WHERE {this}"
        );
        let [engine, kind, rows, bytes] =
            db.list(&sql).await?.pop().with_context(|| format!("table {} is gone", name.name))?;
        let mut refusals = Vec::from_iter(self.hidden_children(db, name).await?);
        if kind != "BASE TABLE" {
            refusals.push(format!(
                "it is a {} and no plain table; name a table that holds the rows",
                kind.to_lowercase()
            ));
        } else if engine != "InnoDB" {
            refusals.push(format!(
                "{engine} has no transactions; ALTER TABLE {} ENGINE = InnoDB",
                self.qualified(name)
            ));
        }
        let outline = self.outline(db, name).await?;
        Ok(Facts {
            table: Table { delete_triggers: self.triggers(db, name, "DELETE").await?, ..outline.table },
            rows: rows.parse().unwrap_or_default(),
            bytes: bytes.parse().unwrap_or_default(),
            refusals,
            insert_triggers: self.triggers(db, name, "INSERT").await?,
            update_triggers: self.triggers(db, name, "UPDATE").await?,
            ..outline
        })
    }

    async fn foreign_keys(&self, db: &mut Db, name: &TableName) -> Result<Vec<Relation>> {
        // A key whose rule is hidden comes without one, and its table then fails the check of grants.
        let sql = format!(
            "SELECT k.constraint_name, k.table_schema, k.table_name, k.column_name,
               k.referenced_table_schema, k.referenced_table_name, k.referenced_column_name, COALESCE(r.delete_rule, 'UNKNOWN'), 1
             FROM information_schema.key_column_usage k LEFT JOIN information_schema.referential_constraints r
               ON r.constraint_schema = k.table_schema AND r.table_name = k.table_name AND r.constraint_name = k.constraint_name
             WHERE k.referenced_table_name IS NOT NULL AND ({} OR {}) ORDER BY 2, 3, 1, k.ordinal_position",
            self.is("k.referenced_", name),
            self.is("k.", name)
        );
        Ok(relations(db.list(&sql).await?))
    }

    fn stamp_query(&self, tables: &[&TableName]) -> String {
        let schemas = tables.iter().map(|name| self.text(&name.schema)).unique().join(", ");
        let names = tables.iter().map(|name| self.text(&name.name)).join(", ");
        format!(
            "SELECT table_name, column_name, column_type, collation_name FROM information_schema.columns
             WHERE table_schema IN ({schemas}) AND table_name IN ({names});
             SELECT trigger_name, created FROM information_schema.triggers
             WHERE event_object_schema IN ({schemas}) AND event_object_table IN ({names});
             SELECT id, for_name, type FROM {}",
            self.all_foreign_keys_to(tables)
        )
    }

    async fn missing_grants(&self, db: &mut Db, name: &TableName, purpose: Purpose) -> Result<Vec<String>> {
        let needed: &[&str] = match purpose {
            Purpose::Read => &["SELECT"],
            // Without TRIGGER, a table's triggers cannot be seen.
            Purpose::Archive => &["SELECT", "DELETE", "TRIGGER"],
            Purpose::Restore => &["SELECT", "INSERT", "TRIGGER"],
            Purpose::Correct => &["UPDATE"],
            Purpose::Backfill => &["SELECT", "UPDATE"],
            Purpose::AddColumn => &["SELECT", "UPDATE", "ALTER"],
            Purpose::Replace => &["SELECT", "INSERT", "CREATE", "ALTER", "DROP", "LOCK TABLES"],
            Purpose::Mirror => &["UPDATE", "DELETE", "TRIGGER"],
            Purpose::Refer => &["REFERENCES"],
            Purpose::Watch => &["PROCESS"],
            Purpose::LogTriggers => &["SUPER"],
            Purpose::Ledger => &["SELECT", "INSERT", "UPDATE", "DELETE"],
            Purpose::CreateLedger => &["CREATE", "SELECT", "INSERT", "UPDATE", "DELETE"],
        };
        let lines = db.records("SHOW GRANTS").await?.concat();
        let missing = needed.iter().filter(|privilege| !grants::allow(&lines, privilege, name)).join(", ");
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        let account = db.text("SELECT CURRENT_USER()").await?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        Ok(vec![format!(
            "GRANT {missing} ON {} TO {}@{}",
            self.qualified(name).replace("`*`", "*"),
            self.quote(user),
            self.quote(host)
        )])
    }

    async fn self_updating_columns(&self, db: &mut Db, name: &TableName) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT column_name FROM information_schema.columns WHERE {} AND LOWER(extra) LIKE '%on update%'",
            self.is("", name)
        );
        Ok(db.records(&sql).await?.concat())
    }

    async fn server_refusals(&self, db: &mut Db) -> Result<Vec<String>> {
        let sql = "SELECT 'the server is read-only; connect to the primary' FROM DUAL WHERE @@read_only
                   UNION ALL SELECT 'binlog_format is STATEMENT, which cannot log these deletes; set it to ROW or MIXED'
                   FROM DUAL WHERE @@log_bin AND @@binlog_format = 'STATEMENT'";
        Ok(db.records(sql).await?.concat())
    }
}
