//! PostgreSQL's catalog, which every account can read whole.

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Column, Encoding, Relation, Table, TableName};
use itertools::Itertools;

use super::Postgres;
use crate::fleet::Level;
use crate::sql::catalog::{indexes, relations};
use crate::sql::{Catalog, Db, Dialect, Facts, Purpose};

impl Postgres {
    pub(super) fn oid(&self, name: &TableName) -> String {
        format!("to_regclass({})::oid", self.text(&self.qualified(name)))
    }

    /// The table and all its partitions.
    pub(super) fn parts(&self, name: &TableName) -> String {
        format!(
            "ARRAY(SELECT {oid} UNION SELECT relid::oid FROM pg_partition_tree({oid}))",
            oid = self.oid(name)
        )
    }

    /// Whether a foreign key leads from or to any of the columns.
    pub(super) async fn has_foreign_key(
        &self,
        db: &mut Db,
        name: &TableName,
        columns: &[&str],
    ) -> Result<bool> {
        let sql = format!(
            "SELECT count(*) FROM pg_attribute JOIN pg_constraint ON contype = 'f'
               AND (conrelid = attrelid AND attnum = ANY(conkey) OR confrelid = attrelid AND attnum = ANY(confkey))
             WHERE attrelid = ANY({}) AND attname IN ({})",
            self.parts(name),
            columns.iter().map(|column| self.text(column)).join(", ")
        );
        Ok(db.number(&sql).await? > 0)
    }

    /// The table's own indexes, and those that each of its partitions has.
    async fn indexes(&self, db: &mut Db, name: &TableName) -> Result<Vec<[String; 3]>> {
        let (oid, parts) = (self.oid(name), self.parts(name));
        db.list(&format!(
            "WITH usable AS (
               SELECT indrelid, indisprimary, c.relname::text AS name,
                 indisunique AND NOT EXISTS (
                   SELECT FROM unnest(indclass::oid[]) class JOIN pg_opclass o ON o.oid = class WHERE NOT opcdefault) AS is_unique,
                 ARRAY(SELECT CASE WHEN attcollation = indcollation[n] THEN attname::text ELSE '' END
                       FROM generate_series(0, indnkeyatts - 1) n
                       LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n] ORDER BY n) AS columns
               FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
               WHERE indrelid = ANY({parts}) AND indisvalid AND amname IN ('btree', 'hash')
                 AND (indpred IS NULL OR pg_get_expr(indpred, indrelid) = '(' || pg_get_indexdef(indexrelid, 1, true) || ' IS NOT NULL)' AND NOT indisunique)),
             chosen AS (
               SELECT indisprimary, name, is_unique, columns FROM usable WHERE indrelid = {oid}
               UNION ALL
               SELECT false, min(name), false, columns FROM usable WHERE indrelid <> {oid} GROUP BY columns
               HAVING count(DISTINCT indrelid) >= (SELECT count(*) FROM pg_partition_tree({oid}) WHERE isleaf))
             SELECT name, is_unique::int, part FROM chosen, unnest(columns) WITH ORDINALITY AS u(part, n)
             ORDER BY indisprimary DESC, name, n"
        ))
        .await
    }

    async fn triggers(
        &self,
        db: &mut Db,
        parts: &str,
        event_bit: u32,
        rule_event: char,
    ) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT tgname FROM pg_trigger
             WHERE tgrelid = ANY({parts}) AND NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & {event_bit} <> 0
             UNION SELECT rulename FROM pg_rewrite
             WHERE ev_class = ANY({parts}) AND ev_enabled IN ('O', 'A') AND ev_type = '{rule_event}' ORDER BY 1"
        );
        Ok(db.records(&sql).await?.concat())
    }

    async fn refusals(&self, db: &mut Db, oid: &str, parts: &str) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT 'row-level security hides rows from this account; connect as one with BYPASSRLS (ALTER ROLE '
               || quote_ident(current_user) || ' BYPASSRLS)' WHERE row_security_active({oid})
             UNION ALL
             SELECT oid::regclass || ' is a view or a foreign table; name a table that holds the rows'
             FROM pg_class WHERE oid = ANY({parts}) AND relkind NOT IN ('r', 'p')
             UNION ALL
             SELECT 'foreign key ' || conname || ' refers to its partition ' || confrelid::regclass
               || ' alone; make it refer to the whole table, or give each partition a job'
             FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND confrelid = ANY({parts}) AND confrelid <> {oid}
             UNION ALL
             SELECT DISTINCT 'its key would be compared as another type, since the operators of ' || opcintype::regtype
               || ' are out of sight; add ' || opcnamespace::regnamespace || ' to the search_path of this account, with USAGE'
             FROM pg_index JOIN pg_opclass o ON o.oid = ANY(indclass) AND opcdefault AND NOT pg_opclass_is_visible(o.oid)
             WHERE indrelid = {oid} AND indisunique AND (indexrelid IN (SELECT conindid FROM pg_constraint WHERE contype = 'f')
               OR indisprimary OR NOT EXISTS (SELECT FROM pg_index WHERE indrelid = {oid} AND indisprimary))"
        );
        Ok(db.records(&sql).await?.concat())
    }
}

