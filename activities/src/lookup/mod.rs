//! Finds records wherever they are, also while a run moves them in either direction.

mod archived;
mod aside;
mod dynamo;
mod fleet;
mod live;

use std::collections::HashSet;
use std::pin::pin;

use anyhow::Result;
use drumlin_proto::{Fault, FaultKind, Table, Tree};
use futures::future::{Either, select};
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::task::JoinHandle;

use crate::failpoint;
use crate::family::{Kin, Nested, child_tables, field_of, from_the_leaves};
use crate::fault::{is_damage, nearest};
use crate::format::Archive;
use crate::index::{Index, are_named};
use crate::job::Job;
use crate::rows::{Row, Rows};
use crate::value::json;
use live::{Live, Seen};

const MOST_RECORDS: usize = 10_000;
/// A file can go between a listing and its reading, when a run has put another in its place.
const TRIES: usize = 5;

pub enum Query {
    /// One value for each column of the root table's key.
    Key(Vec<String>),
    /// One of the job's `lookup` columns, and its value.
    By(String, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FoundIn {
    Source,
    Archive,
}

/// A root row, with its descendants nested under the names of their tables.
#[derive(Debug, Serialize)]
pub struct Record<T = Value> {
    pub found_in: FoundIn,
    pub table: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    pub record: T,
}

pub struct Answer {
    /// Those in the source, then those in the archive from the newest on.
    pub records: Vec<Record>,
    pub store_requests: u64,
}

/// The values that an index's columns must have.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub index: Index,
    pub values: Vec<String>,
}

impl Wanted {
    fn new(job: &Job, query: Query) -> Result<Self> {
        let listed = &job.archiving.lookup;
        match query {
            Query::Key(values) => Ok(Self { index: Index::Key, values }),
            Query::By(column, value) if listed.contains(&column) => {
                Ok(Self { index: Index::Column(column), values: vec![value] })
            }
            Query::By(column, _) => {
                let (name, advice) = (&job.name, nearest(&column, listed));
                Err(FaultKind::Usage
                    .because(format!("job `{name}` does not list `{column}` in its `lookup`{advice}"))
                    .into())
            }
        }
    }

    /// Where its cells are in a row. Fails if it cannot name a row of this table.
    pub fn positions(&self, root: &Table) -> Result<Vec<usize>> {
        let label = &root.label;
        let cause = match (self.index.positions(root), &self.index) {
            (Some(positions), _) if positions.len() == self.values.len() => return Ok(positions),
            (Some(_), _) => format!(
                "the key of {label} is ({}); give one value for each column, in that order",
                root.record_key().join(", ")
            ),
            (None, Index::Key) => {
                format!("{label} has no key; list one of its columns in the job's `lookup`")
            }
            (None, Index::Column(name)) => format!("table `{label}` has no column `{name}`"),
        };
        Err(FaultKind::Usage.because(cause).into())
    }

