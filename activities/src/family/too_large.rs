//! Roots of families over the cap, so that a huge family is not read again for each of its roots.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard};

use super::Stay;

const MOST_REMEMBERED: usize = 1_000_000;

#[derive(Default)]
pub struct TooLarge(Mutex<HashSet<u128>>);

impl TooLarge {
    fn hashes(&self) -> MutexGuard<'_, HashSet<u128>> {
        self.0.lock().expect("no panic under this lock")
    }

    pub fn screen(&self, root: u128) -> Option<Stay> {
        self.hashes().contains(&root).then_some(Stay::TooLarge)
    }

    pub fn remember(&self, roots: impl IntoIterator<Item = u128>) {
        let mut hashes = self.hashes();
        if hashes.len() > MOST_REMEMBERED {
            hashes.clear();
        }
        hashes.extend(roots);
    }
}
