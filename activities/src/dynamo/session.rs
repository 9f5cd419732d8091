//! One step's calls about items: paced, priced, and tried again. This file has the reads.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::Result;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::{ConsumedCapacity, KeysAndAttributes, ReturnConsumedCapacity};
use drumlin_proto::{Fault, FaultKind, Tuning};
use itertools::Itertools;
use jiff::Timestamp;

use super::client::{self, ApiError, TRIES, back_off, is_throttling, is_unanswered};
use super::expression::Expression;
use super::fence::Fence;
use super::item::Item;
use super::meter::Meter;
use super::scan::all_of;
use super::selection::Selection;
use super::table::Table;
use super::vigil::Vigil;
use crate::fault::{Setback, classify};
use crate::job::Job;

const KEYS_A_BATCH: usize = 100;
/// A step that is throttled this often in a row fails, and so shows why it waits.
const MOST_THROTTLED: u32 = 30;

/// The step is to end, and the call was not made.
#[derive(Debug, thiserror::Error)]
#[error("the step was stopped")]
pub struct Stopped;

/// The call failed, and is known to have done nothing.
#[derive(Debug, thiserror::Error)]
#[error("a call had no effect")]
pub struct NoEffect;

pub struct Session<'a> {
    pub job: &'a Job,
    pub client: Client,
    pub table: Table,
    pub selection: Selection,
    pub reads: Meter,
    pub writes: Meter,
    /// For `rows_per_second`.
    pub(super) items: Option<Meter>,
    pub is_stopping: Box<dyn Fn() -> bool + Send + Sync + 'a>,
    pub vigil: Vigil,
    pub fence: Fence,
    pub dollars_left: f64,
    pub rows_left: AtomicU64,
    pub is_at_cap: AtomicBool,
    /// Why the run must end, once what has moved is settled.
    pub failure: OnceLock<String>,
    /// Items that this session has changed.
    pub rows: AtomicU64,
}

/// What a scan reads.
#[derive(Clone, Default)]
pub struct Scan {
    pub table: String,
    pub index: Option<String>,
    pub filter: Expression,
    /// Empty for whole items.
    pub attributes: Vec<String>,
    pub is_consistent: bool,
    pub largest_page: Option<u32>,
}

/// Where one page of a scan is.
#[derive(Clone)]
pub struct Place {
    pub segment: u32,
    pub segments: u32,
    pub after: Option<Item>,
    pub limit: u32,
}

pub struct Page {
    pub place: Place,
    pub items: Vec<Item>,
    /// Before any filter.
    pub scanned: u32,
    /// Only its absence ends a segment: a page may be empty.
    pub last: Option<Item>,
}

/// What one try of a call came to.
pub(super) enum Reply<T> {
    /// With its units.
    Answer(T, f64),
    Throttled,
    /// It met another write, and did nothing.
    Conflict,
}

pub(super) fn units<'c>(consumed: impl IntoIterator<Item = &'c ConsumedCapacity>) -> f64 {
    consumed.into_iter().filter_map(ConsumedCapacity::capacity_units).sum()
}

fn given_up(fault: Fault, is_in_doubt: bool) -> anyhow::Error {
    match fault.kind() {
        _ if is_in_doubt => FaultKind::Transient.because(fault.message).into(),
        FaultKind::Blocked | FaultKind::Usage => fault.into(),
        _ => anyhow::Error::from(fault).context(NoEffect),
    }
}

impl<'a> Session<'a> {
    pub async fn open(job: &'a Job, as_of: Timestamp, tuning: Tuning) -> Result<Self> {
        let (client, options) = (client::connect(&job.source).await?, &job.policy.dynamo);
        let table = Table::describe(&client, &job.table).await?;
        let (reads, writes) = table.default_caps(options.keys_from_index.as_deref());
        let cap = |tuned: Option<u32>, own| tuned.or(own).filter(|cap| *cap > 0).map(f64::from);
        let items = job.policy.rows_per_second.or(job.source.limits.rows_per_second);
        Ok(Self {
            selection: Selection::new(job, &table, as_of)?,
            reads: Meter::new(cap(tuning.read_capacity, options.read_capacity).unwrap_or(reads)),
            writes: Meter::new(cap(tuning.write_capacity, options.write_capacity).unwrap_or(writes)),
            items: cap(tuning.rows_per_second, items).map(Meter::new),
            is_stopping: Box::new(|| false),
            vigil: Vigil::default(),
            fence: Fence::default(),
            dollars_left: f64::INFINITY,
            rows_left: u64::MAX.into(),
            is_at_cap: false.into(),
            failure: OnceLock::new(),
            rows: 0.into(),
            job,
            client,
            table,
        })
    }

