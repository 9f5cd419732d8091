//! An archive of a table, one segment a step: copy, verify, delete and settle. And its way back.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_proto::{
    Action, Counts, DataFile, FaultKind, Manifest, SourceIdentity, Sweep, Tuning, add_counts,
};
use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::expression::Expression;
use super::item::{Item, are_same};
use super::journal::{self, Journal};
use super::layout;
use super::placed::Items;
use super::scan::{Seen, lock};
use super::selection::Verdict;
use super::session::{Page, Scan, Session};
use super::step::Step;
use super::ttl;
use super::write::Written;
use crate::fault::{Setback, is_damage};
use crate::format::{Archive, FileSet, ManifestName, Stored, segment_id, sequence_of};
use crate::job::Job;
use crate::rows::Row;
use crate::steps::bundling::Scatter;
use crate::steps::choice::Choice;
use crate::steps::identity::needs_approval;
use crate::{failpoint, index};

/// A segment ends at the first of these. Its items wait to be deleted, so it is also no more than some minutes of writes.
const SEGMENT_BYTES: usize = 128 << 20;
const SEGMENT_ITEMS: f64 = 500_000.0;
const SEGMENT_FILES: usize = 400;
const SEGMENT_TIME: Duration = Duration::from_secs(300);
/// A page is of one partition. Short ones spread each chunk's deletes over many.
const PAGE_ITEMS: u32 = 500;
const CHANGED: &str = "changed between copy and delete";
const GONE: &str = "deleted by another writer, and so not archived";
const UNGUARDED: &str = "an item changed without its `version_attribute`, or though the job says `immutable`";
const EXPIRED: &str = "its TTL has passed, so DynamoDB would delete it; turn TTL off to restore it";
const CONFLICT: &str = "conflict: a live item has the same key";

pub fn identity(session: &Session<'_>) -> SourceIdentity {
    SourceIdentity { address: session.table.arn().to_owned(), server: String::new() }
}

/// Fails unless the archive is this table's. An archive that is nobody's becomes so.
pub async fn claim(session: &Session<'_>, archive: &Archive) -> Result<()> {
    let owner = match archive.source().await? {
        Some(owner) => owner,
        None => archive.bind(&identity(session), false).await?,
    };
    check_owner(session, archive, &owner)
}

pub fn check_owner(session: &Session<'_>, archive: &Archive, owner: &SourceIdentity) -> Result<()> {
    let cause = format!(
        "{} holds the archive of {}, not of {}",
        archive.store.location(),
        owner.address,
        session.table.arn()
    );
    if *owner == identity(session) { Ok(()) } else { Err(needs_approval(session.job, &cause).into()) }
}

pub async fn adopt_source(job: &Job) -> Result<SourceIdentity> {
    let session = Session::open(job, Timestamp::now(), Tuning::default()).await?;
    job.archive().await?.bind(&identity(&session), true).await
}

/// The attributes that must be unchanged for an item to be deleted.
pub fn guards(session: &Session<'_>) -> Vec<String> {
    session.attributes(&Vec::from_iter(session.job.policy.dynamo.version_attribute.as_deref()))
}

/// The most items a second: each is read again, and deleted.
pub fn pace(session: &Session<'_>) -> f64 {
    session.items_a_second().min(session.reads.cap)
}

fn number(name: &ManifestName) -> u64 {
    sequence_of(&name.segment).unwrap_or_default()
}

/// The newest segment's number.
pub async fn sequence(archive: &Archive) -> Result<u64> {
    Ok(archive.live_manifests().await?.last().map_or(0, number))
}

pub async fn archive(step: &Step<'_>) -> Result<()> {
    let (session, archive) = (&step.session, &step.session.job.archive().await?);
    if lock(&step.sweep).sequence > 0 && archive.source().await?.is_none() {
        return Err(needs_approval(session.job, &archive.why_gone()).into());
    }
    claim(session, archive).await?;
    journal::recover(session, archive, Action::Archive).await?;
    let recovered = count_sealed(step, archive).await?;
    session.rows_left.store(session.rows_left.load(Relaxed).saturating_sub(recovered), Relaxed);

    // The bookmarks move only once all that they have passed is settled.
    let ahead = Mutex::new(Sweep { tally: None, ..lock(&step.sweep).clone() });
    let (files, copied) = copy(session, &ahead).await?;
    if copied.families > 0 {
        let segment = segment_id(lock(&step.sweep).sequence + 1);
        let moved = verify_and_delete(session, archive, &segment, files, copied).await;
        Journal::open(session, archive, segment, None).await?.settle().await?;
        count_sealed(step, archive).await?;
        add_counts(&mut lock(&ahead).tally.get_or_insert_default().stayed, moved?);
    }
    let (ahead, mut sweep) = (lock(&ahead), lock(&step.sweep));
    add_counts(
        &mut sweep.tally.get_or_insert_default().stayed,
        ahead.tally.clone().unwrap_or_default().stayed,
    );
    sweep.lap = ahead.lap.clone();
    Ok(())
}

