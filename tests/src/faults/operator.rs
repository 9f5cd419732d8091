//! A person who runs a job again and again, perhaps restores it in between, and now and then pauses or cancels.

use anyhow::Result;
use fastrand::Rng;

use super::Damage;
use super::figures::Scoreboard;
use super::workload::UNTOUCHED_FAMILIES;
use crate::{Outcome, Process, Project, Report, State};

pub(super) const RUN: &str = "run JOB --yes";
pub(super) const RESTORE: &str = "restore JOB --all --yes";

pub(super) struct Operator {
    restores: bool,
    /// Given again and again until its run has ended.
    command: String,
    run: Option<Process>,
    control: Option<(&'static str, Process)>,
}

impl Operator {
    pub fn new(restores: bool) -> Self {
        Self { restores, command: RUN.to_owned(), run: None, control: None }
    }

    pub fn tend(&mut self, project: &Project, board: &Scoreboard, rng: &mut Rng) -> Result<()> {
        let mut run = self.run.take().map_or_else(|| project.drumlin(&self.command).spawn(), Ok)?;
        if run.has_ended()? {
            let state = judge(&run.wait()?, board);
            match state {
                Some(State::Done) if self.command == RUN => board.figures().runs_finished += 1,
                Some(State::Done) => board.figures().restores_finished += 1,
                _ => {}
            }
            if self.restores && matches!(state, Some(State::Done | State::Cancelled)) {
                self.command = self.next_command(rng);
            }
        } else {
            self.run = Some(run);
        }
        let Some((verb, mut process)) = self.control.take() else { return Ok(()) };
        if !process.has_ended()? {
            self.control = Some((verb, process));
            return Ok(());
        }
        let outcome = process.wait()?;
        match (verb, judge(&outcome, board)) {
            ("pause", Some(State::Paused)) => board.fault("run: paused and resumed"),
            ("cancel", Some(State::Cancelled)) => board.fault("run: cancelled"),
            _ => {}
        }
        // A pause may have got through though its command failed.
        if verb == "pause" || (verb == "resume" && outcome.status.code() == Some(1)) {
            self.control(project, "resume")?;
        }
        Ok(())
    }

    /// Ends the commands in progress, and returns the one whose run may still be open.
    pub fn leave(self) -> String {
        self.command
    }

    fn next_command(&self, rng: &mut Rng) -> String {
        match rng.u8(..4) {
            _ if self.command != RUN => RUN.to_owned(),
            0 => format!("restore JOB --key {} --yes", rng.i64(0..UNTOUCHED_FAMILIES)),
            // The older of the two ages.
            1 => "restore JOB --from 2020-01-01 --until 2021-01-01 --yes".to_owned(),
            _ => RESTORE.to_owned(),
        }
    }

    pub fn interfere(&mut self, project: &Project, rng: &mut Rng) -> Result<()> {
        if self.control.is_some() {
            return Ok(());
        }
        self.control(project, if rng.bool() { "pause" } else { "cancel" })
    }

    fn control(&mut self, project: &Project, verb: &'static str) -> Result<()> {
        self.control = Some((verb, project.drumlin(&format!("{verb} JOB")).spawn()?));
        Ok(())
    }
}

/// A command may fail to start during an outage, but no fault here should stop a run.
fn judge(outcome: &Outcome, board: &Scoreboard) -> Option<State> {
    let state = outcome.json::<Report>().ok().map(|report| report.state);
    if matches!(state, Some(State::Failed | State::Waiting)) || !matches!(outcome.status.code(), Some(0..=2))
    {
        board
            .figures()
            .findings
            .add(Damage::Stopped, outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    state
}
