//! The options of an archive job.

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Engine, Project, StoreKind};

#[test]
fn a_copy_deletes_nothing_and_is_made_once() -> Result<()> {
    let database = shop::database(Engine::Postgres)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);
    project.append("delete = false")?;

    oracle.check_report(&project.run().report()?)?;

    assert_eq!(project.archive()?.rows("orders", "id")?.len() as u64, oracle.leaving()["orders"]);
    project.run().exits(4)?.says(&["an earlier copy"])?;
    project.write_job(&shop::job(CUTOFF))?;
    project.run().exits(4)?.says(&["an earlier copy"])?;
    oracle.check_unchanged()
}

#[test]
fn a_copy_that_could_not_settle_keeps_no_row_twice() -> Result<()> {
    let database = shop::database(Engine::Postgres)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);
    project.append("delete = false")?;
    let gate = project.gate("delete.marked");
    let run = gate.hold(project.run())?;
    let folder = project.archive()?.folder;

    std::fs::rename(folder.join("_drumlin/sources"), folder.join("away"))?;
    gate.open()?;
    run.wait()?.exits(4)?;
    std::fs::rename(folder.join("away"), folder.join("_drumlin/sources"))?;
    project.run().report()?;

    assert_eq!(project.archive()?.rows("orders", "id")?.len() as u64, oracle.leaving()["orders"]);
    Ok(())
}

#[test]
fn excluded_columns_reach_no_file_and_come_back_as_defaults() -> Result<()> {
    let database = shop::database(Engine::MySql)?;
    let project = Project::new(&database, StoreKind::Folder, "")?;
    let exclude = |columns: &str| project.write_job(&format!("{}\nexclude = {columns}", shop::job(CUTOFF)));
    for (columns, phrase) in [
        ("['remrak']", "did you mean `remark`"),
        ("['notes.order_id']", "needs it"),
        ("['created_at']", "needs it"),
    ] {
        exclude(columns)?;
        project.run().exits(2)?.says(&[phrase])?;
    }
    exclude("['remark', 'notes.body']")?;

    let report = project.run().exits(0)?.says(&["never be restored: remark, notes.body"])?.report()?;

    let archive = project.archive()?;
    assert!(archive.rows("orders", "status").is_ok() && archive.rows("orders", "remark").is_err());
    assert_eq!(project.drumlin("restore JOB --all --yes").report()?.tables, report.tables);
    assert_eq!(database.count("notes WHERE body IS NULL")?, report.tables["notes"]);
    Ok(())
}

#[test]
fn s3_encrypts_every_object_and_keeps_files_in_their_class() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let project = Project::new(&database, StoreKind::S3, "")?;
    let options = |lines: &str| project.write_job(&format!("{}\n{lines}", shop::job("2023-10-01")));
    options("storage_class = 'DEEP_ARCHIVE'")?;
    project.run().exits(2)?.says(&["read back", "GLACIER_IR"])?;
    options("kms_key = 'archive'\nstorage_class = 'reduced redundancy'")?;

    project.run().report()?;

    let objects = project.store.describe_objects()?;
    assert!(objects.len() > 6);
    for object in objects {
        let (is_own, metadata) = (object["name"].to_string().contains("_drumlin/"), &object["metadata"]);
        assert_eq!(metadata["X-Amz-Server-Side-Encryption"], "aws:kms", "{object}");
        assert_eq!(metadata["X-Amz-Storage-Class"] == "REDUCED_REDUNDANCY", !is_own, "{object}");
    }
    Ok(())
}
