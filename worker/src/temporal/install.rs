//! Finds the `temporal` program, or installs it once.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const ADVICE: &str = "cannot install Temporal; put its `temporal` program on PATH (https://docs.temporal.io/cli), or set TEMPORAL_ADDRESS";

pub(super) fn temporal_binary(folder: &Path) -> Result<PathBuf> {
    let own = folder.join("temporal");
    if let Ok(found) = which::which("temporal").or_else(|_| which::which(&own)) {
        return Ok(found);
    }
    eprintln!("Installing Temporal's server, once, in {}", folder.display());
    let scratch = tempfile::tempdir_in(folder)?;
    let fetched = if which::which("micromamba").is_ok() {
        from_conda_forge(scratch.path())
    } else {
        from_temporal(scratch.path())
    };
    // A rename, so that half a download is never taken for the program.
    std::fs::rename(fetched.context(ADVICE)?, &own)?;
    Ok(own)
}

fn from_conda_forge(scratch: &Path) -> Result<PathBuf> {
    let prefix = scratch.join("env");
    let create = [
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "temporalio-cli",
        "--prefix",
    ];
    run(Command::new("micromamba").args(create).arg(&prefix))?;
    Ok(prefix.join("bin/temporal"))
}

fn from_temporal(scratch: &Path) -> Result<PathBuf> {
    let platform = if cfg!(target_os = "macos") { "darwin" } else { "linux" };
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let url = format!("https://temporal.download/cli/archive/latest?platform={platform}&arch={arch}");
    run(Command::new("curl")
        .args(["--fail", "--silent", "--show-error", "--location", "--output", "cli.tar.gz", &url])
        .current_dir(scratch))?;
    run(Command::new("tar").args(["-xzf", "cli.tar.gz"]).current_dir(scratch))?;
    Ok(scratch.join("temporal"))
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
