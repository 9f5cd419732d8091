//! Keeps the archive tables in step with the source's.

use anyhow::{Context, Result};
use drumlin_proto::{Column, Encoding, Manifest, Table, TableName, Tree};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::{ROW, SqlTables, archive_name};
use crate::shelf::{JOB, RECORD, SEGMENT};
use crate::sql::{Db, Purpose, Transaction};
use crate::tree::Findings;

const OURS: [(&str, &str); 4] =
    [(JOB, "varchar(200)"), (SEGMENT, "varchar(40)"), (RECORD, "bigint"), (ROW, "bigint")];
/// PostgreSQL cuts a longer name short in silence.
const LONGEST_NAME: usize = 63;
/// Each creates tables, or their columns and indexes; or loses a race with another lane that does.
const ROUNDS: usize = 5;

#[derive(Default)]
pub(super) struct Differences {
    pub refusals: Vec<String>,
    statements: Vec<String>,
}

impl SqlTables {
    pub(super) async fn reshape(&self, db: &mut Db, manifest: &Manifest) -> Result<()> {
        let mut changed = Ok(());
        for _ in 0..ROUNDS {
            // A type that has come to differ mid-run is for the rehearsal to judge.
            let Differences { statements, .. } = self.compare(db, manifest).await?;
            if statements.is_empty() {
                return Ok(());
            }
            for statement in statements {
                changed = db.try_to_alter(&statement).await;
                if changed.is_err() {
                    break;
                }
            }
        }
        changed.context("cannot create or extend the archive tables")
    }

    pub(super) async fn compare(&self, db: &mut Db, manifest: &Manifest) -> Result<Differences> {
        let (tree, mut found) =
            (manifest.tree.as_ref().context("a manifest has a tree")?, Differences::default());
        db.ensure_engine_of(tree)?;
        db.begin(Transaction::Snapshot).await?;
        let existing = self.dialect.tables(db, &self.schema).await?;
        let mut findings = Findings::default();
        for table in &tree.tables {
            let (name, label) = (self.name(&archive_name(&table.label)), &table.label);
            let has_ours =
                table.columns.iter().any(|column| OURS.iter().any(|(ours, _)| column.name == *ours));
            let mut namesakes = tree.tables.iter().filter(|other| other.label != *label);
            if has_ours {
                found
                    .refusals
                    .push(format!("{label} is an archive table itself; send it to a store or to MongoDB"));
            } else if name.name.len() > LONGEST_NAME
                || namesakes.any(|other| archive_name(&other.label) == name.name)
            {
                found
                    .refusals
                    .push(format!("the name {} is too long, or is wanted twice; rename {label}", name.name));
            } else if existing.contains(&name.name) {
                crate::tree::check_grants(db, &[(&name, Purpose::Ledger)], &mut findings).await?;
                self.compare_table(db, tree, table, &name, &mut found).await?;
            } else {
                crate::tree::check_grants(db, &[(&name, Purpose::CreateLedger)], &mut findings).await?;
                let ours = OURS.map(|(name, sql_type)| format!("{name} {sql_type} NOT NULL"));
                found.statements.push(
                    db.create_statement(
                        &name,
                        &ours,
                        &table.columns,
                        &[SEGMENT, RECORD, ROW].map(String::from),
                    )
                    .await?,
                );
            }
        }
        found.refusals.extend(findings.refusals);
        db.commit().await.map(|()| found)
    }

    async fn compare_table(
        &self,
        db: &mut Db,
        tree: &Tree,
        table: &Table,
        name: &TableName,
        found: &mut Differences,
    ) -> Result<()> {
        let (dialect, live) = (self.dialect, self.dialect.describe(db, name).await?);
        found.refusals.extend(live.refusals.iter().map(|refusal| format!("{}: {refusal}", name.name)));
        if live.is_unlogged {
            found
                .refusals
                .push(format!("a crash would empty {0}; run ALTER TABLE {0} SET LOGGED", name.name));
        }
        for column in &table.columns {
            let wanted = dialect.type_of_copy(db, column, false).await?;
            match live.table.column(&column.name) {
                None => found.statements.push(dialect.add_column_statement(
                    name,
                    &column.name,
                    &format!("{wanted} NULL"),
                )),
                Some(kept) if kept.sql_type == wanted || is_as_wide(kept, column) => {}
                Some(kept) => {
                    let advice = if live.table.column(SEGMENT).is_none() || only_widens(kept, column) {
                        format!("change its type to {wanted}")
                    } else {
                        "leave it, since a new type could alter what is archived, and go on with a new job \
                         whose `to` is another database or schema"
                            .to_owned()
                    };
                    found.refusals.push(format!(
                        "{}.{} is {}, which may not hold every value of {}.{1}; {advice}",
                        name.name, kept.name, kept.sql_type, table.label
                    ));
                }
            }
        }
        let missing = OURS.iter().filter(|(ours, _)| live.table.column(ours).is_none());
        found
            .statements
            .extend(missing.map(|(ours, sql_type)| dialect.add_column_statement(name, ours, sql_type)));

        // Besides ours, those that a query by key needs, and that a second job needs for its links.
        let is_short = |name: &String| {
            table
                .column(name)
                .is_some_and(|column| !matches!(column.encoding(), Encoding::Text | Encoding::Bytes))
        };
        let relations =
            tree.relations.iter().filter(|relation| relation.follow && relation.child() == table.name());
        let relations =
            relations.filter(|relation| relation.enforced || relation.child_columns.iter().all(is_short));
        let wanted = [vec![SEGMENT.to_owned(), RECORD.to_owned()], table.record_key().to_vec()];
        for columns in
            wanted.into_iter().chain(relations.map(|relation| relation.child_columns.clone())).unique()
        {
            if !live.indexes.iter().any(|index| index.columns.starts_with(&columns)) {
                let (table, columns) =
                    (dialect.qualified(name), columns.iter().map(|name| dialect.quote(name)).join(", "));
                let index = xxh3_64(format!("{table} {columns}").as_bytes());
                found.statements.push(format!("CREATE INDEX drumlin_{index:016x} ON {table} ({columns})"));
            }
        }
        Ok(())
    }
}

/// The same type with no smaller size, or text without a limit.
fn is_as_wide(kept: &Column, source: &Column) -> bool {
    let sized = |column: &Column| {
        let (base, rest) = column.sql_type.split_once('(')?;
        let (size, suffix) = rest.split_at(rest.find([',', ')'])?);
        Some(((base.to_owned(), suffix.to_owned()), size.parse::<u64>().ok()?))
    };
    let is_unlimited = kept.sql_type == "longtext" || kept.sql_type == "text" && kept.charset.is_empty();
    let is_larger =
        sized(kept).zip(sized(source)).is_some_and(|(kept, source)| kept.0 == source.0 && kept.1 >= source.1);
    (kept.charset == source.charset || kept.charset == "utf8mb4")
        && (kept.sql_type == source.sql_type
            || is_larger
            || is_unlimited && source.encoding() == Encoding::Text)
}

/// Whether archived values read back as they were written, once their column has the source's type.
fn only_widens(kept: &Column, source: &Column) -> bool {
    const INTEGERS: [&str; 6] = ["tinyint", "smallint", "mediumint", "int", "integer", "bigint"];
    let rank = |column: &Column| INTEGERS.iter().position(|name| *name == column.sql_type);
    rank(kept).zip(rank(source)).is_some_and(|(kept, source)| kept < source)
        || kept.encoding() == Encoding::Text && kept.sql_type.contains("var") && is_as_wide(source, kept)
}
