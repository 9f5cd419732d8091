//! A purge by `swap`: fills a new table with the items that stay, while the application writes to both.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use drumlin_proto::{FaultKind, Phase};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::expression::Expression;
use super::item::{self, Item, are_same};
use super::scan::{Seen, all_of};
use super::selection::Verdict;
use super::session::{Page, Scan, Session};
use super::step::Step;
use super::{ttl, twin};
use crate::failpoint;

/// How long a difference is given to turn out as a write on its way from the old table to the new.
const GRACE: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(800)];
/// An item that is being written gets this many more chances to be seen between two writes.
const LOOKS_WHILE_BUSY: u32 = 40;
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// One key's items in both tables.
#[derive(Clone)]
struct Pair {
    key: Item,
    old: Option<Item>,
    new: Option<Item>,
}

impl Pair {
    fn is_as(&self, before: &Self) -> bool {
        are_same(self.old.as_ref(), before.old.as_ref()) && are_same(self.new.as_ref(), before.new.as_ref())
    }
}

struct Tables<'a> {
    session: &'a Session<'a>,
    new: &'a str,
    ttl_attribute: Option<String>,
}

impl<'a> Tables<'a> {
    async fn open(session: &'a Session<'a>, will_write: bool) -> Result<Self> {
        let new = twin::existing(session).await?;
        if will_write && new.is_handed_over {
            return Err(FaultKind::Unsafe
                .because(format!("{} may be in use, so no more is copied to it", new.table.name))
                .into());
        }
        // The old table's is turned off towards the end.
        let old_ttl = session.table.ttl_attribute(&session.client).await?;
        let ttl_attribute = old_ttl.or(new.table.ttl_attribute(&session.client).await?);
        Ok(Self { session, new: &session.job.policy.dynamo.to_table, ttl_attribute })
    }

    /// Each table expires its items in its own time.
    fn is_due(&self, item: &Item) -> bool {
        self.ttl_attribute.as_ref().is_some_and(|attribute| ttl::is_due(item, attribute))
    }

    /// The items of a page of the old table that belong in the new.
    async fn staying(&self, mut page: Page) -> Result<Vec<Item>> {
        page.items.retain(|item| !self.is_due(item));
        let mut staying = Vec::from_iter(
            page.items.extract_if(.., |item| self.session.selection.judge(item) != Verdict::Old),
        );
        let matches = self.session.matches(&page).await?;
        staying.extend(
            page.items.into_iter().zip(matches).filter(|(_, matches)| !matches).map(|(item, _)| item),
        );
        Ok(staying)
    }

    fn differing(&self, keys: &[Item], old: Vec<Item>, new: Vec<Item>) -> Vec<Pair> {
        let (table, mut old, mut new) =
            (&self.session.table, self.session.by_id(old), self.session.by_id(new));
        let pair = |key: &Item| {
            let id = table.id_of(key);
            Pair { key: table.key_of(key), old: old.remove(&id), new: new.remove(&id) }
        };
        let differs = |Pair { old, new, .. }: &Pair| {
            let [old, new] = [old, new].map(|item| item.as_ref().filter(|item| !self.is_due(item)));
            !are_same(old, new)
        };
        keys.iter().map(pair).filter(differs).collect()
    }

    /// Those that are never seen to agree. That an item keeps changing excuses nothing: its counter may be off.
    async fn lasting(&self, mut pairs: Vec<Pair>) -> Result<Vec<Pair>> {
        let id = |pair: &Pair| self.session.table.id_of(&pair.key);
        let first: HashMap<_, _> = pairs.iter().map(|pair| (id(pair), pair.clone())).collect();
        for grace in GRACE {
            pairs = self.look_again(pairs, grace).await?;
        }
        let (still, mut busy): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|pair| pair.is_as(&first[&id(pair)]));
        for _ in 0..LOOKS_WHILE_BUSY {
            busy = self.look_again(busy, LOOK_EVERY).await?;
        }
        Ok(busy.into_iter().chain(still).collect())
    }

    /// Those that still differ after a while.
    async fn look_again(&self, pairs: Vec<Pair>, after: Duration) -> Result<Vec<Pair>> {
        if pairs.is_empty() {
            return Ok(pairs);
        }
        tokio::time::sleep(after).await;
        let keys = pairs.into_iter().map(|pair| pair.key).collect_vec();
        // The new one first, or a counter that is behind there could catch up between the reads.
        let new = self.session.fetch(self.new, &keys, true).await?;
        Ok(self.differing(&keys, self.session.fetch(&self.session.table.name, &keys, true).await?, new))
    }

    /// One that is refused has been written meanwhile, and the next round looks again.
    async fn repair(&self, Pair { key, old, new }: Pair) -> Result<bool> {
        let (partition_key, old, new) = (&self.session.table.key[0].0, old.as_ref(), new.as_ref());
        let conditions =
            (Expression::as_seen(partition_key, old, new), Expression::as_seen(partition_key, new, old));
        self.session.mirror(&key, old, conditions.0, conditions.1).await
    }
}