/// Adds the segments that have been sealed to the tally, whichever attempt sealed them, and to the index.
/// Returns their items.
async fn count_sealed(step: &Step<'_>, archive: &Archive) -> Result<u64> {
    let (mut counted, mut items) = (lock(&step.sweep).clone(), 0);
    for name in archive.manifests_above(counted.sequence).await? {
        let tally =
            archive.existing_manifest(&name).await?.outcome.unwrap_or_default().tally.unwrap_or_default();
        items += tally.total_rows();
        counted.tally.get_or_insert_default().add(tally);
        counted.sequence = number(&name);
    }
    if let Err(error) = index::update_below(step.session.job, archive, counted.sequence + 1).await {
        tracing::warn!(job = step.session.job.name, "the index is not up to date: {error:#}");
    }
    *lock(&step.sweep) = counted;
    Ok(items)
}

async fn copy(session: &Session<'_>, ahead: &Mutex<Sweep>) -> Result<(FileSet, Manifest)> {
    let (selection, manifest, began) = (&session.selection, journal::manifest(session), Instant::now());
    let (table, version) =
        (&layout::tree(session).tables[0], session.job.policy.dynamo.version_attribute.as_ref());
    let most_items = (pace(session) * SEGMENT_TIME.as_secs_f64()).min(SEGMENT_ITEMS) as u64;
    // With its items and bytes.
    let segment = Mutex::new((FileSet::new(vec![table.clone()]), 0, 0));
    let scatter = Mutex::new(Scatter::default());
    let keep = |page: Page| {
        let ((files, items, bytes), mut seen) = (&mut *lock(&segment), Seen::default());
        for item in page.items {
            match (selection.judge(&item), version) {
                (Verdict::Young, _) => {}
                (Verdict::Undated, _) => seen.stays(selection.undated()),
                (_, Some(version)) if !item.contains_key(version) => {
                    seen.stays(format!("no `{version}` to show a change"))
                }
                (Verdict::Old, _) => {
                    let (row, time) =
                        (layout::row(table, &item)?, selection.time_of(&item).unwrap_or(selection.as_of));
                    let month = TimeZone::UTC.to_datetime(time).date().into();
                    lock(&scatter).note(month);
                    let file = files.file_for(0, month);
                    files.append(file, Row(&row), Row(&row).hash(0), *items as i64)?;
                    (*items, *bytes) = (*items + 1, *bytes + row.len());
                }
            }
        }
        Ok(seen)
    };
    let is_full = || {
        let (files, items, bytes) = &*lock(&segment);
        *items >= most_items
            || *bytes >= SEGMENT_BYTES
            || files.count() >= SEGMENT_FILES
            || began.elapsed() > SEGMENT_TIME
    };
    let scan = Scan {
        filter: selection.filter.clone(),
        is_consistent: true,
        largest_page: Some(PAGE_ITEMS),
        ..session.scan()
    };
    session.visit(&scan, ahead, is_full, |page| std::future::ready(keep(page))).await?;
    let is_alone = !is_full() && lock(ahead).sequence == 0;
    let is_bundled = lock(&scatter).needs_bundles(is_alone);
    let (files, families, _) = segment.into_inner().expect("no panic under this lock");
    let condition = selection.cutoff().into_iter().chain(session.job.filter.clone()).join(" AND ");
    Ok((files, Manifest { families, condition, is_bundled, ..manifest }))
}

