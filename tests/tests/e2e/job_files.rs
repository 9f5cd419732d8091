//! Job files as people save them give the same plan, or a message that names the cause.

use std::fs;

use anyhow::Result;
use drumlin_tests::{Database, Engine, Invocation, Project, StoreKind};
use serde_json::Value;

const JOB: &str = "table = \"orders\"\nage_column = \"made\"\nbefore = \"2024-01-01\"\nwhere = \"\"\"\nn > 1 -- why\n\"\"\"";

fn orders(engine: Engine) -> Result<(Database, Project)> {
    let database = Database::new(engine)?;
    database.execute(
        "CREATE TABLE orders (n INT NOT NULL PRIMARY KEY, made DATE);
         INSERT INTO orders VALUES (1, '2020-01-01'), (2, '2020-01-01'), (3, '2999-01-01')",
    )?;
    let project = Project::new(&database, StoreKind::Folder, JOB)?;
    Ok((database, project))
}

fn plan_of(project: &Project, file: impl AsRef<[u8]>) -> Result<Invocation> {
    fs::write(project.job_file(), file)?;
    Ok(project.drumlin("plan JOB"))
}

#[test]
fn other_spellings_give_the_same_plan() -> Result<()> {
    let (_database, project) = orders(Engine::Postgres)?;
    let file = fs::read_to_string(project.job_file())?;
    let plan = |file: &str| plan_of(&project, file)?.exits(0)?.json::<Value>();
    let (usual, dated) = (plan(&file)?, |date| file.replace("\"2024-01-01\"", date));
    assert_eq!(usual["estimated_rows"], 1);

    for other in [
        format!("\u{feff}{file}"),
        file.replace('\n', "\r\n"),
        file.replace("\"orders\"", "' orders '"),
        dated("2024-01-01"),
        dated("2024-01-01 00:00:00"),
        dated("'2024-01-01T01:00:00+01:00'"),
    ] {
        assert_eq!(plan(&other)?, usual, "{other}");
    }
    for period in ["30d", "30 days", "P30D"] {
        let aged = file.replace("before = \"2024-01-01\"", &format!("older_than = {period:?}"));
        assert_eq!(plan(&aged)?["estimated_rows"], 1, "{period}");
    }
    Ok(())
}

#[test]
fn doubtful_spellings_are_named() -> Result<()> {
    let (_database, project) = orders(Engine::Sqlite)?;
    let file = fs::read_to_string(project.job_file())?;
    let aged = |limit| file.replace("before = \"2024-01-01\"", limit).into_bytes();
    let utf16 = format!("\u{feff}{file}").encode_utf16().flat_map(u16::to_le_bytes).collect();

    for (other, phrases) in [
        (utf16, &["UTF-8"][..]),
        (aged("before = '01/02/2024'"), &["line 11", "01/02/2024", "year first"]),
        (aged("older_than = '6m'"), &["line 11", "months or minutes"]),
        (aged("older_than = 30"), &["line 11", "30 days"]),
    ] {
        plan_of(&project, other)?.exits(2)?.says(phrases)?;
    }
    Ok(())
}

cases!(a_password_needs_no_escaping {
    postgres: (Engine::Postgres, "postgresql", "PASSWORD"),
    mysql: (Engine::MySql, "mysql", "IDENTIFIED BY"),
});
fn a_password_needs_no_escaping(engine: Engine, scheme: &str, clause: &str) -> Result<()> {
    let (database, project) = orders(engine)?;
    let file = fs::read_to_string(project.job_file())?;
    let (name, url) = (&database.name, database.account("SELECT, INSERT, UPDATE, DELETE, TRIGGER")?);

    for password in ["p@ss#word", "a/3?b=c@d", "100% :é+"] {
        database.execute(&format!("ALTER USER {name} {clause} '{password}'"))?;
        let typed = format!("{scheme}://{name}:{password}@{}", &url[url::Position::BeforeHost..]);
        let plan = plan_of(&project, file.replace("${SOURCE_URL}", &typed))?.exits(0)?;
        assert!(!plan.to_string().contains(password), "{plan}");
    }
    Ok(())
}

#[test]
fn a_job_name_cannot_leave_the_store() -> Result<()> {
    let (_database, project) = orders(Engine::Sqlite)?;
    let file = fs::read_to_string(project.job_file())?;

    for name in ["..", "../other", "a/b", "_drumlin", "a';--"] {
        fs::write(project.job_file(), file.replace(&project.job, &format!("{name:?}")))?;
        project.drumlin(&format!("run {name} --yes")).exits(2)?.says(&["a job's name is"])?;
    }
    Ok(())
}
