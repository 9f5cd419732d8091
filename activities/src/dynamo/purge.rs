//! A purge by `rows`: each item is deleted only if the job still takes it.

use anyhow::Result;
use drumlin_proto::{Bookmark, FaultKind};

use super::expression::Expression;
use super::item::Item;
use super::keys::KeyFiles;
use super::scan::{Refusal, Seen, all_of, lock, turn_page};
use super::selection::Verdict;
use super::session::{Scan, Session};
use super::step::Step;
use super::write::Written;
use crate::failpoint;

const KEYS_AT_ONCE: (usize, usize) = (16, 5_000);

pub async fn delete(step: &Step<'_>) -> Result<()> {
    let (session, options) = (&step.session, &step.session.job.policy.dynamo);
    if let Some(path) = &options.keys_from {
        return delete_listed(step, KeyFiles::open(path, &session.table)?).await;
    }
    // An index may lack the attributes of `where`, so only the delete can judge that.
    let index = options.keys_from_index.clone();
    let filter = if index.is_some() { Expression::default() } else { session.selection.filter.clone() };
    let scan = Scan { index, filter, attributes: session.attributes(&[]), ..session.scan() };
    step.scan(scan, |page| delete_old(session, page.items, None)).await
}

async fn delete_old(session: &Session<'_>, mut items: Vec<Item>, at_once: Option<usize>) -> Result<Seen> {
    let mut seen = Seen::default();
    items.retain(|item| {
        let verdict = session.selection.judge(item);
        if verdict == Verdict::Undated {
            seen.stays(session.selection.undated());
        }
        verdict == Verdict::Old
    });
    let delete = |item: Item| {
        session.counted(async move {
            failpoint::hit("dynamo.judged").await?;
            Ok(match session.delete(&item, session.selection.still_holds(&item)).await? {
                Written::Done(_) | Written::Refused { found: None, is_in_doubt: true } => None,
                Written::Refused { found, .. } => Some(Refusal::of(found)),
            })
        })
    };
    seen.note_refusals(all_of(session.each(items, at_once, delete).await)?);
    Ok(seen)
}

/// An export is hours old, and reading an item costs a tenth of a delete that is refused.
async fn delete_listed(step: &Step<'_>, files: KeyFiles<'_>) -> Result<()> {
    let session = &step.session;
    let at_once = (session.writes.cap as usize * 2).clamp(KEYS_AT_ONCE.0, KEYS_AT_ONCE.1);
    while !step.is_due() {
        let mark = {
            let mut sweep = lock(&step.sweep);
            let lap = sweep.lap.get_or_insert_default();
            if lap.segments == 0 {
                (lap.segments, lap.stamp) = (files.count(), files.stamp.clone());
            } else if lap.stamp != files.stamp {
                return Err(FaultKind::Input
                    .because("the files in `keys_from` changed during the run; run it again")
                    .into());
            } else if lap.is_over {
                break;
            }
            if lap.bookmarks.is_empty() {
                lap.bookmarks.push(Bookmark { segment: lap.begun, ..Bookmark::default() });
                lap.begun += 1;
            }
            lap.bookmarks[0].clone()
        };
        let (keys, offset) = files.read(mark.segment, mark.offset, at_once)?;
        let is_last = keys.len() < at_once;
        let items = session.fetch_many(&keys, false).await?;
        let seen = delete_old(session, items, Some(session.width())).await?;
        turn_page(
            &mut lock(&step.sweep),
            mark.segment,
            (!is_last).then_some(Bookmark { offset, ..mark }),
            seen,
        );
    }
    Ok(())
}