    /// A record for each root of one family that has the values.
    fn records_in(&self, tree: &Tree, members: Vec<(usize, Row<'_>)>, found_in: FoundIn) -> Vec<Record> {
        let Some(positions) = self.index.positions(tree.root()) else { return Vec::new() };
        let (columns, kin) = (tree.root().columns_at(&positions), Kin::new(tree, members));
        let is_wanted = |root: &usize| {
            let mut cells = Rows::default();
            cells.push_picked(kin.members[*root].1, &positions);
            are_named(&columns, cells.row(0), &self.values)
        };
        let record = |root| Record {
            found_in,
            table: tree.root().label.clone(),
            shard: None,
            record: document(tree, &kin, root),
        };
        kin.roots().filter(is_wanted).map(record).collect()
    }
}

fn too_many() -> Fault {
    FaultKind::Usage
        .because(format!("over {MOST_RECORDS} records match; query the tables and the archive in SQL"))
}

fn document(tree: &Tree, kin: &Kin<'_>, root: usize) -> Value {
    let nested = kin.nest(root, &mut HashSet::new());
    let object = |Nested { member, .. }: &Nested| -> Map<_, _> {
        let (number, row) = kin.members[*member];
        let table = &tree.tables[number];
        let cells = table
            .columns
            .iter()
            .zip(row.cells())
            .map(|(column, cell)| (column.name.clone(), json(column, cell)));
        let lists = child_tables(tree, number)
            .map(|child| (field_of(table, &tree.tables[child]), Vec::<Value>::new().into()));
        cells.chain(lists).collect()
    };
    let mut objects = nested.iter().map(object).collect_vec();
    let table_at = |at: usize| &tree.tables[kin.members[nested[at].member].0];
    for (parent, children) in from_the_leaves(&nested) {
        for child in children {
            let object = Value::Object(std::mem::take(&mut objects[child]));
            let list = objects[parent].entry(field_of(table_at(parent), table_at(child)));
            if let Value::Array(list) = list.or_insert(Value::Array(Vec::new())) {
                list.push(object);
            }
        }
    }
    Value::Object(objects.swap_remove(0))
}

pub async fn look_up(job: &Job, query: Query) -> Result<Answer> {
    job.to()?;
    let wanted = Wanted::new(job, query)?;
    if job.is_on_dynamodb() {
        return dynamo::look_up(job, &wanted).await;
    }
    if job.fleet().is_some() { fleet::look_up(job, &wanted).await } else { look_up_in(job, &wanted).await }
}

async fn look_up_in(job: &Job, wanted: &Wanted) -> Result<Answer> {
    // Apart, because opening a store keeps a thread busy with the system's certificates.
    let ask_source = || tokio::spawn(Live::open(job.clone(), wanted.clone()));
    let (mut first, mut tries) = (ask_source(), 1);
    let archive = job.archive().await?;
    loop {
        match look(first, &archive, wanted).await {
            Err(error) if tries < TRIES && is_damage(&error) => (first, tries) = (ask_source(), tries + 1),
            records => {
                return Ok(Answer { records: records?, store_requests: archive.store.requests() });
            }
        }
    }
}

/// A record leaves the source for staging, and staging for a manifest, and is looked for in that order. A restore
/// takes it back, so the source is asked again, until no segment has been opened that could have taken it once more.
async fn look(
    first: JoinHandle<Result<(Live, Seen)>>,
    archive: &Archive,
    wanted: &Wanted,
) -> Result<Vec<Record>> {
    let is_unique = wanted.index == Index::Key;
    // The index has only settled segments, and says where it ends, so it can be read meanwhile.
    let (first, indexed) = match select(first, pin!(archived::indexed(archive, wanted))).await {
        Either::Left((Ok(Ok((_, seen))), _)) if is_unique && !seen.records.is_empty() => {
            return Ok(seen.records);
        }
        Either::Left((first, indexed)) => (first??, indexed.await),
        Either::Right((indexed, first)) => (first.await??, indexed),
    };
    let (mut live, Seen { mut records, mut sequence }) = first;
    if is_unique && !records.is_empty() {
        return Ok(records);
    }
    failpoint::hit("get.source").await?;
    let ((older, reach), mut recent) = (indexed?, Vec::new());
    // Without a segment past the index's end, nothing has moved either way since the look-up began.
    let is_settled = sequence == reach && reach > 0 && live.sequence().await? == reach;
    for _ in 0..if is_settled { 0 } else { TRIES } {
        recent = archived::recent(archive, Some(&mut live), wanted, reach).await?;
        if is_unique && !(recent.is_empty() && older.is_empty()) {
            break;
        }
        let again = live.look_again(wanted).await?;
        records = again.records.into_iter().chain(records).unique_by(|found| live.identity(found)).collect();
        if std::mem::replace(&mut sequence, again.sequence) == again.sequence {
            break;
        }
    }
    // One that has just moved was seen in both places.
    let seen: HashSet<_> = records.iter().map(|found| found.record.to_string()).collect();
    records.extend(recent.into_iter().chain(older).filter(|found| !seen.contains(&found.record.to_string())));
    if records.is_empty() && reach == 0 && sequence > 0 {
        archive.ensure_in_place().await?;
    }
    if records.len() > MOST_RECORDS { Err(too_many().into()) } else { Ok(records) }
}