async fn table_names(db: &mut Db, sql: &str) -> Result<Vec<TableName>> {
    Ok(db.list(sql).await?.into_iter().map(|[schema, name]| TableName::new(schema, name)).collect())
}

fn with_encoding(mut column: Column, base_oid: &str, modifier: i32) -> Column {
    let (precision, scale) = ((modifier - 4) as u32 >> 16, (modifier - 4) as u32 & 0x7ff);
    let encoding = match base_oid {
        "16" => Encoding::Bool,
        "17" => Encoding::Bytes,
        "20" => Encoding::Int64,
        "21" => Encoding::Int16,
        "23" => Encoding::Int32,
        "700" => Encoding::Float32,
        "701" => Encoding::Float64,
        "1082" => Encoding::Days,
        "1114" | "1184" => Encoding::Micros,
        "2950" => Encoding::Uuid,
        "1700" if precision <= 38 && scale <= precision => {
            (column.precision, column.scale) = (precision, scale);
            Encoding::DecimalText
        }
        _ => Encoding::Text,
    };
    Column { encoding: encoding.into(), zoned: base_oid == "1184", ..column }
}

#[async_trait]
impl Catalog for Postgres {
    async fn server(&self, db: &mut Db) -> Result<String> {
        db.text(
            "SELECT 'system ' || system_identifier || ', database ' || pg_database.oid
             FROM pg_control_system(), pg_database WHERE datname = current_database()",
        )
        .await
    }

    async fn default_schema(&self, db: &mut Db) -> Result<String> {
        // If a shard's schema is gone, the server's answer would be the next on the path.
        match db.source.schema.clone() {
            Some(schema) => Ok(schema),
            None => db.text("SELECT coalesce(current_schema(), 'public')").await,
        }
    }

    async fn parts_of_server(&self, db: &mut Db, level: Level) -> Result<Vec<String>> {
        let sql = match level {
            Level::Databases => "SELECT datname FROM pg_database WHERE datallowconn AND NOT datistemplate",
            Level::Schemas => "SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$'",
        };
        Ok(db.records(sql).await?.concat())
    }

