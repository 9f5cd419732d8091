//! The manual's examples, run as they are written. The tests in `worker/src/manual` parse all the others.

use std::fs;

use anyhow::{Context, Result};
use drumlin_tests::fixtures::shop;
use drumlin_tests::{Engine, Project, Servers, StoreKind};

const README: &str = include_str!("../../../README.md");
const DYNAMODB: &str = include_str!("../../../docs/dynamodb.md");

/// The first in that language after the heading.
fn block<'a>(page: &'a str, heading: &str, language: &str) -> Result<&'a str> {
    let rest = page.split_once(heading).and_then(|(_, rest)| rest.split_once(&format!("```{language}\n")));
    Ok(rest.and_then(|(_, rest)| rest.split_once("```")).context("no such block")?.0)
}

fn arguments(script: &str) -> impl Iterator<Item = &str> {
    script.lines().filter_map(|line| line.split('#').next()?.trim().strip_prefix("drumlin "))
}

on_both_servers!(the_first_job_runs);
fn the_first_job_runs(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let before = database.snapshot()?;
    let project = Project::empty(&Servers::shared(), StoreKind::Folder)?.with_embedded_temporal();
    fs::write(project.job_file(), block(README, "## A first job", "toml")?)?;

    let mut said = String::new();
    for line in arguments(block(README, "## A first job", "sh")?) {
        // There is no terminal to answer at.
        let answer = if line.starts_with("run") || line.starts_with("restore") { "--yes" } else { "" };
        let command = project.drumlin(&format!("{line} {answer}")).plain();
        said += &command.env("SHOP_URL", database.source_url().as_str()).exits(0)?.to_string();
    }

    for phrase in ["rows archived", "Verified", "Found in the archive", "rows restored"] {
        assert!(said.contains(phrase), "expected {phrase:?} in {said}");
    }
    database.snapshot()?.ensure_equals(&before)
}

#[test]
fn the_estimate_prints_what_its_page_shows() -> Result<()> {
    let project = Project::empty(&Servers::shared(), StoreKind::Folder)?;
    let line = arguments(block(DYNAMODB, "## Prices", "sh")?).next().context("no command")?;

    let printed = project.drumlin(line).plain().exits(0)?.stdout;

    assert_eq!(printed, block(DYNAMODB, "## Prices", "text")?);
    Ok(())
}