    pub fn dollars(&self) -> f64 {
        self.job.policy.dynamo.prices.of(self.reads.used(), self.writes.used(), self.table.is_on_demand())
    }

    pub fn is_at_budget(&self) -> bool {
        self.dollars() >= self.dollars_left
    }

    pub fn go_on(&self) -> Result<()> {
        if (self.is_stopping)() || self.is_at_budget() { Err(Stopped.into()) } else { Ok(()) }
    }

    /// The most that the caps let it change.
    pub fn items_a_second(&self) -> f64 {
        self.items.iter().fold(self.writes.cap, |most, items| most.min(items.cap))
    }

    pub fn rows(&self) -> u64 {
        self.rows.load(Ordering::Relaxed)
    }

    /// Also returns whether an earlier try may have taken effect. So may a call whose error is transient, unless it is `NoEffect`.
    pub(super) async fn call<T, E: ApiError, F: Future<Output = Result<Reply<T>, SdkError<E>>>>(
        &self,
        meter: &Meter,
        send: impl Fn() -> F,
    ) -> Result<(T, bool)> {
        let (mut failed, mut throttled, mut is_in_doubt) = (0, 0, false);
        loop {
            let paid = meter.turn(|| if is_in_doubt { Ok(()) } else { self.go_on() }).await?;
            if let Err(error) = self.ensure_wanted(meter).await {
                return Err(given_up(classify(&error), is_in_doubt));
            }
            let reply = match send().await {
                Err(error) if is_throttling(error.code()) => Ok(Reply::Throttled),
                reply => reply.map_err(|error| (client::fault(&error, true), is_unanswered(&error))),
            };
            let fault = match reply {
                Ok(Reply::Answer(answer, cost)) => {
                    meter.settle(paid, cost);
                    return Ok((answer, is_in_doubt));
                }
                Ok(Reply::Throttled) => {
                    meter.throttled();
                    throttled += 1;
                    FaultKind::Transient.because("DynamoDB keeps throttling the job")
                }
                Ok(Reply::Conflict) => {
                    meter.settle(paid, paid);
                    throttled += 1;
                    FaultKind::Transient.because("an item is in one transaction after another")
                }
                Err((fault, is_unanswered)) => {
                    meter.settle(paid, if is_unanswered { paid } else { 0.0 });
                    (failed, is_in_doubt) = (failed + 1, is_in_doubt || is_unanswered);
                    fault
                }
            };
            if fault.kind() != FaultKind::Transient || failed == TRIES || throttled == MOST_THROTTLED {
                return Err(given_up(fault, is_in_doubt));
            }
            back_off(failed + throttled).await;
        }
    }

    /// Fails if the run may have gone on without this attempt.
    async fn ensure_wanted(&self, meter: &Meter) -> Result<()> {
        if std::ptr::eq(meter, &self.writes) {
            self.fence.pass().await?;
        }
        if self.vigil.was_frozen() { Err(Setback::Fenced.into()) } else { Ok(()) }
    }

    /// A scan of whole items of the job's table.
    pub fn scan(&self) -> Scan {
        Scan { table: self.table.name.clone(), ..Scan::default() }
    }

    /// The key, the age, and these.
    pub fn attributes(&self, more: &[&str]) -> Vec<String> {
        let all = self.table.key_names().chain(self.selection.age_name()).chain(more.iter().copied());
        all.unique().map(str::to_owned).collect()
    }

