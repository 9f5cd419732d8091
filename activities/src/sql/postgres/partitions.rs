//! PostgreSQL's partitions, which leave their table in one transaction.

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::TableName;
use itertools::Itertools;

use super::Postgres;
use crate::cutoff::Cutoff;
use crate::sql::partitions::LONGEST_UNDER_LOCK_MS;
use crate::sql::{Db, Departure, Dialect, Facts, Partition, Partitions, names};

/// Lets the planner answer from a partition's bounds.
const USE_BOUNDS: &str = "SET LOCAL constraint_exclusion = on";

impl Postgres {
    /// The statements that give an empty partition all that `old` has, before `old` is renamed.
    async fn stand_in(
        &self,
        db: &mut Db,
        Departure { partition, aside, .. }: &Departure<'_>,
    ) -> Result<String> {
        let (old, name) = (self.oid(&partition.name), self.qualified(&partition.name));
        let (like, new) = (self.text(&self.qualified(aside)), self.text(&name));
        let sql = format!(
            "SELECT concat('CREATE ', CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END, 'TABLE ', {new},
               ' (LIKE ', {like}, ' INCLUDING ALL EXCLUDING IDENTITY)', ' WITH (' || array_to_string(reloptions, ', ') || ')',
               (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace),
               '; ALTER TABLE ', {new}, ' OWNER TO ', relowner::regrole,
               CASE relreplident WHEN 'f' THEN ', REPLICA IDENTITY FULL' END,
               (SELECT string_agg(concat('; GRANT ', privilege_type, ' ON ', {new}, ' TO ',
                    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), '') FROM aclexplode(relacl)))
             FROM pg_class WHERE oid = {old}"
        );
        let (create, within) = (db.text(&sql).await?, self.qualified(&partition.within));
        Ok(format!("{create}; ALTER TABLE {within} ATTACH PARTITION {name} {}", partition.bound))
    }
}

