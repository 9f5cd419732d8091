//! A run as others see it: its memo, its search attributes, and its page in Temporal's UI.

use std::fmt::Write;
use std::time::SystemTime;

use drumlin_proto::{Counts, Progress, Run, State, word};
use indicatif::{HumanCount, HumanDuration};
use temporalio_common::search_attributes::SearchAttributeUpdate;
use temporalio_workflow::MemoValue;

use crate::{JOB_ATTRIBUTE, PROGRESS_MEMO, RunWorkflow, STATE_ATTRIBUTE};

/// What a run's page says beside its summary.
pub const HOW_TO_STEER: &str = "Under More Actions, send a signal:

- `pause` or `resume`
- `tune`, with such as `{\"rows_per_second\": 500}`
- `approve`, with the gate's name, such as `\"cap\"`

Request Cancellation settles what has moved, and ends the run.";

/// One line, for a run that is about to start.
pub fn title(run: &Run) -> String {
    let table = run.definition.get("table").map(|table| format!(" of {table}")).unwrap_or_default();
    let source = Some(&run.shard).filter(|shard| !shard.is_empty()).or(run.definition.get("source"));
    let source = source.map(|source| format!(" in {source}")).unwrap_or_default();
    plain(&format!("{}{table}{source}", word(run.action().as_str_name())))
}

impl RunWorkflow {
    /// A run at a gate keeps its segments open, so only others see it as waiting.
    pub(crate) fn shown(&self) -> Progress {
        let mut progress = self.progress.clone().of(&self.input);
        if let Some(gate) = self.checkpoint.gate.clone().filter(|_| !progress.state().is_final()) {
            progress.gate = gate.name;
            if progress.state() == State::Running {
                (progress.state, progress.fault) = (State::Waiting.into(), gate.fault);
            }
        }
        progress
    }

    pub(crate) fn memo(&self) -> [(&'static str, Option<MemoValue>); 1] {
        [(PROGRESS_MEMO, Some(MemoValue::new(self.shown())))]
    }

    /// Setting an attribute that the namespace lacks would stop the workflow for good.
    pub(crate) fn changed_attributes(&mut self) -> Option<[SearchAttributeUpdate; 2]> {
        let state = self.shown().state();
        (self.terms.is_searchable && self.indexed_state.replace(state) != Some(state)).then(|| {
            [
                JOB_ATTRIBUTE.value_set(self.input.job.clone()),
                STATE_ATTRIBUTE.value_set(word(state.as_str_name())),
            ]
        })
    }

    /// In Markdown.
    pub(crate) fn summary(&self, now: Option<SystemTime>) -> String {
        let (progress, pulse) = (self.shown(), self.pulse.clone().unwrap_or_default());
        let rows = progress.rows().max(pulse.total);
        let mut page = format!(
            "**{}** is **{}**: {} of about {} rows {}",
            plain(&progress.job),
            word(progress.state().as_str_name()),
            HumanCount(rows),
            HumanCount(progress.estimated_rows.max(rows)),
            progress.verb()
        );
        if let Some((rate, left)) = now.and_then(|now| progress.pace(rows, now)) {
            write!(page, ", {} a second, about {} left", HumanCount(rate), HumanDuration(left)).ok();
        }
        let fault = progress.fault.as_ref().map(|fault| fault.message.clone());
        let reason = fault.into_iter().chain([pulse.note, progress.note]).find(|reason| !reason.is_empty());
        let approval = (!progress.gate.is_empty())
            .then(|| format!("send the signal approve with the input \"{}\"", progress.gate));
        let lines = [
            ("Reason", reason.unwrap_or_default()),
            ("To approve here", approval.unwrap_or_default()),
            ("Step", self.steps.join(", ")),
            ("Tuned", progress.tuning.unwrap_or_default().settings().join(", ")),
            ("Skipped", progress.skipped.join("; ")),
            ("Not understood", self.misunderstood.to_owned()),
        ];
        for (title, text) in lines.iter().filter(|(_, text)| !text.is_empty()) {
            write!(page, "\n\n**{title}:** {}", plain(text)).ok();
        }
        let tally = progress.tally.unwrap_or_default();
        page + &table("Table", &tally.rows)
            + &table("Unlinked in", &tally.unlinked)
            + &table("Stayed because", &tally.stayed)
    }
}

fn table(title: &str, counts: &Counts) -> String {
    let lines = counts.iter().map(|(name, count)| format!("\n| {} | {} |", plain(name), HumanCount(*count)));
    match counts.is_empty() {
        true => String::new(),
        false => format!("\n\n| {title} | Rows |\n|---|--:|{}", lines.collect::<String>()),
    }
}

/// Text that Markdown shows as it is.
fn plain(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '\n' | '\r' => " ".to_owned(),
        _ if "\\`*_[]<>|&~".contains(letter) => format!("&#{};", u32::from(letter)),
        _ => letter.to_string(),
    });
    escaped.collect()
}
