//! The walk over a root table's key: where it ends, and its next window. No statement here scans the whole table.

use anyhow::Result;
use drumlin_proto::{Encoding, Engine, FaultKind, Key, KeyRange};

use crate::classify;
use crate::rows::Rows;
use crate::sql::{Budget, Db, Facts, Transaction, is_integer, key_range, names};
use crate::tree::Target;

/// Up to this many rows are simply counted.
pub const COUNTED_ROWS: u64 = 100_000;
pub const UNDATED: &str = "age column is NULL or zero";
const SAMPLES: i128 = 40;
const ROWS_A_SAMPLE: u64 = 100;

impl Target {
    async fn first_key(&self, db: &mut Db, rest_of_query: &str) -> Result<Option<Key>> {
        let keys = self.dialect.select_list(&self.selection.alias, self.walk_key());
        let found = db
            .read(&format!("SELECT {keys} {rest_of_query}"), self.walk_key(), &mut { Budget::UNLIMITED })
            .await?;
        Ok(found.iter().next().map(|row| self.spell_key(row.cells())))
    }

    /// The key of the row that is `skipped` rows into `rows`, a `FROM … WHERE …`, in the given direction.
    pub async fn key_at(
        &self,
        db: &mut Db,
        rows: &str,
        direction: &str,
        skipped: u64,
    ) -> Result<Option<Key>> {
        // The key is encoded outside the scan, or the server would encode every key that it skips.
        let names =
            self.walk_key().iter().map(|column| self.dialect.reference(&self.selection.alias, &column.name));
        let (names, alias) =
            (names.collect::<Vec<_>>().join(", "), self.dialect.quote(&self.selection.alias));
        let scan = format!("SELECT {names} {rows} {} LIMIT 1 OFFSET {skipped}", self.order_by(direction));
        self.first_key(db, &format!("FROM ({scan}) AS {alias}")).await
    }

    pub async fn last_key_after(&self, db: &mut Db, after: Option<Key>) -> Result<Option<Key>> {
        self.key_at(db, &self.rows_in(&KeyRange { after, through: None })?, " DESC", 0).await
    }

    /// The key at which the run ends, however fast rows are inserted. `None` if there is nothing to walk.
    pub async fn upper_key(&self, db: &mut Db, root: &Facts) -> Result<Option<Key>> {
        let all = format!("FROM {}", self.dialect.aliased(self.tree.root(), &self.selection.alias));
        if let Some(few) = self.few_candidates(db, root, &all).await? {
            let keys = self
                .walk_key()
                .iter()
                .map(|column| self.dialect.reference(&self.selection.alias, &column.name));
            let (keys, alias) =
                (keys.collect::<Vec<_>>().join(", "), self.dialect.quote(&self.selection.alias));
            let parts = few.iter().enumerate().map(|(n, rest)| {
                format!("SELECT * FROM (SELECT {keys} {rest} LIMIT {COUNTED_ROWS}) AS part{n}")
            });
            let candidates = parts.collect::<Vec<_>>().join(" UNION ALL ");
            return self
                .first_key(db, &format!("FROM ({candidates}) AS {alias} {} LIMIT 1", self.order_by(" DESC")))
                .await;
        }
        if self.tree.root().key.is_empty()
            && let Some(place) = self.dialect.last_place(db, self.tree.root().name()).await?
        {
            return Ok(Some(Key { values: vec![place] }));
        }
        self.first_key(db, &format!("{all} {} LIMIT 1", self.order_by(" DESC"))).await
    }

    /// Where an index shows that few rows are old or undated, the queries that list them.
    /// A nightly run then walks last night's rows, and not the whole table.
    async fn few_candidates(&self, db: &mut Db, root: &Facts, all: &str) -> Result<Option<Vec<String>>> {
        let Some(age) = &self.selection.age else { return Ok(None) };
        let indexed = root.has_index_on(&age.column.name);
        // Through a UNION, only numbers are sure to keep their order.
        if !indexed || self.tree.root().key.is_empty() || !self.walk_key().iter().all(is_integer) {
            return Ok(None);
        }
        let by_age = self.dialect.reference(&self.selection.alias, &age.column.name);
        let queries = [&age.old]
            .into_iter()
            .chain(&age.undated)
            .map(|condition| format!("{all} WHERE {condition} ORDER BY {by_age}"));
        let queries: Vec<_> = queries.collect();
        for rest in &queries {
            if !db.records(&format!("SELECT 1 {rest} LIMIT 1 OFFSET {COUNTED_ROWS}")).await?.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(queries))
    }

    /// The next `rows` rows of the range, as a range.
    pub async fn window(&self, db: &mut Db, range: &KeyRange, rows: u64) -> Result<KeyRange> {
        fn place(key: &Option<Key>) -> Option<&str> {
            Some(key.as_ref()?.values.first()?)
        }
        let keyless = self.tree.root().key.is_empty();
        let horizon = place(&range.through)
            .filter(|_| keyless)
            .and_then(|through| self.dialect.horizon(place(&range.after), through, rows));
        let mut window = range.clone();
        window.through = horizon.map(|place| Key { values: vec![place] }).or(window.through);
        window.through = self.key_at(db, &self.rows_in(&window)?, "", rows - 1).await?.or(window.through);
        Ok(window)
    }

    /// Whether an index other than the key might list the rows that match.
    pub fn may_be_sought(&self, root: &Facts) -> bool {
        let others = root.indexes.iter().filter(|index| index.name != root.table.key_index);
        let mut columns = others.filter_map(|index| index.columns.first());
        // SQLite cannot give up on a statement that turns out to be a scan.
        self.dialect.engine() != Engine::Sqlite
            && !root.table.key.is_empty()
            && columns.any(|column| names(&self.selection.matches, column))
    }

