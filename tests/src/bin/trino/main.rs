//! Runs the catalog's cases on Trino. `scripts/test-trino` runs this beside its servers.

mod cases;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use drumlin_tests::{Engine, Project, StoreKind, run_tool};
use serde::Deserialize;
use serde_json::Value;

use crate::cases::Reader;

#[derive(Default)]
struct Trino {
    schema: String,
    /// What `SET SESSION` has asked the client to send from now on.
    session: String,
}

#[derive(Deserialize)]
struct Script {
    statements: Vec<String>,
}

impl Trino {
    /// Follows the statement to its end, and returns how many rows it gave.
    fn execute(&mut self, sql: &str) -> Result<usize> {
        let url = std::env::var("DRUMLIN_TEST_TRINO_URL").context("use scripts/test-trino")?;
        let (mut page, mut rows) = (self.request(&["--data-raw", sql, &format!("{url}/v1/statement")])?, 0);
        loop {
            ensure!(page["error"].is_null(), "{} in {sql}", page["error"]["message"]);
            rows += page["data"].as_array().map_or(0, Vec::len);
            let Some(next) = page["nextUri"].as_str() else { return Ok(rows) };
            page = self.request(&[next])?;
        }
    }

    fn request(&mut self, arguments: &[&str]) -> Result<Value> {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--noproxy", "*"]);
        curl.args(["--write-out", "\n%header{x-trino-set-session}"]);
        for (name, value) in [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("X-Trino-User", "test"),
            ("X-Trino-Catalog", "hive"),
            ("X-Trino-Schema", &self.schema),
            ("X-Trino-Session", &self.session),
        ] {
            curl.args(["--header", &format!("{name}: {value}")]);
        }
        let printed = run_tool(curl.args(arguments))?;
        let (page, set) = printed.rsplit_once('\n').unwrap_or_default();
        if !set.is_empty() {
            self.session = set.to_owned();
        }
        serde_json::from_str(page).context(page.to_owned())
    }
}

impl Reader for Trino {
    const STORE: StoreKind = StoreKind::S3;
    const READS_TWINS: bool = false;

    fn load(&mut self, project: &Project) -> Result<()> {
        let script: Script = project.drumlin("catalog JOB --for trino").exits(0)?.json()?;
        self.schema = format!("drumlin_{}", project.job);
        script.statements.iter().try_for_each(|statement| self.execute(statement).map(drop))
    }

    fn table(&self, _own: &str, plain: &str) -> String {
        plain.to_owned()
    }

    fn count(&mut self, from: &str) -> Result<usize> {
        self.execute(&format!("SELECT * FROM {from}"))
    }
}

fn main() -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    let mut show = |name: &str, result: Result<()>| match result {
        Ok(()) => println!("{name}: ok"),
        Err(error) => {
            println!("{name}: FAILED: {error:#}");
            code = ExitCode::FAILURE;
        }
    };
    let trino = &mut Trino::default();
    for engine in Engine::ALL {
        show(&format!("odd types of {}", engine.name()), cases::odd_types(trino, engine));
    }
    show("odd names", cases::odd_names(trino));
    show("changed columns", cases::changed_columns(trino, StoreKind::S3).map(drop));
    show("one month, in a folder", cases::one_month(trino));
    code
}
