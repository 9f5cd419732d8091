//! A user's working folder: a job file with one job, a store, and a `DRUMLIN_HOME`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use prost::Message;
use tempfile::TempDir;
use temporalio_common::protos::temporal::api::history::v1::History;

use crate::history::histories;
use crate::{
    Archive, Database, Invocation, Outcome, Process, Report, Servers, State, Store, StoreKind, run_tool,
    unique_name, wait_for,
};

pub struct Project {
    /// Unique, because workflow ids are made from it and tests share a Temporal server.
    pub job: String,
    pub store: Store,
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Project {
    /// `settings` are the job's lines of TOML, other than `kind`, `source` and `to`.
    pub fn new(source: &Database, store: StoreKind, settings: &str) -> Result<Self> {
        Self::on(&Servers::shared(), source, store, settings)
    }

    pub fn on(servers: &Servers, source: &Database, store: StoreKind, settings: &str) -> Result<Self> {
        let mut project = Self::empty(servers, store)?;
        project.set_source(source.source_url().as_str());
        project.write_job(settings)?;
        Ok(project)
    }

    /// With no job file.
    pub fn empty(servers: &Servers, store: StoreKind) -> Result<Self> {
        let mut variables = servers.aws_variables()?;
        variables.push(("TEMPORAL_ADDRESS".into(), servers.export("DRUMLIN_TEST_TEMPORAL_ADDRESS")?.into()));
        let folder = TempDir::with_prefix("drumlin-project.")?;
        Ok(Self { job: unique_name("job"), store: Store::new(servers, store)?, folder, variables })
    }

    /// Leaves the commands to start a Temporal server of their own, which takes a little longer.
    pub fn with_embedded_temporal(mut self) -> Self {
        self.variables.retain(|(name, _)| name != "TEMPORAL_ADDRESS");
        self
    }

    pub fn set_source(&mut self, url: &str) {
        self.variables.push(("SOURCE_URL".into(), url.into()));
    }

    pub fn write_job(&self, settings: &str) -> Result<()> {
        let connections =
            format!("[connections]\nsource = \"${{SOURCE_URL}}\"\nlake = {:?}\n", self.store.url());
        let job = format!("[jobs.{}]\nkind = \"archive\"\nsource = \"source\"\nto = \"lake\"\n", self.job);
        Ok(fs::write(self.job_file(), format!("{connections}\n{job}{settings}\n"))?)
    }

    /// Adds lines to the end of the job file.
    pub fn append(&self, lines: &str) -> Result<()> {
        Ok(fs::write(self.job_file(), format!("{}\n{lines}\n", fs::read_to_string(self.job_file())?))?)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn job_file(&self) -> PathBuf {
        self.path().join("drumlin.toml")
    }

    /// A command such as `run JOB --yes`, in which `JOB` stands for this project's job. It gets `--json`.
    pub fn drumlin(&self, arguments: &str) -> Invocation {
        self.invoke(binary(), arguments)
    }

    /// The same for one of the `drumlin` crate's examples.
    pub fn example(&self, name: &str, arguments: &str) -> Invocation {
        self.invoke(binary().with_file_name("examples").join(name), arguments)
    }

    /// A program that is built beside `drumlin`.
    pub fn program(&self, name: &str) -> Invocation {
        self.invoke(binary().with_file_name(name), "")
    }

    /// Runs Temporal's own client on the job's workflow, and returns what it prints.
    pub fn temporal(&self, arguments: &str) -> Result<String> {
        self.temporal_with(
            arguments.split_whitespace().chain(["--workflow-id", &format!("drumlin/{}", self.job)]),
        )
    }

    pub fn temporal_with<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
        let own_settings =
            ["--disable-config-env", "--disable-config-file", "--address", self.temporal_address()?];
        let mut command = Command::new("temporal");
        command.args(arguments).args(own_settings);
        // Under load, the server turns a request away while another has the workflow's lock.
        wait_for("a workflow that is busy", || match run_tool(&mut command) {
            Err(error) if error.to_string().contains("Workflow is busy") => Ok(None),
            printed => printed.map(Some),
        })
    }

    fn temporal_address(&self) -> Result<&str> {
        let address = self.variables.iter().find(|(name, _)| name == "TEMPORAL_ADDRESS");
        Ok(&address.context("the server is embedded")?.1)
    }

    fn invoke(&self, program: PathBuf, arguments: &str) -> Invocation {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace().map(|word| if word == "JOB" { &self.job } else { word }));
        // The developer's own AWS and Temporal profiles must not reach the command.
        let inherited = ["PATH", "TMPDIR", "RUST_LOG", "RUST_BACKTRACE"];
        command.env_clear().envs(std::env::vars().filter(|(name, _)| inherited.contains(&name.as_str())));
        command
            .env("HOME", self.path())
            .env("DRUMLIN_HOME", self.home())
            .envs(self.variables.iter().cloned());
        command.current_dir(self.path());
        Invocation::new(command)
    }

