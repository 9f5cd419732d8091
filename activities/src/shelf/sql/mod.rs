//! Archive tables: `orders_archive` for `orders`, with its columns, and four that say where a row belongs.

mod objects;
mod shape;

use std::collections::HashMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Column, Counts, Manifest, Table, TableName};
use itertools::Itertools;
use tokio::sync::Mutex;

use super::{JOB, Lot, OBJECTS, RECORD, SEGMENT, Shelf, empty_lot, families_in};
use crate::format::{DELETING, STAGING, Stored, restoring_key, segment_id};
use crate::rows::Rows;
use crate::sql::{Budget, Db, Dialect, Insert, Source, Transaction};
use crate::value::{Typed, from_typed, whole};

/// Tells apart the rows of one family in one table.
const ROW: &str = "drumlin_row";

pub fn archive_name(label: &str) -> String {
    format!("{}_archive", label.replace('.', "_"))
}

pub fn is_archive_table(table: &Table) -> bool {
    [JOB, SEGMENT, RECORD, ROW].iter().all(|name| table.column(name).is_some())
}

/// True of the rows of an archive table that their own job is neither writing nor restoring.
pub fn is_settled(dialect: &'static dyn Dialect, table: &Table, alias: &str) -> String {
    let [job, segment] = [JOB, SEGMENT].map(|column| dialect.reference(alias, column));
    let objects = dialect.qualified(&TableName::new(&table.name().schema, OBJECTS));
    let origin_at = restoring_key(&segment_id(0), "").len() + 1;
    format!(
        "NOT EXISTS (SELECT 1 FROM {objects} WHERE {OBJECTS}.job = {job} \
         AND {OBJECTS}.path = concat('{STAGING}', {segment}, '/{DELETING}')) \
         AND {segment} NOT IN (SELECT substr(path, {origin_at}) FROM {objects} WHERE path LIKE '{}')",
        restoring_key("%", "%")
    )
}

pub struct SqlTables {
    dialect: &'static dyn Dialect,
    schema: String,
    job: String,
    session: Mutex<Session>,
}

struct Session {
    db: Db,
    /// The tables that have been found, by name.
    known: HashMap<String, Table>,
}

impl Session {
    /// In a transaction.
    async fn table(&mut self, name: TableName) -> Result<Option<Table>> {
        let Self { db, known } = self;
        if !known.contains_key(&name.name) && db.dialect.tables(db, &name.schema).await?.contains(&name.name)
        {
            // With a key, an insert does not ask where its rows went.
            let columns = db.dialect.columns(db, &name).await?;
            let table = Table {
                name: Some(name.clone()),
                columns,
                key: vec![ROW.into()],
                partitioned: true,
                ..Table::default()
            };
            known.insert(name.name.clone(), table);
        }
        Ok(known.get(&name.name).cloned())
    }
}

/// Adds a value as a cell of a column that Drumlin declared.
fn push_value(rows: &mut Rows, column: &Column, value: Typed<'_>) -> Result<()> {
    let pushed = rows.push_cell_with(|out| from_typed(column, value, out));
    pushed
        .with_context(|| format!("the column `{}` no longer has the type that Drumlin gave it", column.name))
}

impl SqlTables {
    pub async fn connect(source: &Source, job: &str) -> Result<Self> {
        let mut db = Db::connect(source).await?;
        db.begin(Transaction::Snapshot).await?;
        let (dialect, schema) = (db.dialect, db.dialect.default_schema(&mut db).await?);
        db.commit().await?;
        Ok(Self {
            dialect,
            schema,
            job: job.to_owned(),
            session: Mutex::new(Session { db, known: HashMap::new() }),
        })
    }

    fn name(&self, name: &str) -> TableName {
        TableName::new(&self.schema, name)
    }

    /// For each table that has rows in the segment: its number, and its archive table with our columns first.
    async fn tables_of(&self, session: &mut Session, stored: &Stored<'_>) -> Result<Vec<(usize, Table)>> {
        let mut tables = Vec::new();
        for (number, table) in stored.tree().tables.iter().enumerate() {
            let name = archive_name(&table.label);
            let gone = |what: &str| stored.archive.store.damaged(&name, what);
            let live = session.table(self.name(&name)).await?.ok_or_else(|| gone("is missing"))?;
            let live_column = |name: &str| {
                live.column(name).cloned().ok_or_else(|| gone(&format!("has lost its column `{name}`")))
            };
            let mut columns: Vec<_> =
                [RECORD, ROW, SEGMENT, JOB].into_iter().map(live_column).try_collect()?;
            for column in &table.columns {
                let Column { sql_type, charset, generated, .. } = live_column(&column.name)?;
                columns.push(Column { sql_type, charset, generated, ..column.clone() });
            }
            tables.push((number, Table { columns, ..live }));
        }
        Ok(tables)
    }

    /// `FROM … WHERE …` for some distinct families of a segment.
    fn rows_of(&self, table: &Table, segment: &str, families: &[i64]) -> String {
        let (first, last) = families.iter().minmax().into_option().unwrap_or((&0, &-1));
        let among = match last - first + 1 == families.len() as i64 {
            true => String::new(),
            false => format!(" AND {RECORD} IN ({})", families.iter().join(",")),
        };
        let (table, segment) = (self.dialect.rows_of(table), self.dialect.text(segment));
        let own = format!("{SEGMENT} = {segment} AND {JOB} = {}", self.dialect.text(&self.job));
        format!("FROM {table} WHERE {own} AND {RECORD} BETWEEN {first} AND {last}{among}")
    }

