//! Holds a command at a failpoint until the test opens it, so that no test depends on timing.

use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::Result;

use crate::{Invocation, Process, Project, unique_name, wait_for};

pub struct Gate {
    failpoint: String,
    path: PathBuf,
}

impl Project {
    pub fn gate(&self, failpoint: &str) -> Gate {
        Gate { failpoint: failpoint.to_owned(), path: self.path().join(unique_name("gate")) }
    }
}

impl Gate {
    /// Starts the command, and returns once it stands at the gate.
    pub fn hold(&self, invocation: Invocation) -> Result<Process> {
        self.hold_with("", invocation)
    }

    pub fn hold_with(&self, other_failpoints: impl fmt::Display, invocation: Invocation) -> Result<Process> {
        let mut process = invocation.failpoints(format!("{self};{other_failpoints}")).spawn()?;
        self.wait_for(&mut process)?;
        Ok(process)
    }

    pub fn wait_for(&self, process: &mut Process) -> Result<()> {
        wait_for(&self.failpoint, || process.ensure_running().map(|()| self.is_reached().then_some(())))
    }

    /// The setting for a gate that lets its first hits through.
    pub fn after(&self, hits: u32) -> String {
        self.to_string().replacen('=', &format!("={hits}+"), 1)
    }

    pub fn is_reached(&self) -> bool {
        self.path.with_extension("reached").exists()
    }

    pub fn open(&self) -> Result<()> {
        Ok(fs::write(&self.path, "")?)
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}=wait({})", self.failpoint, self.path.display())
    }
}
