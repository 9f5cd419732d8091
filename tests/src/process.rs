//! One `drumlin` command: before it starts, while it runs, and when it has ended.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::Report;
use crate::support::{PATIENCE, poll};

pub struct Invocation {
    command: Command,
    json: bool,
    patience: Duration,
}

impl Invocation {
    pub(crate) fn new(command: Command) -> Self {
        Self { command, json: true, patience: PATIENCE }
    }

    /// Leaves out `--json`, to see what a person sees.
    pub fn plain(self) -> Self {
        Self { json: false, ..self }
    }

    /// Adds an argument that may have spaces.
    pub fn arg(mut self, argument: &str) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn without_time_limit(self) -> Self {
        Self { patience: Duration::MAX, ..self }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Takes `name=action;name=action`, or a [`crate::Gate`].
    pub fn failpoints(self, failpoints: impl fmt::Display) -> Self {
        self.env("DRUMLIN_FAILPOINTS", failpoints.to_string())
    }

    pub fn spawn(mut self) -> Result<Process> {
        let arguments: Vec<_> = self.command.get_args().map(OsStr::to_string_lossy).collect();
        let line = format!("drumlin {}", arguments.join(" "));
        // Files, since a pipe would fill, or be held open by a server that outlives the command.
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        self.command.args(self.json.then_some("--json")).process_group(0);
        self.command.stdin(Stdio::null()).stdout(stdout.reopen()?).stderr(stderr.reopen()?);
        let started = Instant::now();
        let child = self.command.spawn().context("cannot start drumlin; `cargo build` makes it")?;
        Ok(Process { line, child, stdout, stderr, started, patience: self.patience })
    }

    pub fn output(self) -> Result<Outcome> {
        self.spawn()?.wait()
    }

    pub fn exits(self, code: i32) -> Result<Outcome> {
        self.output()?.exits(code)
    }

    pub fn report(self) -> Result<Report> {
        self.output()?.report()
    }
}

/// Killed when dropped.
pub struct Process {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    started: Instant,
    patience: Duration,
}

impl Process {
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// Interrupts the whole process group, as a terminal does.
    pub fn press_ctrl_c(&self) -> Result<()> {
        Ok(killpg(self.pid(), Signal::SIGINT)?)
    }

    /// `kill -9`, by dropping a process that must still be running.
    pub fn kill(mut self) -> Result<()> {
        self.ensure_running()
    }

    /// SIGTERM, after which it must end well.
    pub fn stop(self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        self.wait()?.exits(0).map(drop)
    }

    /// Waits for a phrase on standard error.
    pub fn wait_to_say(&mut self, phrase: &str) -> Result<()> {
        poll(phrase, self.patience, || {
            self.ensure_running().and(Ok(self.stderr()?.contains(phrase).then_some(())))
        })
    }

    /// The same for standard output.
    pub fn wait_to_print(&mut self, phrase: &str) -> Result<()> {
        poll(phrase, self.patience, || {
            self.ensure_running()?;
            Ok(fs::read_to_string(&self.stdout)?.contains(phrase).then_some(()))
        })
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        ensure!(!self.has_ended()?, "`{}` ended early:\n{}", self.line, self.stderr()?);
        Ok(())
    }

    /// What it has written so far.
    pub fn stderr(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.stderr)?).into_owned())
    }

    pub fn wait(mut self) -> Result<Outcome> {
        let mut peak_memory = None;
        let status = poll(&self.line.clone(), self.patience, || {
            peak_memory = peak_memory.max(self.peak_memory());
            Ok(self.child.try_wait()?)
        });
        let (elapsed, stdout, stderr) =
            (self.started.elapsed(), fs::read_to_string(&self.stdout)?, self.stderr()?);
        let status = status.with_context(|| stderr.clone())?;
        Ok(Outcome { line: self.line.clone(), status, stdout, stderr, elapsed, peak_memory })
    }

    /// `getrusage` would count the embedded server too.
    pub fn peak_memory(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).ok()?;
        let kilobytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
        Some(kilobytes.parse::<u64>().ok()? * 1024)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

pub struct Outcome {
    line: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
    /// In bytes; known on Linux only.
    pub peak_memory: Option<u64>,
}

impl Outcome {
    pub fn exits(self, code: i32) -> Result<Self> {
        ensure!(self.status.code() == Some(code), "expected exit code {code} from {self}");
        Ok(self)
    }

    /// Requires each phrase on standard error, in any case.
    pub fn says(self, phrases: &[&str]) -> Result<Self> {
        for phrase in phrases {
            ensure!(
                self.stderr.to_lowercase().contains(&phrase.to_lowercase()),
                "expected {phrase:?} from {self}"
            );
        }
        Ok(self)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.stdout).with_context(|| format!("unexpected JSON from {self}"))
    }

    /// The report of a command that must have succeeded.
    pub fn report(self) -> Result<Report> {
        self.exits(0)?.json()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "`{}` ({})\n--- stdout\n{}\n--- stderr\n{}",
            self.line, self.status, self.stdout, self.stderr
        )
    }
}
