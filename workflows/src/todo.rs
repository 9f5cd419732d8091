//! The key ranges that a run has yet to walk.

use drumlin_proto::{Key, KeyRange, Stretch};

/// Past this many stretches, later passes go first, so that the workflow's state stays small.
const MOST_STRETCHES: usize = 100;

pub(crate) fn take(todo: &mut Vec<Stretch>) -> Option<Stretch> {
    match todo.len() {
        0 => None,
        1..=MOST_STRETCHES => Some(todo.remove(0)),
        _ => todo.pop(),
    }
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
        if other.table != stretch.table || other.pass != stretch.pass {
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
