//! The servers that `scripts/servers` runs.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{run_tool, wait_for};

const HISTORY_EVENTS: &str = "DRUMLIN_TEST_HISTORY_EVENTS";

pub struct Servers {
    exports: BTreeMap<String, String>,
    private_folder: Option<TempDir>,
}

impl Servers {
    /// The servers that all tests use. None may stop them.
    pub fn shared() -> Self {
        Self { exports: std::env::vars().collect(), private_folder: None }
    }

    /// Starts the named servers for the caller alone, until dropped. The others stay shared.
    pub fn private(names: &[&str]) -> Result<Self> {
        Self::shared().with_private(names)
    }

    /// With a private Temporal server that suggests continuing as new after about one segment.
    pub fn with_short_histories() -> Result<Self> {
        let mut servers = Self::shared();
        servers.exports.insert(HISTORY_EVENTS.into(), "30".into());
        servers.with_private(&["temporal"])
    }

    fn with_private(self, names: &[&str]) -> Result<Self> {
        let folder = TempDir::with_prefix("drumlin-servers.")?;
        // Under root, the databases run as another user.
        std::fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let mut servers = self;
        servers.private_folder = Some(folder);
        let printed = servers.control("up", names)?;
        let exports = printed.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        servers.exports.extend(exports.map(|(name, value)| (name.to_owned(), value.to_owned())));
        Ok(servers)
    }

    /// Starts a stopped server again, with its data and on its port.
    pub fn start(&self, name: &str) -> Result<()> {
        // PostgreSQL does not start until its killed processes have been reaped.
        wait_for(&format!("{name} to start again"), || Ok(self.control("up", &[name]).ok().map(drop)))
    }

    pub fn stop(&self, name: &str) -> Result<()> {
        self.control("down", &[name]).map(drop)
    }

    pub fn kill(&self, name: &str) -> Result<()> {
        self.control("kill", &[name]).map(drop)
    }

    /// A file in the folder of a private server.
    pub fn file(&self, name: &str, file: &str) -> Result<PathBuf> {
        Ok(self
            .private_folder
            .as_ref()
            .context("only private servers have files")?
            .path()
            .join(name)
            .join(file))
    }

    pub fn export(&self, name: &str) -> Result<&str> {
        let value = self.exports.get(name).map(String::as_str);
        value.with_context(|| {
            format!("{name} is not set: use scripts/test, or the exports of scripts/servers")
        })
    }

    /// What an AWS client needs to reach MinIO, and nothing else.
    pub(crate) fn aws_variables(&self) -> Result<Vec<(String, String)>> {
        ["ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION", "EC2_METADATA_DISABLED"]
            .map(|suffix| format!("AWS_{suffix}"))
            .into_iter()
            .map(|name| self.export(&name).map(|value| (name, value.to_owned())))
            .collect()
    }

    fn control(&self, action: &str, names: &[&str]) -> Result<String> {
        let folder = self.private_folder.as_ref().context("only private servers may be controlled")?;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/servers");
        run_tool(
            Command::new(script)
                .envs(self.exports.get_key_value(HISTORY_EVENTS))
                .arg(action)
                .arg(folder.path())
                .args(names),
        )
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        if self.private_folder.is_some() {
            self.control("kill", &[]).ok();
        }
    }
}
