//! A store in one table. An object is its parts, of which the first is written first and locked for it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::{Range, RangeInclusive};

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use drumlin_proto::Table;

use super::{Session, SqlTables, push_value};
use crate::fault::{DUPLICATE, Setback, setback};
use crate::rows::Rows;
use crate::shelf::{OBJECTS, PART_BYTES, cut_to, parts_with};
use crate::sql::{Budget, Db, Insert, Lock, Transaction};
use crate::store::Backend;
use crate::value::{Typed, to_typed};

const PARTS_A_READ: u64 = 32;

impl SqlTables {
    /// `FROM … WHERE …` for the job's objects.
    fn objects(&self) -> String {
        let table = self.dialect.qualified(&self.name(OBJECTS));
        format!("FROM {table} WHERE job = {}", self.dialect.text(&self.job))
    }

    fn parts_of(&self, key: &str) -> String {
        format!("{} AND path = {}", self.objects(), self.dialect.text(key))
    }

    /// Keeps the object from being removed, or locked by another, until the transaction ends. False if it is gone.
    pub(super) async fn lock_object(&self, db: &mut Db, key: &str) -> Result<bool> {
        let lock = self.dialect.lock(Lock::NoWait, OBJECTS);
        Ok(db.number(&format!("SELECT 1 {} AND part = 0{lock}", self.parts_of(key))).await? == 1)
    }

    /// Begins a transaction, unless the table does not exist.
    async fn begin(&self, session: &mut Session, kind: Transaction) -> Result<Option<Table>> {
        session.db.begin(kind).await?;
        let table = session.table(self.name(OBJECTS)).await?;
        if table.is_none() {
            session.db.rollback().await;
        }
        Ok(table)
    }

    async fn begin_writing(&self, session: &mut Session) -> Result<Table> {
        if let Some(table) = self.begin(session, Transaction::Ledger).await? {
            return Ok(table);
        }
        let statement = format!(
            "CREATE TABLE IF NOT EXISTS {} (job varchar(200) NOT NULL, path varchar(255) NOT NULL, part bigint NOT NULL, \
             bytes bigint NOT NULL, data {} NOT NULL, PRIMARY KEY (job, path, part)){}",
            self.dialect.qualified(&self.name(OBJECTS)),
            self.dialect.blob_type(),
            self.dialect.ledger_types().1
        );
        // Another job may be making it too.
        let created = session.db.try_to_alter(&statement).await;
        match self.begin(session, Transaction::Ledger).await? {
            Some(table) => Ok(table),
            None => Err(created
                .err()
                .unwrap_or(Setback::Locked.into())
                .context(format!("cannot create {OBJECTS}"))),
        }
    }

    /// Writes the parts that exist to `out`, and returns how many they were.
    async fn read_parts(
        &self,
        db: &mut Db,
        table: &Table,
        key: &str,
        parts: RangeInclusive<u64>,
        out: &mut (impl Write + Send),
    ) -> Result<u64> {
        let (data, (first, last)) = (&table.columns[4..], parts.into_inner());
        let (cell, from) = (self.dialect.select_list("", data), self.parts_of(key));
        let sql = format!("SELECT {cell} {from} AND part BETWEEN {first} AND {last} ORDER BY part");
        let parts = db.read(&sql, data, &mut { Budget::UNLIMITED }).await?;
        for cell in parts.iter().filter_map(|row| row.cell(0)) {
            if let Ok(Typed::Bytes(bytes)) = to_typed(&data[0], cell) {
                out.write_all(bytes)?;
            }
        }
        Ok(parts.len() as u64)
    }
}

#[async_trait]
impl Backend for SqlTables {
    async fn create(&self, key: &str, contents: File) -> Result<bool> {
        let session = &mut *self.session.lock().await;
        let (table, bytes) = (self.begin_writing(session).await?, contents.metadata()?.len());
        for part in 0..bytes.div_ceil(PART_BYTES).max(1) {
            let (mut data, mut rows) = (Vec::new(), Rows::default());
            (&contents).take(PART_BYTES).read_to_end(&mut data)?;
            let (job, path) = (Typed::Text(self.job.as_str().into()), Typed::Text(key.into()));
            let values =
                [job, path, Typed::Integer(part as i64), Typed::Integer(bytes as i64), Typed::Bytes(&data)];
            table
                .columns
                .iter()
                .zip(values)
                .try_for_each(|(column, value)| push_value(&mut rows, column, value))?;
            rows.end_row();
            match session.db.insert(&[Insert { table: &table, rows: &rows }]).await {
                Err(error) if setback(&error) == Some(&Setback::Conflict(DUPLICATE.into())) => {
                    session.db.rollback().await;
                    return Ok(false);
                }
                inserted => drop(inserted?),
            }
        }
        session.db.commit().await.map(|()| true)
    }

    async fn get(&self, key: &str) -> Result<Option<File>> {
        let session = &mut *self.session.lock().await;
        let Some(table) = self.begin(session, Transaction::Snapshot).await? else { return Ok(None) };
        let (mut contents, mut parts) = (tempfile::tempfile()?, 0);
        loop {
            let read = self
                .read_parts(&mut session.db, &table, key, parts..=parts + PARTS_A_READ - 1, &mut contents)
                .await?;
            parts += read;
            if read < PARTS_A_READ {
                return session.db.commit().await.map(|()| (parts > 0).then_some(contents));
            }
        }
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let session = &mut *self.session.lock().await;
        let Some(table) = self.begin(session, Transaction::Snapshot).await? else { return Ok(None) };
        let (parts, mut bytes) = (parts_with(&range), Vec::new());
        let read = self.read_parts(&mut session.db, &table, key, parts, &mut bytes).await?;
        session.db.commit().await?;
        Ok((read > 0).then(|| cut_to(&range, bytes)))
    }

    async fn list(&self, folder: &str, after: &str) -> Result<BTreeMap<String, u64>> {
        let session = &mut *self.session.lock().await;
        if self.begin(session, Transaction::Snapshot).await?.is_none() {
            return Ok(BTreeMap::new());
        }
        // Keys are compared here, since the server's collation may order them otherwise.
        let (length, prefix) = (folder.len(), self.dialect.text(folder));
        let sql = format!(
            "SELECT path, bytes {} AND part = 0 AND substr(path, 1, {length}) = {prefix}",
            self.objects()
        );
        let listed = session.db.list(&sql).await?;
        session.db.commit().await?;
        let entry = |[path, bytes]: [String; 2]| Some((path.get(length..)?.to_owned(), bytes.parse().ok()?));
        let entries: Option<Vec<_>> = listed.into_iter().map(entry).collect();
        Ok(entries
            .context("an object has a size")?
            .into_iter()
            .filter(|(key, _)| key.as_str() > after)
            .collect())
    }

    async fn remove(&self, key: &str) -> Result<()> {
        let session = &mut *self.session.lock().await;
        if self.begin(session, Transaction::Ledger).await?.is_some() {
            session.db.execute(&format!("DELETE {}", self.parts_of(key))).await?;
            session.db.commit().await?;
        }
        Ok(())
    }
}