#[async_trait]
impl Partitions for Postgres {
    async fn list(&self, db: &mut Db, table: &TableName) -> Result<Vec<Partition>> {
        let sql = format!(
            "SELECT n.nspname, c.relname, wn.nspname, w.relname, c.relkind, pg_get_expr(c.relpartbound, c.oid), sizes.*,
               CASE WHEN EXISTS (
                   SELECT FROM pg_depend d LEFT JOIN pg_class s ON d.classid = 'pg_class'::regclass AND s.oid = d.objid
                   WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid IN (SELECT relid FROM pg_partition_tree(c.oid))
                     AND (d.classid IN ('pg_rewrite'::regclass, 'pg_proc'::regclass) OR s.relkind = 'S'))
                 THEN 'a view, a function or a sequence depends on it' ELSE '' END,
               CASE WHEN c.relrowsecurity OR c.relreplident NOT IN ('d', 'f')
                   OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgparentid = 0)
                   OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' AND conparentid = 0)
                   OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)
                   OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid)
                 THEN 'it has a trigger, a foreign key, a policy, a publication, a replica identity or a column grant of its own' ELSE '' END
             FROM pg_partition_tree({}) tree
             JOIN pg_class c ON c.oid = tree.relid JOIN pg_namespace n ON n.oid = c.relnamespace
             JOIN pg_class w ON w.oid = tree.parentrelid JOIN pg_namespace wn ON wn.oid = w.relnamespace,
             LATERAL (SELECT coalesce(sum(CASE WHEN reltuples > 0 THEN reltuples ELSE pg_relation_size(oid) / 150 END), 0)::bigint,
                        coalesce(sum(pg_total_relation_size(oid)), 0)
                      FROM pg_partition_tree(c.oid) JOIN pg_class ON oid = relid WHERE isleaf) sizes
             WHERE tree.level > 0 ORDER BY tree.level, 6, 2",
            self.oid(table)
        );
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let partitions = db.list(&sql).await?.into_iter().map(
            |[schema, name, outer_schema, outer, kind, bound, rows, bytes, obstacle, peculiarity]| {
                Partition {
                    name: TableName::new(schema, name),
                    within: TableName::new(outer_schema, outer),
                    has_parts: kind == "p",
                    bound,
                    rows: rows.parse().unwrap_or_default(),
                    bytes: bytes.parse().unwrap_or_default(),
                    obstacle: given(obstacle),
                    peculiarity: given(peculiarity),
                }
            },
        );
        Ok(partitions.collect())
    }

    async fn refusals(&self, db: &mut Db, table: &TableName) -> Result<Vec<String>> {
        let (oid, parts) = (self.oid(table), self.parts(table));
        let sql = format!(
            "SELECT DISTINCT format('only an owner may detach a partition: GRANT %s TO %I', relowner::regrole, current_user)
             FROM pg_class WHERE oid = ANY({parts}) AND NOT pg_has_role(relowner, 'USAGE')
             UNION SELECT format('the account lacks a grant: GRANT USAGE, CREATE ON SCHEMA %s TO %I', relnamespace::regnamespace, current_user)
             FROM pg_class WHERE oid = ANY({parts}) AND oid <> {oid}
               AND NOT (has_schema_privilege(relnamespace, 'CREATE') AND has_schema_privilege(relnamespace, 'USAGE'))
             UNION SELECT format('the subscribers of publication %I would never hear that the rows had gone', pubname)
             FROM pg_publication JOIN pg_publication_tables USING (pubname)
             JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
             WHERE pubdelete AND (c.oid = ANY({parts}) OR c.oid IN (SELECT relid FROM pg_partition_ancestors({oid})))"
        );
        Ok(db.records(&sql).await?.concat())
    }

    fn rows_in(&self, _table: &TableName, partition: &Partition, alias: &str) -> String {
        format!("{} AS {}", self.qualified(&partition.name), self.quote(alias))
    }

    /// A row that no partition admits is refused, so one that may get rows without an age is still of use.
    async fn is_spent(
        &self,
        db: &mut Db,
        table: &Facts,
        partition: &Partition,
        age: &Cutoff,
    ) -> Result<bool> {
        // Late and restored rows need a DEFAULT partition, and every part of one that is not divided by age.
        let key = db.text(&format!("SELECT pg_get_partkeydef({})", self.oid(&partition.within))).await?;
        if partition.bound == "DEFAULT" || key.starts_with("HASH") || !names(&key, &age.column.name) {
            return Ok(false);
        }
        let admits =
            format!("SELECT coalesce(pg_get_partition_constraintdef({}), 'true')", self.oid(&partition.name));
        let (admits, staying) =
            (db.text(&admits).await?, [&age.young].into_iter().chain(&age.undated).join(" OR "));
        // Asked of no real table, since the planner also rules out a partition whose parts are yet to be made.
        let (row_type, alias) = (self.qualified(table.table.name()), self.quote(&age.alias));
        let rows = format!(
            "json_populate_recordset(NULL::{row_type}, '[]') AS {alias} WHERE {admits} AND ({staying})"
        );
        db.execute(USE_BOUNDS).await?;
        let plan = db.text(&format!("EXPLAIN (FORMAT JSON) SELECT 1 FROM {rows}")).await?;
        Ok(serde_json::from_str::<serde_json::Value>(&plan)?[0]["Plan"]["One-Time Filter"] == "false")
    }

    async fn has_any(&self, db: &mut Db, rows: &str) -> Result<bool> {
        // In the hope of an early match, the planner would scan what an index can rule out.
        db.execute(&format!(
            "{USE_BOUNDS}; SET LOCAL enable_seqscan = off; SET LOCAL statement_timeout = {LONGEST_UNDER_LOCK_MS}"
        ))
        .await?;
        Ok(db.number(&format!("SELECT 1 {rows} LIMIT 1")).await? == 1)
    }

    /// DETACH CONCURRENTLY would not do: it allows no DEFAULT partition, and no look at the rows under its lock.
    async fn lock(&self, db: &mut Db, Departure { partition, .. }: &Departure<'_>) -> Result<()> {
        let default = format!(
            "SELECT partdefid::regclass FROM pg_partitioned_table WHERE partrelid = {} AND partdefid <> 0",
            self.oid(&partition.within)
        );
        let parts = db.records(&default).await?.concat().into_iter().chain([self.qualified(&partition.name)]);
        let (parts, within) = (parts.collect_vec().join(", "), self.qualified(&partition.within));
        // The first lock stops no reader or writer, and is waited for long enough that autovacuum yields to it.
        db.execute(&format!(
            "SET LOCAL lock_timeout = '3s'; LOCK TABLE {parts} IN SHARE UPDATE EXCLUSIVE MODE;
             SET LOCAL lock_timeout = '50ms'; SET LOCAL idle_in_transaction_session_timeout = '150ms';
             LOCK TABLE ONLY {within}, {parts} IN ACCESS EXCLUSIVE MODE"
        ))
        .await
        .map(drop)
    }

    async fn take_out(&self, db: &mut Db, departure: &Departure<'_>) -> Result<()> {
        let Departure { partition, aside, is_spent, .. } = departure;
        let (name, within) = (self.qualified(&partition.name), self.qualified(&partition.within));
        let stand_in = if *is_spent { String::new() } else { self.stand_in(db, departure).await? };
        db.execute(&format!(
            "SET LOCAL statement_timeout = {LONGEST_UNDER_LOCK_MS}; ALTER TABLE {within} DETACH PARTITION {name};
             ALTER TABLE {name} RENAME TO {}; {stand_in}",
            self.quote(&aside.name)
        ))
        .await?;
        // Its foreign keys would still hold the application's rows, or let a cascade change its own.
        let keys = format!(
            "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname) FROM pg_constraint
             WHERE contype = 'f' AND conparentid = 0 AND conrelid = ANY({})",
            self.parts(aside)
        );
        // Its own parts could still be written to by their names.
        let parts = format!(
            "SELECT format('ALTER TABLE %s RENAME TO %I', relid, concat({}, '_', row_number() OVER ()))
             FROM pg_partition_tree({}) WHERE level > 0",
            self.text(&aside.name),
            self.oid(aside)
        );
        for statement in [db.records(&keys).await?, db.records(&parts).await?].concat().concat() {
            db.execute(&statement).await?;
        }
        Ok(())
    }
}
