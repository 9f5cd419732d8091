//! The rows that a turn has read and not finished with, and what each call's outcome means for them.
//! It holds a few seconds' worth of rows, in an outage as at any other time.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use drumlin_proto::{Answer, Key, KeyRange, Reject};

use crate::api::{CallError, Question, Throttle, Verdict};

/// A row is rejected when it has failed this often, alone, with the API answering others in between.
const MOST_STRIKES: u32 = 8;
const FIRST_RETRY_AFTER: Duration = Duration::from_millis(250);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Asked {
    pub place: KeyRange,
    pub question: Question,
    pub guard: u128,
}

struct Waiting {
    number: u64,
    asked: Asked,
    /// Each failure with the API up halves the batch that the row goes in, to single out a bad row.
    most_in_a_call: usize,
    strikes: u32,
    /// How many calls had been answered when it last failed.
    failed_at: Option<u64>,
    due: Instant,
}

pub(super) struct Call {
    pub questions: Vec<Question>,
    /// Empty if the call is only to learn whether the API is up.
    rows: Vec<Waiting>,
    is_probe: bool,
    began: Instant,
}

pub(super) struct Pool {
    pub throttle: Throttle,
    rows_a_call: usize,
    /// The places of unfinished rows, in the order of the walk.
    unfinished: BTreeMap<u64, KeyRange>,
    numbered: u64,
    fresh: VecDeque<Waiting>,
    failed: VecDeque<Waiting>,
    answered_calls: u64,
    /// A row that the API has answered for.
    pub witness: Option<Asked>,
    /// The witness has shown an outage to be only bad rows, so it may do so again.
    rows_are_suspect: bool,
    is_asking_witness: bool,
    pub answers: Vec<Answer>,
    pub rejects: Vec<Reject>,
    pub rejects_in_a_row: u64,
    pub last_failure: String,
}