    pub fn run(&self) -> Invocation {
        self.drumlin("run JOB --yes")
    }

    /// Starts the run for workers to carry, as soon as one of them polls.
    pub fn detach(&self, worker: &mut Process) -> Result<Report> {
        self.once_polled("run JOB --yes --detach", worker)?.report()
    }

    /// Gives a command that needs a worker.
    pub fn once_polled(&self, arguments: &str, worker: &mut Process) -> Result<Outcome> {
        wait_for("a worker to poll", || {
            worker.ensure_running()?;
            let outcome = self.drumlin(arguments).output()?;
            let too_early = !outcome.status.success() && outcome.stderr.contains("drumlin worker");
            Ok((!too_early).then_some(outcome))
        })
    }

    /// Waits until `status` gives a reason with this phrase.
    pub fn wait_for_reason(&self, phrase: &str) -> Result<()> {
        wait_for(phrase, || {
            let status: serde_json::Value = self.drumlin("status JOB").output()?.json()?;
            Ok(status["reason"].as_str().filter(|reason| reason.contains(phrase)).map(drop))
        })
    }

    /// The same for the Markdown on the run's page in Temporal's UI.
    pub fn wait_for_summary(&self, phrase: &str) -> Result<()> {
        wait_for(phrase, || {
            let answer = self.temporal("workflow metadata --output json").unwrap_or("{}".to_owned());
            let metadata: serde_json::Value = serde_json::from_str(&answer)?;
            Ok(metadata["queryResult"][0]["currentDetails"]
                .as_str()
                .filter(|summary| summary.contains(phrase))
                .map(drop))
        })
    }

    /// Waits until Temporal's own filter finds the run by its job and this state.
    pub fn wait_until_listed(&self, state: &str) -> Result<()> {
        let query = format!("DrumlinJob = '{}' AND DrumlinState = '{state}'", self.job);
        wait_for(&query, || {
            Ok(self.temporal_with(["workflow", "list", "--query", &query])?.contains(&self.job).then_some(()))
        })
    }

    pub fn status(&self) -> Result<Report> {
        self.drumlin("status JOB").output()?.json()
    }

    pub fn wait_until(&self, states: &[State]) -> Result<Report> {
        wait_for(&format!("the run to be {states:?}"), || {
            let report = self.status()?;
            let reached = states.contains(&report.state);
            let ended = matches!(report.state, State::Done | State::Cancelled | State::Failed);
            ensure!(reached || !ended, "expected {states:?}, but the run ended: {report:?}");
            Ok(reached.then_some(report))
        })
    }

    /// The latest run's histories in Temporal, oldest first.
    pub fn histories(&self) -> Result<Vec<History>> {
        histories(self.temporal_address()?, &self.job)
    }

    pub fn histories_as_text(&self) -> Result<String> {
        Ok(self
            .histories()?
            .iter()
            .map(|history| String::from_utf8_lossy(&history.encode_to_vec()).into_owned())
            .collect())
    }

    pub fn archive(&self) -> Result<Archive> {
        self.store.archive(&self.job)
    }

    /// The embedded Temporal server, if it is running.
    pub fn embedded_server(&self) -> Option<Pid> {
        let record = fs::read(self.home().join("temporal/server.json")).ok()?;
        let pid = serde_json::from_slice::<serde_json::Value>(&record).ok()?["pid"].as_i64()?;
        // The record may be stale, and its id another program's by now.
        let arguments =
            run_tool(Command::new("ps").args(["-ww", "-o", "args=", "-p", &pid.to_string()])).ok()?;
        arguments.contains(self.path().to_str()?).then_some(Pid::from_raw(pid.try_into().ok()?))
    }

    pub fn kill_embedded_server(&self) -> Result<()> {
        kill(self.embedded_server().context("the embedded server is not running")?, Signal::SIGKILL)?;
        self.wait_for_embedded_server_to_end()
    }

    pub fn wait_for_embedded_server_to_end(&self) -> Result<()> {
        wait_for("the embedded server to end", || Ok(self.embedded_server().is_none().then_some(())))
    }

    fn home(&self) -> PathBuf {
        self.path().join("home")
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.kill_embedded_server().ok();
    }
}

/// Cargo puts binaries side by side, and tests somewhere below them.
fn binary() -> PathBuf {
    let this = std::env::current_exe().expect("the program has a path");
    let mut candidates = this.ancestors().map(|folder| folder.join("drumlin"));
    candidates.find(|path| path.is_file()).expect("`cargo build` makes drumlin")
}
