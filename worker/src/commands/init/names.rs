//! Names for the starter file's jobs and variables.

use std::collections::HashSet;

use drumlin_activities::survey::Suggestion;
use itertools::Itertools;

/// Leaves room in a job's name for `old-` and a number.
const LONGEST_WORD: usize = 50;

pub fn job_names(jobs: &[Suggestion]) -> Vec<String> {
    let mut taken = HashSet::new();
    let mut free = |wanted| numbered(wanted, '-').find(|name| taken.insert(name.clone()));
    jobs.iter().filter_map(|job| free(format!("old-{}", word(&job.table).replace('_', "-")))).collect()
}

/// The name, and then the name with 2, 3 and so on.
pub fn numbered(name: String, joint: char) -> impl Iterator<Item = String> {
    [name.clone()].into_iter().chain((2..).map(move |number: u32| format!("{name}{joint}{number}")))
}

/// Fit for the name of a job or a variable.
pub fn word(name: &str) -> String {
    let word =
        name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|part| !part.is_empty()).join("_");
    if word.is_empty() { "data".to_owned() } else { format!("{word:.LONGEST_WORD$}").to_lowercase() }
}
