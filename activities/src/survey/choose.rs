//! Which of the possible jobs to suggest, so that no two move the same table.

use std::cmp::Reverse;

use super::age::{AgeColumn, Records};
use super::{LeftOut, Suggestion, Survey, words};

const MOST_JOBS: usize = 5;
/// With more children than this to a row, a parent is something that they refer to, and no record with its parts.
const MOST_CHILDREN_A_ROW: u64 = 50;
/// Things that stay in use however old they are.
const LASTING: &[&str] = &[
    "account",
    "address",
    "article",
    "categorie",
    "category",
    "client",
    "companie",
    "company",
    "customer",
    "device",
    "employee",
    "member",
    "merchant",
    "organisation",
    "organization",
    "people",
    "person",
    "product",
    "profile",
    "project",
    "shop",
    "staff",
    "store",
    "supplier",
    "team",
    "tenant",
    "user",
    "vendor",
    "workspace",
];

pub fn doubt(table: &str, age: &AgeColumn) -> Option<String> {
    let noun = words(table).pop().unwrap_or_default();
    if LASTING.iter().any(|word| noun.strip_prefix(word).is_some_and(|end| ["", "s", "es"].contains(&end))) {
        return Some("its name suggests rows that stay in use however old they are".to_owned());
    }
    (age.records == Records::LastChange)
        .then(|| format!("{} says only when a row last changed, and an old row may be in use", age.column))
}

impl Suggestion {
    fn moves(&self, table: &str) -> bool {
        self.table == table || self.children.iter().any(|child| child == table)
    }

    /// Whether the other's rows are parts of this one's, as items are of an order.
    fn takes_in(&self, other: &Self) -> bool {
        self.doubt.is_none() && self.moves(&other.table) && other.rows <= self.rows * MOST_CHILDREN_A_ROW
    }
}

/// `candidates` come largest first.
pub fn choose(mut candidates: Vec<Suggestion>, mut left_out: Vec<LeftOut>) -> Survey {
    let mut jobs = Vec::<Suggestion>::new();
    let mut leave_out = |job: Suggestion, reason: String| left_out.push(LeftOut { table: job.table, reason });
    candidates.sort_by_key(|candidate| candidate.doubt.is_some());
    for candidate in candidates {
        let overlaps =
            |job: &Suggestion| job.children.iter().chain([&job.table]).any(|table| candidate.moves(table));
        match jobs
            .iter()
            .find(|job| overlaps(job) && (job.moves(&candidate.table) || !candidate.takes_in(job)))
        {
            Some(rival) => {
                let reason = format!("its job would take rows from that of {}", rival.table);
                leave_out(candidate, reason);
            }
            None => {
                jobs.retain(|job| !overlaps(job));
                jobs.push(candidate);
            }
        }
    }
    jobs.sort_by_key(|job| (job.doubt.is_some(), Reverse((job.bytes, job.rows))));
    jobs.drain(MOST_JOBS.min(jobs.len())..).for_each(|job| leave_out(job, "it is smaller".to_owned()));
    // A job names its children itself.
    left_out.retain(|left| !jobs.iter().any(|job| job.moves(&left.table)));
    Survey { jobs, left_out, ..Survey::default() }
}
