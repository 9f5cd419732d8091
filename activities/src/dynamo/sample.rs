//! Estimates a table's contents from a few random segments of a scan.

use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use tokio::time::timeout;

use super::item::{self, Item};
use super::price::{Contents, IndexContents};
use super::scan::{MOST_SEGMENTS, all_of};
use super::selection::Verdict;
use super::session::{Place, Session};
use super::table::Index;

const SEGMENTS: u32 = 64;
/// Segments are cut to hold about half of this, so that most are read to their end.
const MOST_A_SEGMENT: u32 = 100;
const AT_ONCE: usize = 4;
/// At the job's cap on reads. Whatever has been read by then is the sample.
const LONGEST: Duration = Duration::from_secs(5);
/// Standard errors on each side of a 95% interval.
const WIDTH: f64 = 2.0;

#[derive(Default, Serialize)]
pub struct Sample {
    pub items: u64,
    pub read_units: f64,
    pub dollars: f64,
    /// Half of the 95% interval around the share that can go. 0 if every item was read.
    pub error: f64,
    /// Items that match `where`, and stay for want of an age.
    pub undated: u64,
    /// Among those, the ones whose age is a number.
    #[serde(skip)]
    pub numbers: u64,
    /// Items that could go, and lack the `version_attribute`.
    #[serde(skip)]
    pub unversioned: u64,
}

/// What was read of one segment: each item, and whether `where` is true of it.
struct Cluster {
    items: Vec<(Item, bool)>,
    is_whole: bool,
}

async fn cluster(session: &Session<'_>, segment: u32, segments: u32) -> Result<Cluster> {
    let (mut place, mut items) =
        (Place { segment, segments, after: None, limit: MOST_A_SEGMENT }, Vec::new());
    loop {
        let page = session.page(&session.scan(), place.clone()).await?;
        let matches = session.matches(&page).await?;
        items.extend(page.items.into_iter().zip(matches));
        if page.last.is_none() || !items.is_empty() {
            return Ok(Cluster { items, is_whole: page.last.is_none() });
        }
        place.after = page.last;
    }
}

pub async fn sample(session: &Session<'_>) -> Result<(Sample, Contents)> {
    let (table, selection, began) = (&session.table, &session.selection, Instant::now());
    // DynamoDB counts items about every six hours.
    let listed = table.described.item_count.unwrap_or(0) as f64;
    let segments = ((listed * 2.0 / f64::from(MOST_A_SEGMENT)) as u32).clamp(SEGMENTS, MOST_SEGMENTS);
    let chosen =
        std::iter::repeat_with(|| fastrand::u32(..segments)).unique().take(SEGMENTS as usize).collect_vec();
    let read = |segment| async move {
        match began.elapsed() < LONGEST {
            true => timeout(LONGEST, cluster(session, segment, segments)).await.ok().transpose(),
            false => Ok(None),
        }
    };
    let clusters =
        all_of(session.each(chosen, Some(AT_ONCE), read).await)?.into_iter().flatten().collect_vec();

    let all = || clusters.iter().flat_map(|cluster| &cluster.items);
    let is = |verdict, (item, matches): &(Item, bool)| *matches && selection.judge(item) == verdict;
    let count =
        |is_counted: &dyn Fn(&(Item, bool)) -> bool| all().filter(|item| is_counted(item)).count() as u64;
    let seen = count(&|_| true);
    let share = |part: u64| part as f64 / seen.max(1) as f64;
    let expired = share(count(&|item| is(Verdict::Old, item)));

    // Items of one segment share partition keys and are alike, so the error goes by segments.
    let (read, are_whole) = (clusters.len() as f64, clusters.iter().all(|cluster| cluster.is_whole));
    let residual = |Cluster { items, .. }: &Cluster| {
        items.iter().filter(|item| is(Verdict::Old, item)).count() as f64 - expired * items.len() as f64
    };
    let squares: f64 = clusters.iter().map(|cluster| residual(cluster).powi(2)).sum();
    let spread = WIDTH * (squares * read / (read - 1.0).max(1.0)).sqrt() / seen.max(1) as f64;
    let is_exact = are_whole && read == f64::from(segments);
    // Even if all that was read is alike, this share may not be.
    let error = if is_exact { 0.0 } else { spread.max(3.0 / seen.max(1) as f64).min(1.0) };

    let scaled = (seen as f64 * f64::from(segments) / read.max(1.0)).round();
    let index = |index: Index<'_>| {
        let entries =
            all().filter(|(item, _)| index.key.iter().all(|part| item.contains_key(&part.attribute_name)));
        let entry = |(item, _): &(Item, bool)| {
            item::size(&item.clone().into_iter().filter(|(name, _)| index.projects(table, name)).collect())
        };
        let sizes = entries.map(entry).collect_vec();
        let entry_bytes = sizes.iter().sum::<usize>() as f64 / sizes.len().max(1) as f64;
        IndexContents { share: share(sizes.len() as u64), entry_bytes, projects_all: index.projects_all() }
    };
    let contents = Contents {
        items: if is_exact || listed == 0.0 { scaled } else { listed },
        item_bytes: share(all().map(|(item, _)| item::size(item) as u64).sum()),
        expired,
        dated: share(count(&|item| is(Verdict::Old, item) || is(Verdict::Young, item))),
        has_recovery: table.recovery_days(&session.client).await?.is_some(),
        indexes: table.indexes().map(index).collect(),
    };
    let has_number =
        |item: &Item| selection.age_name().and_then(|age| item.get(age)).is_some_and(|age| age.is_n());
    let version = session.job.policy.dynamo.version_attribute.as_ref();
    let sample = Sample {
        items: seen,
        read_units: session.reads.used(),
        dollars: session.dollars(),
        error,
        undated: count(&|item| is(Verdict::Undated, item)),
        numbers: count(&|item| is(Verdict::Undated, item) && has_number(&item.0)),
        unversioned: count(&|item| {
            is(Verdict::Old, item) && version.is_some_and(|name| !item.0.contains_key(name))
        }),
    };
    Ok((sample, contents))
}