/// An item that the application has written since the scan is in the new table, or on its way there. One that it
/// has deleted is in neither, which only a look at the old table, in the same transaction, can tell.
pub async fn copy(step: &Step<'_>) -> Result<()> {
    let session = &step.session;
    let (tables, key) = (&Tables::open(session, true).await?, &session.table.key[0].0);
    let copy = |item: Item| {
        session.counted(async move {
            failpoint::hit("dynamo.judged").await?;
            let (exists, is_absent) =
                (Expression::default().and_has(key), Expression::default().and_is(key, None));
            Ok((!session.mirror(&item, Some(&item), exists, is_absent).await?).then_some(()))
        })
    };
    let visit = |page| async move {
        all_of(session.each(tables.staying(page).await?, None, copy).await).map(|_| Seen::default())
    };
    step.scan(Scan { is_consistent: true, ..session.scan() }, visit).await
}

pub async fn compare(step: &Step<'_>, phase: Phase) -> Result<()> {
    failpoint::hit("dynamo.compare").await?;
    let repairs = matches!(phase, Phase::RepairFromOld | Phase::RepairFromNew);
    let is_from_old = matches!(phase, Phase::RepairFromOld | Phase::CheckFromOld);
    let session = &step.session;
    let (tables, old) = (&Tables::open(session, repairs).await?, &session.table.name);
    let visit = |page: Page| async move {
        let pairs = if is_from_old {
            let items = tables.staying(page).await?;
            tables.differing(&items, items.clone(), session.fetch(tables.new, &items, true).await?)
        } else {
            tables.differing(&page.items, session.fetch(old, &page.items, true).await?, page.items.clone())
        };
        let pairs = tables.lasting(pairs).await?;
        let found = pairs.len() as u64;
        if repairs {
            all_of(session.each(pairs, None, |pair| tables.repair(pair)).await)?;
        }
        Ok(Seen { found, ..Seen::default() })
    };
    let table = if is_from_old { old } else { tables.new }.to_owned();
    step.scan(Scan { table, is_consistent: true, ..Scan::default() }, visit).await
}

/// Once the old table gets no writes, the tables rightly drift apart. What can still be shown is that it gets none,
/// and how many of its items would go with it.
pub async fn fingerprint(step: &Step<'_>, phase: Phase) -> Result<()> {
    let session = &step.session;
    if phase == Phase::Fingerprint {
        // Its deletes would look like the application's.
        ttl::switch(session, &session.table, None).await?;
    } else {
        twin::ensure_droppable(session).await?;
    }
    let tables = &Tables::open(session, false).await?;
    let visit = |page: Page| async move {
        let hashes = page.items.iter().map(|item| item::to_text(item).map(|text| xxh3_64(text.as_bytes())));
        let fingerprint = hashes.process_results(|hashes| hashes.fold(0, u64::wrapping_add))?;
        let staying = if phase == Phase::Fingerprint { tables.staying(page).await? } else { Vec::new() };
        let pairs =
            tables.differing(&staying, staying.clone(), session.fetch(tables.new, &staying, true).await?);
        Ok(Seen { fingerprint, found: pairs.len() as u64, ..Seen::default() })
    };
    step.scan(Scan { is_consistent: true, ..session.scan() }, visit).await
}
