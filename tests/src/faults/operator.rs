//! A person who runs a job again and again, and now and then pauses or cancels it.

use anyhow::Result;
use fastrand::Rng;

use super::Damage;
use super::figures::Scoreboard;
use crate::{Outcome, Process, Project, Report, State};

#[derive(Default)]
pub(super) struct Operator {
    run: Option<Process>,
    control: Option<(&'static str, Process)>,
}

impl Operator {
    pub fn tend(&mut self, project: &Project, board: &Scoreboard) -> Result<()> {
        let mut run = self.run.take().map_or_else(|| project.run().spawn(), Ok)?;
        if run.has_ended()? {
            let state = judge(&run.wait()?, board);
            board.figures().runs_finished += u64::from(state == Some(State::Done));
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
            self.command(project, "resume")?;
        }
        Ok(())
    }

    pub fn interfere(&mut self, project: &Project, rng: &mut Rng) -> Result<()> {
        if self.control.is_some() {
            return Ok(());
        }
        self.command(project, if rng.bool() { "pause" } else { "cancel" })
    }

    fn command(&mut self, project: &Project, verb: &'static str) -> Result<()> {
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
