//! Temporal's single-binary server on loopback, shared by all commands and stopped by the last.
//!
//! Three file locks, which the kernel frees however their holders die, say who is there:
//! `turn` is held while the server is started or stopped, `users` is shared by the commands,
//! and `alive` is held by the server itself, so that two never open one database.

use std::fs::{self, DirBuilder, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_workflows::{JOB_ATTRIBUTE, STATE_ATTRIBUTE};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::EMBEDDED_START;
use super::install::temporal_binary;

const START_TRIES: usize = 3;
const SETTINGS: [&str; 3] = [
    // Hands a finished step's successor over in 16 ms, not 97.
    "history.transferProcessorMaxPollRPS=1000",
    "history.timerProcessorMaxPollRPS=1000",
    "frontend.enableServerVersionCheck=false",
];

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Server {
    pid: i32,
    port: u16,
    ui_port: u16,
}

pub(super) struct Embedded {
    folder: Folder,
    server: Server,
    user: File,
    /// Starts the server again if it dies under this command. Ends when the sender goes.
    keeper: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Embedded {
    pub fn join() -> Result<Self> {
        let folder = Folder::open()?;
        let _turn = folder.turn()?;
        let user = folder.lock_file("users")?;
        user.lock_shared()?;
        let server = match folder.running()? {
            Some(server) => server,
            None => folder.start_anywhere()?,
        };
        let (stop, stopped) = mpsc::channel();
        let kept = folder.clone();
        let keeper = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = kept.revive(server) {
                    eprintln!("warning: {error:#}");
                }
            }
        });
        Ok(Self { folder, server, user, keeper: Some((stop, keeper)) })
    }

    pub fn port(&self) -> u16 {
        self.server.port
    }

    pub fn ui(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.ui_port)
    }

    pub fn did_not_start(&self) -> String {
        self.folder.did_not_start()
    }

    fn leave(&mut self) -> Result<()> {
        if let Some((stop, keeper)) = self.keeper.take() {
            drop(stop);
            keeper.join().ok();
        }
        let _turn = self.folder.turn()?;
        self.user.unlock()?;
        if self.user.try_lock().is_ok() {
            if let Some(server) = self.folder.running()? {
                // All that it has acknowledged is on disk, and a polite stop takes seconds.
                kill(Pid::from_raw(server.pid), Signal::SIGKILL)?;
                self.folder.lock_file("alive")?.lock()?;
            }
            self.user.unlock()?;
        }
        Ok(())
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            eprintln!("warning: the Temporal server could not be stopped: {error:#}");
        }
    }
}

#[derive(Clone)]
struct Folder(PathBuf);

impl Folder {
    fn open() -> Result<Self> {
        let named = std::env::var_os("DRUMLIN_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = named
            .or_else(|| Some(std::env::home_dir()?.join(".drumlin")))
            .context("set DRUMLIN_HOME to a folder for Drumlin's state")?;
        let folder = std::path::absolute(home.join("temporal"))?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.with_context(|| {
            format!("cannot create {}; set DRUMLIN_HOME to a folder that you can write to", folder.display())
        })?;
        Ok(Self(folder))
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        Ok(File::options().create(true).append(true).open(self.0.join(format!("{name}.lock")))?)
    }

    fn turn(&self) -> Result<File> {
        let turn = self.lock_file("turn")?;
        turn.lock()?;
        Ok(turn)
    }

    fn running(&self) -> Result<Option<Server>> {
        if self.lock_file("alive")?.try_lock().is_ok() {
            return Ok(None);
        }
        Ok(Some(serde_json::from_slice(&fs::read(self.0.join("server.json"))?)?))
    }

    fn did_not_start(&self) -> String {
        format!("the Temporal server did not start; see {}", self.0.join("server.log").display())
    }

    /// On the same port, where this command's client will look for it. Only the UI may move.
    fn revive(&self, server: Server) -> Result<()> {
        let _turn = self.turn()?;
        if self.running()?.is_none() {
            self.start(&temporal_binary(&self.0)?, server.port, free_port(server.ui_port)?)?;
        }
        Ok(())
    }

    /// Prefers the last server's ports, which other commands may still be using.
    /// Another program can take a port between the look and the start, so none is fixed for all homes.
    fn start_anywhere(&self) -> Result<Server> {
        let binary = temporal_binary(&self.0)?;
        let last = fs::read(self.0.join("server.json"))
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Server>(&bytes).ok());
        let (port, ui_port) = last.map_or((0, 0), |last| (last.port, last.ui_port));
        let mut started = self.start(&binary, free_port(port)?, free_port(ui_port)?);
        for _ in 1..START_TRIES {
            started = started.or_else(|_| self.start(&binary, free_port(0)?, free_port(0)?));
        }
        started
    }

    fn start(&self, binary: &Path, port: u16, ui_port: u16) -> Result<Server> {
        let (alive, log) = (self.lock_file("alive")?, File::create(self.0.join("server.log"))?);
        alive.lock()?;
        let mut child = Command::new(binary)
            .args(["server", "start-dev", "--ip", "127.0.0.1", "--log-level", "error", "--db-filename"])
            .arg(self.0.join("temporal.db"))
            .args(["--port", &port.to_string(), "--ui-port", &ui_port.to_string()])
            .args(SETTINGS.iter().flat_map(|setting| ["--dynamic-config-value", setting]))
            .args(
                [JOB_ATTRIBUTE, STATE_ATTRIBUTE]
                    .map(|key| format!("--search-attribute={}=Keyword", key.name())),
            )
            .env("TEMPORAL_VERSION_CHECK_DISABLED", "1")
            .current_dir(&self.0)
            // As its input, the locked file stays open for exactly as long as the server lives.
            .stdin(alive)
            .stdout(log.try_clone()?)
            .stderr(log)
            // Ctrl-C is for the command, which needs the server to pause the run.
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", binary.display()))?;
        let server = Server { pid: child.id() as i32, port, ui_port };
        fs::write(self.0.join("server.json"), serde_json::to_vec(&server)?)?;
        let deadline = Instant::now() + EMBEDDED_START;
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            if child.try_wait()?.is_some() || Instant::now() > deadline {
                child.kill().and_then(|()| child.wait())?;
                anyhow::bail!(self.did_not_start());
            }
            thread::sleep(Duration::from_millis(10));
        }
        thread::spawn(move || child.wait());
        Ok(server)
    }
}

fn free_port(preferred: u16) -> Result<u16> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    Ok(bind(preferred).or_else(|_| bind(0))?.local_addr()?.port())
}