async fn verify_and_delete(
    session: &Session<'_>,
    archive: &Archive,
    segment: &str,
    files: FileSet,
    copied: Manifest,
) -> Result<Counts> {
    let written = tokio::task::spawn_blocking(|| files.finish()).await??;
    let copied = Manifest { files: archive.stage(segment, written).await?, ..copied };
    failpoint::hit("copy.done").await?;
    let fetch = |file: DataFile| async move { archive.fetch_staged(segment, &file).await };
    let items = match Items::open(&copied, vec![true; copied.families as usize], fetch).await {
        // The items are still in the table, so they are simply copied again.
        Err(error) if is_damage(&error) => {
            return Err(FaultKind::Transient.because(error.to_string()).into());
        }
        items => items?,
    };
    failpoint::hit("verify.done").await?;
    archive.mark_deleting(segment, &copied).await?;

    // Of two attempts that have taken the same number, at least one sees the other here.
    let (ours, staged) =
        (sequence_of(segment).context("a segment has a number")?, archive.staged_segments().await?);
    let sealed = archive.manifests_above(ours - 1).await?.into_iter().map(|name| name.segment);
    if staged.into_keys().chain(sealed).any(|other| other != segment && sequence_of(&other) >= Some(ours)) {
        return Err(Setback::Fenced.into());
    }
    let journal = Journal::open(session, archive, segment.to_owned(), None).await?;
    journal.run(items, |item| delete_unchanged(session, &copied.guards, item)).await
}

/// Unless the table still has the item just as it was copied.
pub fn why_it_stays(session: &Session<'_>, copy: &Item, live: Option<&Item>) -> Option<&'static str> {
    let Some(live) = live else { return Some(GONE) };
    if are_same(Some(copy), Some(live)) {
        return None;
    }
    if guards(session).iter().all(|name| copy.get(name) == live.get(name)) {
        session.failure.get_or_init(|| format!("{UNGUARDED}; it was not deleted"));
    }
    Some(CHANGED)
}

/// Deletes an item that has been read back from the archive, if its `guards` are the same. Else says why not.
pub async fn delete_unchanged(
    session: &Session<'_>,
    guards: &[String],
    item: Item,
) -> Result<Option<String>> {
    let same = guards.iter().fold(Expression::default(), |all, name| all.and_is(name, item.get(name)));
    match session.delete(&item, same).await? {
        Written::Done(Some(taken)) if !are_same(Some(&taken), Some(&item)) => {
            let is_back = session.put_back(&taken).await.is_ok();
            let fate = if is_back {
                "it was put back"
            } else {
                "it could not be put back, and the archive has it as it was before"
            };
            session.failure.get_or_init(|| format!("{UNGUARDED}; {fate}"));
            Ok(is_back.then(|| CHANGED.to_owned()))
        }
        Written::Done(_) | Written::Refused { is_in_doubt: true, .. } => Ok(None),
        Written::Refused { found: Some(_), .. } => Ok(Some(CHANGED.to_owned())),
        Written::Refused { found: None, .. } => Ok(Some(GONE.to_owned())),
    }
}

/// Restores one segment. It goes newest first, so that of an item archived twice the later version comes back.
pub async fn restore(step: &Step<'_>) -> Result<()> {
    let (session, archive) = (&step.session, &step.session.job.archive().await?);
    claim(session, archive).await?;
    let count = |tally| lock(&step.sweep).tally.get_or_insert_default().add(tally);
    count(journal::recover(session, archive, Action::Restore).await?);

    let choice = Choice::new(session.job, &step.attempt.run.scope.clone().unwrap_or_default())?;
    let mut names = choice.segments(archive).await?;
    let before = lock(&step.sweep).restored_from.clone();
    names.retain(|name| before.is_empty() || name.segment < before);
    while let Some(name) = names.pop() {
        let stored = &Stored::open(archive, &name).await?;
        let chosen = choice.families(stored).await?;
        if !chosen.contains(&true) {
            continue;
        }
        let items =
            Items::open(&stored.manifest, chosen, |file| async move { stored.fetch(&file).await }).await?;
        let journal = Journal::open(session, archive, segment_id(number(&name)), Some(&name)).await?;
        let ttl_attribute = &session.table.ttl_attribute(&session.client).await?;
        let put = |item: Item| async move {
            if ttl_attribute.as_ref().is_some_and(|attribute| ttl::is_due(&item, attribute)) {
                return Ok(Some(EXPIRED.to_owned()));
            }
            Ok(match session.put_if_absent(&item).await? {
                Written::Refused { found, .. } if !are_same(found.as_ref(), Some(&item)) => {
                    Some(CONFLICT.to_owned())
                }
                _ => None,
            })
        };
        let moved = journal.run(items, put).await;
        let mut tally = journal.settle().await?.tally.unwrap_or_default();
        // Otherwise the next try counts whatever stays.
        tally.stayed.retain(|_, _| moved.is_ok());
        count(tally);
        moved?;
        lock(&step.sweep).restored_from = name.segment;
        return Ok(());
    }
    step.end_lap();
    Ok(())
}