    pub async fn page(&self, scan: &Scan, place: Place) -> Result<Page> {
        let mut filter = scan.filter.clone();
        let projection = scan.attributes.iter().map(|name| filter.name(name)).join(", ");
        let request = (self.client.scan().table_name(&scan.table).set_index_name(scan.index.clone()))
            .segment(place.segment as i32)
            .total_segments(place.segments as i32)
            .set_exclusive_start_key(place.after.clone())
            .limit(place.limit as i32)
            .consistent_read(scan.is_consistent)
            .set_projection_expression(Some(projection).filter(|names| !names.is_empty()))
            .set_filter_expression(filter.text())
            .set_expression_attribute_names(filter.names())
            .set_expression_attribute_values(filter.values())
            .return_consumed_capacity(ReturnConsumedCapacity::Total);
        let send = || async {
            let page = request.clone().send().await;
            page.map(|page| {
                Reply::Answer(
                    (page.items, page.scanned_count, page.last_evaluated_key),
                    units(&page.consumed_capacity),
                )
            })
        };
        let ((items, scanned, last), _) = self.call(&self.reads, send).await?;
        Ok(Page {
            place,
            items: items.unwrap_or_default(),
            scanned: scanned as u32,
            last: last.filter(|key| !key.is_empty()),
        })
    }

    /// For each item of an unfiltered page, whether the job's `where` is true of it. That takes a second read
    /// of the page. An item which that read misses counts as not matching, so it stays.
    pub async fn matches(&self, page: &Page) -> Result<Vec<bool>> {
        if self.job.filter.is_none() || page.items.is_empty() {
            return Ok(vec![true; page.items.len()]);
        }
        let (filter, attributes) = (self.selection.filter.clone(), self.attributes(&[]));
        let scan = Scan { filter, attributes, is_consistent: true, ..self.scan() };
        // Items that were added meanwhile push the page's end further on.
        let (mut place, mut matching) =
            (Place { limit: page.scanned + page.scanned / 16 + 16, ..page.place.clone() }, HashMap::new());
        while place.limit > 0 {
            let again = self.page(&scan, place.clone()).await?;
            matching.extend(self.by_id(again.items));
            place.limit = if again.last.is_some() { place.limit.saturating_sub(again.scanned) } else { 0 };
            place.after = again.last;
        }
        Ok(page.items.iter().map(|item| matching.contains_key(&self.table.id_of(item))).collect())
    }

    pub fn by_id(&self, items: Vec<Item>) -> HashMap<Vec<Vec<u8>>, Item> {
        items.into_iter().map(|item| (self.table.id_of(&item), item)).collect()
    }

    /// The same as [`Self::fetch`] from the job's table, several batches at once.
    pub async fn fetch_many(&self, keys: &[Item], is_consistent: bool) -> Result<Vec<Item>> {
        let batches = keys.chunks(KEYS_A_BATCH).map(<[Item]>::to_vec).collect();
        let fetch = |keys: Vec<Item>| async move { self.fetch(&self.table.name, &keys, is_consistent).await };
        Ok(all_of(self.each(batches, Some(self.width()), fetch).await)?.concat())
    }

    /// Those that exist of the items with the same keys as these, in any order.
    pub async fn fetch(&self, table: &str, like: &[Item], is_consistent: bool) -> Result<Vec<Item>> {
        let distinct = like.iter().unique_by(|item| self.table.id_of(item));
        let mut keys = distinct.map(|item| self.table.key_of(item)).collect_vec();
        let (mut found, mut tries) = (Vec::new(), 0);
        while !keys.is_empty() {
            // No more than a second's worth, or a small table would throttle its application.
            let batch =
                keys.split_off(keys.len().saturating_sub((self.reads.cap as usize).clamp(1, KEYS_A_BATCH)));
            let batch =
                KeysAndAttributes::builder().set_keys(Some(batch)).consistent_read(is_consistent).build()?;
            let request = self.client.batch_get_item().request_items(table, batch);
            let request = request.return_consumed_capacity(ReturnConsumedCapacity::Total);
            let send = || async {
                request.clone().send().await.map(|answer| {
                    let cost = units(answer.consumed_capacity());
                    Reply::Answer(answer, cost)
                })
            };
            let (answer, _) = self.call(&self.reads, send).await?;
            found.extend(answer.responses.unwrap_or_default().into_values().flatten());
            let left = answer
                .unprocessed_keys
                .unwrap_or_default()
                .into_values()
                .flat_map(|left| left.keys)
                .collect_vec();
            tries = if left.is_empty() { 0 } else { tries + 1 };
            if tries > 0 {
                self.reads.throttled();
                back_off(tries).await;
            }
            keys.extend(left);
        }
        Ok(found)
    }
}
