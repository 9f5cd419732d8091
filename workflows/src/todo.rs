//! The key ranges that a run has yet to walk.

use std::time::Duration;

use drumlin_proto::{CHANGED, Key, KeyRange, LOCKED, Stretch, Tally};

/// Past this many stretches to walk again, those go first, so that the workflow's state stays small.
const MOST_STRETCHES: usize = 100;
/// How often keys are walked again for families that changed or were locked.
const LATER_PASSES: u32 = 3;

fn place_of_next(todo: &[Stretch]) -> usize {
    let again = todo.iter().filter(|stretch| stretch.pass > 0).count();
    if again > MOST_STRETCHES { todo.len() - 1 } else { 0 }
}

/// What `take` would give.
pub(crate) fn next(todo: &[Stretch]) -> Option<&Stretch> {
    todo.get(place_of_next(todo))
}

pub(crate) fn take(todo: &mut Vec<Stretch>) -> Option<Stretch> {
    (!todo.is_empty()).then(|| todo.remove(place_of_next(todo)))
}

/// The same keys again, if rows stayed that another pass may take.
pub(crate) fn later_pass(walked: Stretch, tally: &Tally, now: Duration) -> Option<Stretch> {
    let contended = [CHANGED, LOCKED].iter().any(|reason| tally.stayed.contains_key(*reason));
    (contended && walked.pass < LATER_PASSES).then(|| Stretch {
        pass: walked.pass + 1,
        not_before: now.as_secs() + (1 << walked.pass),
        ..walked
    })
}

/// Cuts a stretch after `key`. The second part is absent if `key` is its end.
pub(crate) fn split(stretch: Stretch, key: Option<Key>) -> (Stretch, Option<Stretch>) {
    let KeyRange { after, through } = stretch.range.clone().unwrap_or_default();
    let part = |after, through| Stretch { range: Some(KeyRange { after, through }), ..stretch.clone() };
    (part(after, key.clone()), (key != through).then(|| part(key, through)))
}

/// Queues a stretch, joined with its neighbours so that a later pass writes few files.
pub(crate) fn put_back(todo: &mut Vec<Stretch>, mut stretch: Stretch) {
    let mut range = stretch.range.take().unwrap_or_default();
    todo.retain(|other| {
        let Some(theirs) = &other.range else { return true };
        if (&other.table, other.part, other.pass) != (&stretch.table, stretch.part, stretch.pass) {
            return true;
        }
        if theirs.through == range.after {
            range.after = theirs.after.clone();
        } else if theirs.after == range.through {
            range.through = theirs.through.clone();
        } else {
            return true;
        }
        false
    });
    let place = todo.iter().position(|other| other.pass > stretch.pass).unwrap_or(todo.len());
    todo.insert(place, Stretch { range: Some(range), ..stretch });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(value: u32) -> Option<Key> {
        Some(Key { values: vec![value.to_string()] })
    }

    fn stretch(after: u32, through: u32, pass: u32) -> Stretch {
        Stretch {
            range: Some(KeyRange { after: key(after), through: key(through) }),
            pass,
            ..Default::default()
        }
    }

    #[test]
    fn neighbours_of_one_pass_join() {
        let mut todo = vec![stretch(30, 90, 0)];
        for (after, through) in [(0, 10), (20, 30), (10, 20)] {
            put_back(&mut todo, stretch(after, through, 1));
        }
        assert_eq!(todo, [stretch(30, 90, 0), stretch(0, 30, 1)]);
    }

    #[test]
    fn a_split_at_the_end_leaves_no_rest() {
        assert_eq!(split(stretch(0, 9, 0), key(4)), (stretch(0, 4, 0), Some(stretch(4, 9, 0))));
        assert_eq!(split(stretch(0, 9, 0), key(9)), (stretch(0, 9, 0), None));
    }
}