impl Pool {
    pub fn new(throttle: Throttle, rows_a_call: usize, witness: Option<Asked>) -> Self {
        let (unfinished, fresh, failed, answers, rejects, last_failure) = Default::default();
        Self {
            throttle,
            rows_a_call,
            unfinished,
            numbered: 0,
            fresh,
            failed,
            answered_calls: 0,
            witness,
            rows_are_suspect: false,
            is_asking_witness: false,
            answers,
            rejects,
            rejects_in_a_row: 0,
            last_failure,
        }
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    /// Every row has failed, and none is known to be good.
    pub fn is_in_the_dark(&self) -> bool {
        self.witness.is_none() && self.fresh.is_empty()
    }

    pub fn witness_key(&self) -> Option<Key> {
        self.witness.as_ref()?.place.through.clone()
    }

    /// The unfinished rows' places, with neighbours joined.
    pub fn places(&self) -> Vec<KeyRange> {
        let mut places = Vec::<KeyRange>::new();
        for place in self.unfinished.values() {
            match places.last_mut() {
                Some(last) if last.through == place.after => last.through.clone_from(&place.through),
                Some(last) if last.after == place.through => last.after.clone_from(&place.after),
                _ => places.push(place.clone()),
            }
        }
        places
    }

    /// A row with an objection is rejected without a call.
    pub fn add(&mut self, asked: Asked, objection: Option<String>) {
        self.numbered += 1;
        self.unfinished.insert(self.numbered, asked.place.clone());
        let row = Waiting {
            number: self.numbered,
            asked,
            most_in_a_call: self.rows_a_call,
            strikes: 0,
            failed_at: None,
            due: Instant::now(),
        };
        match objection {
            Some(reason) => self.finish(row, Err(reason)),
            None => self.fresh.push_back(row),
        }
    }

    /// The next call, if there is anything to ask. With `more_to_come`, a batch waits until it is full.
    pub fn next_call(&mut self, now: Instant, more_to_come: bool) -> Option<Call> {
        let probes = self.throttle.failed_probes();
        let (rows, questions) = match self.witness.as_ref().filter(|_| self.needs_witness(now)) {
            Some(_) if self.is_asking_witness => return None,
            Some(witness) => (Vec::new(), vec![witness.question.clone()]),
            None => {
                let rows = self.next_rows(now, probes.is_some(), more_to_come)?;
                let questions = rows.iter().map(|row| row.asked.question.clone()).collect();
                (rows, questions)
            }
        };
        self.is_asking_witness |= rows.is_empty();
        self.throttle.called(now);
        Some(Call { questions, rows, is_probe: probes.is_some(), began: now })
    }

    /// Whether only a row that is known to be good can tell bad rows from an outage.
    fn needs_witness(&self, now: Instant) -> bool {
        let due = self.failed.iter().find(|row| row.due <= now);
        match self.throttle.failed_probes() {
            _ if self.unfinished.is_empty() => false,
            None => {
                self.fresh.is_empty() && due.is_some_and(|row| row.failed_at == Some(self.answered_calls))
            }
            Some(probes) if self.rows_are_suspect => probes % 4 == 0,
            Some(probes) if self.fresh.is_empty() => probes % 2 == 1,
            Some(probes) => probes % 8 == 3,
        }
    }

    /// Rows that are due again go first, except that each probe takes a row that has not been tried.
    fn next_rows(&mut self, now: Instant, is_probe: bool, more_to_come: bool) -> Option<Vec<Waiting>> {
        let due =
            self.failed.iter().position(|row| row.due <= now).filter(|_| !is_probe || self.fresh.is_empty());
        if let Some(first) = due {
            let most = self.failed[first].most_in_a_call;
            let alike =
                self.failed.range(first..).take(most).take_while(|row| row.most_in_a_call == most).count();
            return Some(self.failed.drain(first..first + alike).collect());
        }
        let count = self.fresh.len().min(self.rows_a_call);
        (count == self.rows_a_call || count > 0 && (is_probe || !more_to_come))
            .then(|| self.fresh.drain(..count).collect())
    }

    /// Returns the cause if the run must wait for a person.
    pub fn ended(
        &mut self,
        Call { rows, is_probe, began, .. }: Call,
        outcome: Result<Vec<Verdict>, CallError>,
    ) -> Option<String> {
        self.is_asking_witness &= !rows.is_empty();
        if matches!(outcome, Ok(_) | Err(CallError::Rejected(_))) {
            self.answered_calls += 1;
            self.rows_are_suspect = rows.is_empty() || self.rows_are_suspect && !is_probe;
            self.throttle.answered(began.elapsed());
        }
        match outcome {
            Ok(verdicts) => {
                rows.into_iter().zip(verdicts).for_each(|(row, verdict)| self.finish(row, verdict))
            }
            Err(CallError::Rejected(reason)) => {
                let count = rows.len();
                for row in rows {
                    match count {
                        1 => self.finish(row, Err(reason.clone())),
                        _ => self.failed.push_back(Waiting { most_in_a_call: count.div_ceil(2), ..row }),
                    }
                }
            }
            Err(CallError::Failed(reason, retry_after)) => {
                let is_repeat = rows.iter().any(|row| row.failed_at == Some(self.answered_calls));
                self.throttle.failed(
                    is_probe,
                    is_repeat && self.fresh.is_empty() || rows.is_empty(),
                    retry_after,
                );
                let count = rows.len();
                rows.into_iter().for_each(|row| self.retry(row, count, &reason, is_probe));
                self.last_failure = reason;
            }
            Err(CallError::TooFast(retry_after)) => {
                self.throttle.too_fast(began, retry_after);
                self.failed.extend(rows);
            }
            Err(CallError::Denied(cause)) => return Some(cause),
        }
        None
    }

    /// A failure counts against the row only if the API has answered since its last one.
    fn retry(&mut self, mut row: Waiting, rows_in_the_call: usize, reason: &str, was_probe: bool) {
        if row.failed_at.replace(self.answered_calls) != Some(self.answered_calls) && !was_probe {
            row.strikes += u32::from(rows_in_the_call == 1);
            row.most_in_a_call = rows_in_the_call.div_ceil(2);
        }
        row.due = Instant::now() + (FIRST_RETRY_AFTER * (1 << row.strikes)).min(LONGEST_RETRY_AFTER);
        match row.strikes {
            MOST_STRIKES => self.finish(row, Err(format!("{reason}, each of {MOST_STRIKES} times"))),
            _ => self.failed.push_back(row),
        }
    }

    fn finish(&mut self, row: Waiting, verdict: Verdict) {
        let place = self.unfinished.remove(&row.number);
        match verdict {
            Ok(values) => {
                self.answers.push(Answer { place, guard: row.asked.guard.to_be_bytes().into(), values });
                (self.witness, self.rejects_in_a_row) = (Some(row.asked), 0);
            }
            Err(reason) => {
                self.rejects.push(Reject { place, reason });
                self.rejects_in_a_row += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_probed_with_rows_too_few_for_a_batch() {
        let outage = drumlin_proto::Courtesy { failed_probes: 1, ..Default::default() };
        let mut pool = Pool::new(Throttle::new("10/s".parse().unwrap(), Some(outage)), 100, None);
        pool.add(
            Asked { place: KeyRange::default(), question: Question { inputs: Vec::new(), id: 0 }, guard: 0 },
            None,
        );

        assert_eq!(pool.next_call(Instant::now(), true).map(|probe| probe.questions.len()), Some(1));
    }
}
