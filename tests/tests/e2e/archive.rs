//! Archiving, verifying and restoring when nothing goes wrong.

use std::fs;

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, Tree, shop};
use drumlin_tests::{Database, Engine, Oracle, Project, State, StoreKind, Verification};

cases!(shop_round_trips {
    postgres_to_folder: (Engine::Postgres, StoreKind::Folder),
    postgres_to_s3: (Engine::Postgres, StoreKind::S3),
    mysql_to_folder: (Engine::MySql, StoreKind::Folder),
    mysql_to_s3: (Engine::MySql, StoreKind::S3),
    sqlite_to_folder: (Engine::Sqlite, StoreKind::Folder),
    sqlite_to_s3: (Engine::Sqlite, StoreKind::S3),
});
fn shop_round_trips(engine: Engine, store: StoreKind) -> Result<()> {
    let database = shop::database(engine)?;
    let oracle = shop::oracle(&database, CUTOFF)?;
    let matching = database.count(&format!("orders WHERE {}", shop::matching(CUTOFF)))?;

    let report = oracle.round_trip(&shop::project(&database, store)?)?;

    assert_eq!(report.roots_stayed(), matching - oracle.leaving()["orders"]);
    assert!(report.stayed[0].reason.contains("reviews"), "{report:?}");
    Ok(())
}

on_every_engine!(twenty_tables_round_trip);
fn twenty_tables_round_trip(engine: Engine) -> Result<()> {
    let (database, tree) = (Database::new(engine)?, Tree::twenty_tables(2_000));
    tree.fill(&database)?;
    let project = Project::new(&database, StoreKind::Folder, &tree.job())?;

    let report = Oracle::new(&database, tree.selections())?.round_trip(&project)?;

    assert_eq!(report.tables.len(), 20);
    Ok(())
}

on_every_engine!(plan_shows_the_tree_and_changes_nothing);
fn plan_shows_the_tree_and_changes_nothing(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);

    let plan = project.drumlin("plan JOB").plain().exits(0)?;
    project.drumlin("plan JOB").exits(0)?.json::<serde_json::Value>()?;

    for shown in oracle.leaving().keys().map(String::as_str).chain(["reviews", CUTOFF]) {
        assert!(plan.stdout.contains(shown), "expected {shown} from {plan}");
    }
    assert!(database.count("drumlin_ledger").is_err(), "plan made the ledger");
    assert!(project.archive()?.files("").is_empty());
    oracle.check_unchanged()
}

#[test]
fn later_runs_add_to_the_archive() -> Result<()> {
    let database = shop::database(Engine::Postgres)?;
    let oracle = shop::oracle(&database, CUTOFF)?;
    let project = Project::new(&database, StoreKind::Folder, &shop::job("2023-11-01"))?;
    let first = project.run().report()?;

    project.write_job(&shop::job(CUTOFF))?;
    let second = project.run().report()?;
    let third = project.run().report()?;

    assert!(first.rows > 0 && second.rows > 0);
    assert_eq!((third.state, third.rows), (State::Done, 0));
    oracle.check_archived(&project)?;
    assert_eq!(oracle.restore(&project)?.rows, first.rows + second.rows);
    Ok(())
}

#[test]
fn rows_are_filed_by_the_month_of_their_root() -> Result<()> {
    let database = shop::database(Engine::Postgres)?;
    let project = shop::project(&database, StoreKind::Folder)?;
    let months = "SELECT id, extract(year FROM created_at), extract(month FROM created_at) FROM orders";
    let months = database.connect()?.rows(months)?;

    project.run().report()?;

    for (table, order) in [("orders", "id"), ("notes", "order_id")] {
        let filed =
            project.archive()?.rows(table, &format!("{order}, drumlin_year::INT, drumlin_month::INT"))?;
        assert!(!filed.is_empty());
        assert_eq!(filed.iter().find(|row| !months.contains(row)), None, "misfiled in {table}");
    }
    Ok(())
}

#[test]
fn verify_names_missing_changed_and_stray_files() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let project = shop::project(&database, StoreKind::Folder)?;
    project.run().report()?;
    let archive = project.archive()?;
    let [flipped, index, missing, cut] =
        ["orders", "_drumlin/index", "notes", "audit"].map(|folder| archive.files(folder).remove(0));
    for file in [&flipped, &index] {
        let mut bytes = fs::read(file)?;
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(file, bytes)?;
    }
    let stray = missing.with_file_name("stray.parquet");
    fs::rename(&missing, &stray)?;
    fs::write(&cut, "PAR1")?;

    let quick = vec![&missing, &stray, &cut];
    for (command, files) in
        [("verify JOB", quick.clone()), ("verify JOB --full", [quick, vec![&flipped, &index]].concat())]
    {
        let Verification { problems, .. } = project.drumlin(command).exits(3)?.json()?;
        assert_eq!(problems.len(), files.len(), "{problems:?}");
        for file in files {
            let name = file.strip_prefix(&archive.folder)?.display().to_string();
            assert!(problems.iter().any(|problem| problem.contains(&name)), "{name} is not in {problems:?}");
        }
    }
    Ok(())
}