    async fn delete(&self, session: &mut Session, stored: &Stored<'_>, families: &[i64]) -> Result<()> {
        for (_, table) in self.tables_of(session, stored).await? {
            session
                .db
                .execute(&format!("DELETE {}", self.rows_of(&table, &stored.segment, families)))
                .await?;
        }
        Ok(())
    }

    async fn replace(&self, session: &mut Session, stored: &Stored<'_>, lot: &Lot) -> Result<()> {
        self.delete(session, stored, &families_in(lot)).await?;
        self.dialect.before_insert(&mut session.db, false).await?;
        for (number, table) in self.tables_of(session, stored).await? {
            let mut rows = Rows::default();
            for ((row, family), at) in lot[number].iter().zip(0..) {
                let (segment, job) =
                    (Typed::Text(stored.segment.as_str().into()), Typed::Text(self.job.as_str().into()));
                let mut ours =
                    table.columns.iter().zip([Typed::Integer(family), Typed::Integer(at), segment, job]);
                ours.try_for_each(|(column, value)| push_value(&mut rows, column, value))?;
                rows.push(row);
            }
            if !rows.is_empty() {
                session.db.insert(&[Insert { table: &table, rows: &rows }]).await?;
            }
        }
        self.dialect.check_deferred(&mut session.db).await
    }

    async fn select(&self, session: &mut Session, stored: &Stored<'_>, families: &[i64]) -> Result<Lot> {
        let mut lot = empty_lot(stored.tree());
        for (number, table) in self.tables_of(session, stored).await? {
            let columns = [&table.columns[..1], &table.columns[4..]].concat();
            let (cells, from) =
                (self.dialect.select_list("", &columns), self.rows_of(&table, &stored.segment, families));
            let order = [RECORD, ROW].map(|name| self.dialect.reference(&table.name().name, name)).join(", ");
            let sql = format!("SELECT {cells} {from} ORDER BY {order}");
            for row in session.db.read(&sql, &columns, &mut { Budget::UNLIMITED }).await?.iter() {
                let family =
                    row.cell(0).and_then(|cell| whole(&columns[0], cell)).context("a record has a number")?;
                lot[number].push(row.split(1).1, family);
            }
        }
        Ok(lot)
    }
}

#[async_trait]
impl Shelf for SqlTables {
    async fn refusals(&self, manifest: &Manifest) -> Result<Vec<String>> {
        Ok(self.compare(&mut self.session.lock().await.db, manifest).await?.refusals)
    }

    async fn prepare(&self, manifest: &Manifest) -> Result<()> {
        let session = &mut *self.session.lock().await;
        session.known.clear();
        self.reshape(&mut session.db, manifest).await
    }

    async fn rehearse(&self, stored: &Stored<'_>, lot: &Lot) -> Result<Lot> {
        let session = &mut *self.session.lock().await;
        session.db.begin(Transaction::Ledger).await?;
        let read = async {
            self.replace(session, stored, lot).await?;
            self.select(session, stored, &families_in(lot)).await
        };
        let read = read.await;
        session.db.rollback().await;
        read
    }

    async fn put(&self, stored: &Stored<'_>, lot: &Lot, staged: &str) -> Result<()> {
        let session = &mut *self.session.lock().await;
        session.db.begin(Transaction::Ledger).await?;
        if self.lock_object(&mut session.db, staged).await? {
            self.replace(session, stored, lot).await?;
        }
        session.db.commit().await
    }

    async fn read(&self, stored: &Stored<'_>, families: &[i64]) -> Result<Lot> {
        let session = &mut *self.session.lock().await;
        session.db.begin(Transaction::Snapshot).await?;
        let lot = self.select(session, stored, families).await?;
        session.db.commit().await.map(|()| lot)
    }

    async fn remove(&self, stored: &Stored<'_>, families: &[i64]) -> Result<()> {
        let session = &mut *self.session.lock().await;
        session.db.begin(Transaction::Ledger).await?;
        self.delete(session, stored, families).await?;
        session.db.commit().await
    }

    fn places(&self, manifest: &Manifest) -> Vec<String> {
        manifest.tree.iter().flat_map(|tree| &tree.tables).map(|table| archive_name(&table.label)).collect()
    }

    /// One at a time, so that no statement reads the whole table.
    async fn segments(&self, place: &str) -> Result<Vec<String>> {
        let (session, mut segments) = (&mut *self.session.lock().await, Vec::<String>::new());
        let table = self.dialect.qualified(&self.name(place));
        loop {
            session.db.begin(Transaction::Snapshot).await?;
            let last = self.dialect.text(segments.last().map_or("", String::as_str));
            let next = match session.table(self.name(place)).await? {
                Some(_) => {
                    session
                        .db
                        .text(&format!("SELECT min({SEGMENT}) FROM {table} WHERE {SEGMENT} > {last}"))
                        .await?
                }
                None => String::new(),
            };
            if next.is_empty() {
                return session.db.commit().await.map(|()| segments);
            }
            segments.push(next);
        }
    }

    async fn count(&self, place: &str, segment: &str) -> Result<Counts> {
        let (session, mut counts) = (&mut *self.session.lock().await, Counts::new());
        session.db.begin(Transaction::Snapshot).await?;
        if session.table(self.name(place)).await?.is_some() {
            let (table, segment) = (self.dialect.qualified(&self.name(place)), self.dialect.text(segment));
            let sql =
                format!("SELECT {JOB}, count(*) FROM {table} WHERE {SEGMENT} = {segment} GROUP BY {JOB}");
            for [owner, rows] in session.db.list(&sql).await? {
                counts.insert(owner, rows.parse()?);
            }
        }
        session.db.commit().await.map(|()| counts)
    }
}