    /// The first `most` keys in the range that match, if they are few and the server finds them all at a glance.
    pub async fn seek(&self, db: &mut Db, range: &KeyRange, most: u64) -> Result<Option<Rows>> {
        let (dialect, alias, key) = (self.dialect, &self.selection.alias, self.walk_key());
        let names: Vec<_> = key.iter().map(|column| dialect.reference(alias, &column.name)).collect();
        let found = format!(
            "FROM (SELECT {} FROM {} WHERE {} AND {} LIMIT {COUNTED_ROWS}) AS {}",
            names.join(", "),
            dialect.aliased(self.tree.root(), alias),
            key_range(dialect, alias, key, range.after.as_ref(), range.through.as_ref())?,
            self.selection.matches,
            dialect.quote(alias)
        );
        let list =
            format!("SELECT {} {found} {} LIMIT {most}", dialect.select_list(alias, key), self.order_by(""));
        db.begin(Transaction::Glance).await?;
        let keys = match db.number(&format!("SELECT count(*) {found}")).await {
            Ok(COUNTED_ROWS) => Ok(None),
            Ok(_) => db.read(&list, key, &mut { Budget::UNLIMITED }).await.map(Some),
            Err(error) => Err(error),
        };
        db.rollback().await;
        keys.or_else(
            |error| if classify(&error).kind() == FaultKind::Transient { Ok(None) } else { Err(error) },
        )
    }

    /// Counting rows without an age takes a scan of its own, which an index can show to be needless.
    pub async fn may_be_undated(&self, db: &mut Db, root: &Facts) -> Result<bool> {
        let Some((age, undated)) =
            self.selection.age.as_ref().and_then(|age| Some((age, age.undated.as_ref()?)))
        else {
            return Ok(false);
        };
        if !root.has_index_on(&age.column.name) || self.dialect.engine() == Engine::Sqlite {
            return Ok(true);
        }
        let (from, by_age) =
            (self.dialect.aliased(&root.table, &self.selection.alias), self.dialect.quote(&age.column.name));
        db.begin(Transaction::Snapshot).await?;
        let found =
            db.number(&format!("SELECT 1 FROM {from} WHERE {undated} ORDER BY {by_age} LIMIT 1")).await?;
        db.commit().await?;
        Ok(found == 1)
    }

    /// Roots in the range that stay only because they have no age.
    pub async fn count_undated(&self, db: &mut Db, range: &KeyRange) -> Result<u64> {
        let Some((age, undated)) =
            self.selection.age.as_ref().and_then(|age| Some((age, age.undated.as_ref()?)))
        else {
            return Ok(0);
        };
        db.number(&format!("SELECT count(*) {} AND {undated} AND {}", self.rows_in(range)?, age.filter)).await
    }

    /// The share of the root table that matches the job: exact if the table is small, else from a sample.
    pub async fn share_leaving(&self, db: &mut Db, rows: u64) -> Result<f64> {
        let all = self.rows_in(&KeyRange::default())?;
        if rows < COUNTED_ROWS {
            let matching =
                db.number(&format!("SELECT count(*) {}", self.roots_in(&KeyRange::default())?)).await?;
            return Ok(matching as f64 / rows.max(1) as f64);
        }
        let mut sampled = Vec::new();
        for rest in self.sample_queries(db, &all).await? {
            sampled.extend(
                db.records(&format!("SELECT CASE WHEN {} THEN 1 ELSE 0 END {rest}", self.selection.matches))
                    .await?
                    .concat(),
            );
        }
        Ok(sampled.iter().filter(|matches| *matches == "1").count() as f64 / sampled.len().max(1) as f64)
    }

    async fn sample_queries(&self, db: &mut Db, all: &str) -> Result<Vec<String>> {
        let first = &self.walk_key()[0];
        let whole_sample = SAMPLES as u64 * ROWS_A_SAMPLE;
        if self.tree.root().key.is_empty() && first.encoding() == Encoding::Text {
            return Ok(vec![format!("{all} LIMIT {whole_sample}")]);
        }
        let mut ends = Vec::new();
        for direction in ["", " DESC"] {
            let key = self.first_key(db, &format!("{all} {} LIMIT 1", self.order_by(direction))).await?;
            ends.extend(key.and_then(|key| key.values[0].parse::<i64>().ok()).map(i128::from));
        }
        Ok(match ends[..] {
            [low, high] if is_integer(first) || first.encoding() == Encoding::SqliteInteger => {
                let key = self.dialect.reference(&self.selection.alias, &first.name);
                let starts = (0..SAMPLES).map(|n| low + (high - low) * (2 * n + 1) / (2 * SAMPLES));
                starts
                    .map(|start| {
                        format!("{all} AND {key} >= {start} {} LIMIT {ROWS_A_SAMPLE}", self.order_by(""))
                    })
                    .collect()
            }
            _ => ["", " DESC"]
                .map(|direction| format!("{all} {} LIMIT {}", self.order_by(direction), whole_sample / 2))
                .into(),
        })
    }
}

/// The table's rows: counted if they are few or the server keeps no statistics, else its estimate.
pub async fn count_rows(db: &mut Db, facts: &Facts) -> Result<u64> {
    let limit = if facts.bytes == 0 { u32::MAX.into() } else { COUNTED_ROWS };
    let counted = db
        .number(&format!(
            "SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {limit}) AS first_rows",
            db.dialect.rows_of(&facts.table)
        ))
        .await?;
    Ok(if counted < limit { counted } else { facts.rows.max(counted) })
}
