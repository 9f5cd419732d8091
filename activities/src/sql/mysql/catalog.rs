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

    /// InnoDB's own list of foreign keys, which hides none. MariaDB asks PROCESS for it.
    fn all_foreign_keys(&self) -> &'static str {
        if self.mariadb {
            "information_schema.innodb_sys_foreign"
        } else {
            "information_schema.innodb_foreign"
        }
    }

    /// The table as that list names it.
    fn innodb_name(&self, name: &TableName) -> String {
        let part = |name: &str| match self.mariadb {
            true => format!("CAST(CONVERT({} USING filename) AS BINARY)", self.text(name)),
            false => self.text(name),
        };
        format!("CONCAT({}, '/', {})", part(&name.schema), part(&name.name))
    }

    /// A schema's or a table's name, from its part of a name in that list.
    async fn plain_name(&self, db: &mut Db, part: &str) -> Result<String> {
        let bytes = format!("CAST({} AS BINARY)", self.text(part));
        let name = if self.mariadb { format!("CONVERT({bytes} USING filename)") } else { bytes };
        db.text(&format!("SELECT CONVERT({name} USING utf8mb4)")).await
    }

    /// Each trigger's event and name.
    async fn triggers(&self, db: &mut Db, name: &TableName) -> Result<Vec<[String; 2]>> {
        let sql = format!(
            "SELECT event_manipulation, trigger_name FROM information_schema.triggers
             WHERE event_object_schema = {} AND event_object_table = {} AND trigger_name NOT REGEXP '{OF_A_SWAP}' ORDER BY 2",
            self.text(&name.schema),
            self.text(&name.name)
        );
        db.list(&sql).await
    }

    async fn hidden_children(&self, db: &mut Db, name: &TableName) -> Result<Option<String>> {
        let parent = db.text(&format!("SELECT {}", self.innodb_name(name))).await?;
        let all =
            db.records_once(&format!("SELECT ref_name, for_name FROM {}", self.all_foreign_keys())).await?;
        let children = all.iter().filter(|key| key[0] == parent).map(|key| &key[1]).collect_vec();
        let seen =
            self.foreign_keys(db, name).await?.into_iter().filter(|key| key.parent() == name).collect_vec();
        if children.len() <= seen.len() {
            return Ok(None);
        }
        let mut hidden = Vec::new();
        for (schema, table) in
            children.iter().unique().filter_map(|child| child.split_once('/')).collect_vec()
        {
            hidden
                .push(TableName::new(self.plain_name(db, schema).await?, self.plain_name(db, table).await?));
        }
        // A grant on some columns shows some of a table's keys, and then any of the tables may be the one.
        let is_unseen = |child: &TableName| seen.iter().all(|key| key.child() != child);
        if hidden.iter().any(is_unseen) {
            hidden.retain(is_unseen);
        }
        let (mut tables, mut grants) = (Vec::new(), Vec::new());
        for child in &hidden {
            tables.push(format!("{}.{}", child.schema, child.name));
            grants.push(self.grant(db, "SELECT, DELETE, TRIGGER", child).await?);
        }
        Ok(Some(format!(
            "this account cannot see the foreign keys from {}; {}",
            tables.join(", "),
            grants.join("; ")
        )))
    }

    async fn grant(&self, db: &mut Db, privileges: &str, name: &TableName) -> Result<String> {
        let account = db.text("SELECT CURRENT_USER()").await?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let on = self.qualified(name).replace("`*`", "*");
        Ok(format!("GRANT {privileges} ON {on} TO {}@{}", self.quote(user), self.quote(host)))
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
        let hidden_children = self.hidden_children(db, name).await?;
        let mut refusals = Vec::from_iter(hidden_children.clone());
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
        let (outline, triggers) = (self.outline(db, name).await?, self.triggers(db, name).await?);
        let on = |wanted: &str| {
            triggers.iter().filter(|[event, _]| event == wanted).map(|[_, name]| name.clone()).collect()
        };
        Ok(Facts {
            table: Table { delete_triggers: on("DELETE"), ..outline.table },
            rows: rows.parse().unwrap_or_default(),
            bytes: bytes.parse().unwrap_or_default(),
            refusals,
            hidden_children,
            insert_triggers: on("INSERT"),
            update_triggers: on("UPDATE"),
            ..outline
        })
    }

    async fn foreign_keys(&self, db: &mut Db, name: &TableName) -> Result<Vec<Relation>> {
        // The server goes through all its keys to find those to one table, so a whole schema's cost no more.
        // A key whose rule is hidden comes without one, and its table then fails the check of grants.
        let sql = format!(
            "SELECT k.constraint_name, k.table_schema, k.table_name, k.column_name,
               k.referenced_table_schema, k.referenced_table_name, k.referenced_column_name, COALESCE(r.delete_rule, 'UNKNOWN'), 1
             FROM information_schema.key_column_usage k LEFT JOIN information_schema.referential_constraints r
               ON r.constraint_schema = k.table_schema AND r.table_name = k.table_name AND r.constraint_name = k.constraint_name
             WHERE k.referenced_table_name IS NOT NULL AND (k.referenced_table_schema = {schema} OR k.table_schema = {schema})
             ORDER BY 2, 3, 1, k.ordinal_position",
            schema = self.text(&name.schema)
        );
        let is_table = |ends: &[String]| (&ends[0], &ends[1]) == (&name.schema, &name.name);
        let parts = db.records_once(&sql).await?;
        let ours = parts.iter().filter(|part| is_table(&part[1..]) || is_table(&part[4..]));
        Ok(relations(ours.filter_map(|part| part.clone().try_into().ok()).collect()))
    }

    fn stamp_query(&self, tables: &[&TableName]) -> String {
        let schemas = tables.iter().map(|name| self.text(&name.schema)).unique().join(", ");
        let names = tables.iter().map(|name| self.text(&name.name)).join(", ");
        format!(
            "SELECT table_name, column_name, column_type, collation_name FROM information_schema.columns
             WHERE table_schema IN ({schemas}) AND table_name IN ({names});
             SELECT trigger_name, created FROM information_schema.triggers
             WHERE event_object_schema IN ({schemas}) AND event_object_table IN ({names});
             SELECT id, for_name, type FROM {} WHERE CAST(ref_name AS BINARY) IN ({})",
            self.all_foreign_keys(),
            tables.iter().map(|name| self.innodb_name(name)).join(", ")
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
        let lines = db.records_once("SHOW GRANTS").await?.concat();
        let missing = needed.iter().filter(|privilege| !grants::allow(&lines, privilege, name)).join(", ");
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        Ok(vec![self.grant(db, &missing, name).await?])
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