    async fn tables(&self, db: &mut Db, schema: &str) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname = {} AND relkind IN ('r', 'p', 'v', 'm', 'f')",
            self.text(schema)
        );
        Ok(db.records(&sql).await?.concat())
    }

    async fn columns(&self, db: &mut Db, name: &TableName) -> Result<Vec<Column>> {
        let oid = self.oid(name);
        let sql = format!(
            "WITH RECURSIVE typed AS (
               SELECT attnum, atttypid AS base, atttypmod AS modifier FROM pg_attribute
               WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
               UNION ALL
               SELECT attnum, typbasetype, greatest(modifier, typtypmod)
               FROM typed JOIN pg_type ON pg_type.oid = base AND typtype = 'd')
             SELECT attname, format_type(atttypid, atttypmod), base, modifier, attnotnull, attgenerated
             FROM typed JOIN pg_type ON pg_type.oid = base AND typtype <> 'd'
             JOIN pg_attribute USING (attnum) WHERE attrelid = {oid} ORDER BY attnum"
        );
        let columns =
            db.list(&sql).await?.into_iter().map(|[name, sql_type, base, modifier, not_null, generated]| {
                let column = Column {
                    name,
                    sql_type,
                    nullable: not_null != "t",
                    generated: !generated.is_empty(),
                    ..Column::default()
                };
                with_encoding(column, &base, modifier.parse().unwrap_or(-1))
            });
        Ok(columns.collect())
    }

    async fn outline(&self, db: &mut Db, name: &TableName) -> Result<Facts> {
        let oid = self.oid(name);
        let kinds = format!("SELECT relkind, relhassubclass FROM pg_class WHERE oid = {oid}");
        let [kind, has_heirs] = db.list(&kinds).await?.pop().unwrap_or_default();
        let heirs = format!(
            "WITH RECURSIVE heirs(oid) AS (SELECT {oid} UNION SELECT inhrelid FROM pg_inherits JOIN heirs ON inhparent = heirs.oid)
             SELECT nspname, relname FROM heirs JOIN pg_class USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
             WHERE heirs.oid <> {oid} AND NOT relispartition ORDER BY 1, 2"
        );
        let columns = self.columns(db, name).await?;
        Ok(Facts {
            table: Table { name: Some(name.clone()), columns, partitioned: kind == "p", ..Table::default() },
            indexes: indexes(self.indexes(db, name).await?),
            heirs: if has_heirs == "t" { table_names(db, &heirs).await? } else { Vec::new() },
            ..Facts::default()
        })
    }

    async fn describe(&self, db: &mut Db, name: &TableName) -> Result<Facts> {
        let (oid, parts) = (self.oid(name), self.parts(name));
        // A table that was never analyzed has a size but no count.
        let sql = format!(
            "SELECT sum(CASE WHEN relkind = 'p' THEN 0 WHEN reltuples > 0 THEN reltuples ELSE pg_relation_size(oid) / 150 END)::bigint,
               sum(pg_total_relation_size(oid)), bool_or(relpersistence <> 'p')
             FROM pg_class WHERE oid = ANY({parts})"
        );
        let [rows, bytes, unlogged] = db.list(&sql).await?.pop().context("a sum has one row")?;
        let wholes = format!(
            "SELECT nspname, relname FROM pg_partition_ancestors({oid}) JOIN pg_class c ON c.oid = relid
             JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid <> {oid}"
        );
        let unvalidated = format!(
            "SELECT DISTINCT conname FROM pg_constraint WHERE conrelid = ANY({parts}) AND NOT convalidated"
        );
        let outline = self.outline(db, name).await?;
        Ok(Facts {
            table: Table { delete_triggers: self.triggers(db, &parts, 8, '4').await?, ..outline.table },
            rows: rows.parse().unwrap_or_default(),
            bytes: bytes.parse().unwrap_or_default(),
            is_unlogged: unlogged == "t",
            refusals: self.refusals(db, &oid, &parts).await?,
            unvalidated: db.records(&unvalidated).await?.concat(),
            wholes: table_names(db, &wholes).await?,
            insert_triggers: self.triggers(db, &parts, 4, '3').await?,
            update_triggers: self.triggers(db, &parts, 16, '2').await?,
            ..outline
        })
    }

    /// A foreign key on some partitions of a child counts for the whole child, or the others would be
    /// left with orphans. Not so where partitions refer to different parents by the same columns.
    async fn foreign_keys(&self, db: &mut Db, name: &TableName) -> Result<Vec<Relation>> {
        let oid = self.oid(name);
        let sql = format!(
            "WITH declared AS (
               SELECT k.*, CASE WHEN k.conrelid = k.confrelid OR EXISTS (
                   SELECT FROM pg_partition_tree(pg_partition_root(k.conrelid)) part
                   JOIN pg_constraint other ON other.conrelid = part.relid
                   WHERE other.contype = 'f' AND other.conparentid = 0 AND other.confrelid <> k.confrelid
                     AND k.conparentid = 0 AND other.conkey = k.conkey)
                 THEN k.conrelid ELSE coalesce(pg_partition_root(k.conrelid)::oid, k.conrelid) END AS child
               FROM pg_constraint k LEFT JOIN pg_constraint above ON above.oid = k.conparentid
               WHERE k.contype = 'f' AND k.confrelid = {oid} AND above.confrelid IS DISTINCT FROM k.confrelid)
             SELECT k.oid, n.nspname, c.relname, ca.attname, {}, {}, pa.attname,
               CASE confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'r' THEN 'RESTRICT' WHEN 'n' THEN 'SET NULL'
                 WHEN 'd' THEN 'SET DEFAULT' ELSE 'NO ACTION' END, (child = conrelid)::int
             FROM declared k JOIN pg_class c ON c.oid = child JOIN pg_namespace n ON n.oid = c.relnamespace
             CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS pair(child_column, parent_column, position)
             JOIN pg_attribute ca ON ca.attrelid = conrelid AND ca.attnum = child_column
             JOIN pg_attribute pa ON pa.attrelid = confrelid AND pa.attnum = parent_column
             ORDER BY 2, 3, conname, 1, position",
            self.text(&name.schema),
            self.text(&name.name)
        );
        Ok(relations(db.list(&sql).await?))
    }

    /// A foreign key shows as triggers on its parent.
    fn stamp_query(&self, tables: &[&TableName]) -> String {
        let oids = tables.iter().map(|name| self.oid(name)).join(", ");
        format!(
            "WITH tree AS MATERIALIZED (SELECT ARRAY[{oids}] AS oids),
             parts AS MATERIALIZED (
               SELECT oids || ARRAY(SELECT relid::oid FROM unnest(oids) o, pg_partition_tree(o)) AS oids FROM tree)
             SELECT concat_ws(' ', attrelid, attnum, attname, atttypid, atttypmod) FROM pg_attribute
             WHERE attrelid = ANY((SELECT oids FROM tree)::oid[]) AND attnum > 0
             UNION ALL SELECT concat_ws(' ', oid, tgenabled, tgfoid) FROM pg_trigger WHERE tgrelid = ANY((SELECT oids FROM parts)::oid[])
             UNION ALL SELECT concat_ws(' ', oid, ev_enabled) FROM pg_rewrite WHERE ev_class = ANY((SELECT oids FROM parts)::oid[])
             UNION ALL SELECT inhrelid::text FROM pg_inherits WHERE inhparent = ANY((SELECT oids FROM parts)::oid[])"
        )
    }

    async fn missing_grants(&self, db: &mut Db, name: &TableName, purpose: Purpose) -> Result<Vec<String>> {
        let (on_schema, on_table) = match purpose {
            Purpose::Read => ("USAGE", "SELECT"),
            // Locking a row takes UPDATE.
            Purpose::Archive => ("USAGE", "SELECT,UPDATE,DELETE"),
            Purpose::Restore => ("USAGE", "SELECT,INSERT"),
            Purpose::Correct => ("USAGE", "UPDATE"),
            Purpose::Backfill | Purpose::AddColumn => ("USAGE", "SELECT,UPDATE"),
            Purpose::Replace | Purpose::Mirror | Purpose::Refer | Purpose::Watch | Purpose::LogTriggers => {
                return Ok(Vec::new());
            }
            Purpose::Ledger => ("USAGE", "SELECT,INSERT,UPDATE,DELETE"),
            Purpose::CreateLedger => ("USAGE,CREATE", ""),
        };
        let (schema, table) = (self.text(&name.schema), self.text(&name.name));
        let sql = format!(
            "SELECT format('GRANT %s ON SCHEMA %I TO %I', string_agg(p, ', '), {schema}, current_user)
             FROM unnest('{{{on_schema}}}'::text[]) p WHERE NOT has_schema_privilege({schema}, p) HAVING count(*) > 0
             UNION ALL
             SELECT format('GRANT %s ON %I.%I TO %I', string_agg(p, ', '), {schema}, {table}, current_user)
             FROM unnest('{{{on_table}}}'::text[]) p, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname = {schema} AND relname = {table}
               AND NOT CASE p WHEN 'UPDATE' THEN has_any_column_privilege(c.oid, p) ELSE has_table_privilege(c.oid, p) END
             HAVING count(*) > 0"
        );
        Ok(db.records(&sql).await?.concat())
    }

    /// A domain's default and checks are applied to every row.
    async fn rewrites_table(&self, db: &mut Db, sql_type: &str) -> Result<bool> {
        Ok(db
            .text(&format!("SELECT typtype FROM pg_type WHERE oid = {}::regtype", self.text(sql_type)))
            .await?
            == "d")
    }

    async fn server_refusals(&self, db: &mut Db) -> Result<Vec<String>> {
        let sql =
            "SELECT 'the server is a read-only replica; connect to the primary' WHERE pg_is_in_recovery()";
        Ok(db.records(sql).await?.concat())
    }

    async fn last_place(&self, db: &mut Db, name: &TableName) -> Result<Option<String>> {
        let pages = "max(pg_relation_size(part)) / current_setting('block_size')::int";
        let pages = db.number(&format!("SELECT {pages} FROM unnest({}) part", self.parts(name))).await?;
        Ok(Some(format!("({pages},0)")))
    }
}
