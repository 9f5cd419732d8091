//! The least grants suffice, with a ledger that a DBA has made in another schema.

use std::fs;

use anyhow::{Context, Result};
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Database, Engine, Project, StoreKind};
use itertools::Itertools;

on_both_servers!(least_grants_suffice);
fn least_grants_suffice(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let (oracle, mut project) =
        (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);
    let (account, schema) = (&database.name, database.other_schema());
    let ledger = format!("{schema}.dba_drumlin_ledger");
    let connection = format!("{{ url = \"${{SOURCE_URL}}\", ledger = {ledger:?} }}");
    fs::write(
        project.job_file(),
        fs::read_to_string(project.job_file())?.replace("\"${SOURCE_URL}\"", &connection),
    )?;

    database.execute(&format!("CREATE SCHEMA {schema}"))?;
    let plan: serde_json::Value = project.drumlin("plan JOB").exits(0)?.json()?;
    database.execute(plan["ledger_ddl"].as_str().context("the plan gives the ledger's DDL")?)?;
    let on_tree = |privileges: &str| {
        oracle.leaving().keys().map(|table| format!("GRANT {privileges} ON {table} TO {account}")).join(";")
    };
    let to_archive = match engine {
        Engine::Postgres => {
            format!("GRANT USAGE ON SCHEMA {schema} TO {account}; {}", on_tree("SELECT, UPDATE, DELETE"))
        }
        // SELECT alone does not show the rule of a holder's foreign key. MariaDB shows none by a table's grants.
        _ => format!(
            "/*!80000 GRANT REFERENCES ON reviews TO {account} */
             /*M! GRANT REFERENCES ON {account}.* TO {account} */; {}",
            on_tree("SELECT, DELETE, TRIGGER")
        ),
    };
    let url = database.account_with(&format!(
        "GRANT SELECT, INSERT, UPDATE, DELETE ON {ledger} TO {account};
         GRANT SELECT ON reviews TO {account}; {to_archive}"
    ))?;
    project.set_source(url.as_str());

    oracle.check_report(&project.run().report()?)?;
    oracle.check_archived(&project)?;
    project.drumlin("restore JOB --all --yes").exits(4)?.says(&["GRANT INSERT"])?;
    database.execute(&on_tree("INSERT"))?;
    oracle.restore(&project)?;

    assert!(database.count(&ledger)? > 0 && database.count("drumlin_ledger").is_err());
    Ok(())
}

#[test]
fn a_look_up_does_not_leave_out_what_the_account_cannot_see() -> Result<()> {
    let database = Database::new(Engine::MySql)?;
    database.execute(
        "CREATE TABLE orders (n INT PRIMARY KEY, note TEXT); INSERT INTO orders VALUES (1, 'kept');
         CREATE TABLE `order-items` (n INT PRIMARY KEY, FOREIGN KEY (n) REFERENCES orders (n));
         INSERT INTO `order-items` VALUES (1)",
    )?;
    let mut project = Project::new(&database, StoreKind::Folder, "table = 'orders'\nall_rows = true")?;
    let url = database.account_with(&format!("GRANT SELECT (n) ON orders TO {}", database.name))?;
    project.set_source(url.as_str());

    let (account, get) = (&database.name, || project.drumlin("get JOB 1").plain());
    get().exits(4)?.says(&["`order-items` TO", "GRANT SELECT ON"])?;
    database.execute(&format!(
        "GRANT SELECT ON orders TO {account}; GRANT SELECT ON `order-items` TO {account}"
    ))?;
    // MariaDB still hides the foreign key's rule.
    let unruled = get().output()?;
    assert!(
        unruled.stderr.contains("GRANT REFERENCES") || unruled.stdout.contains("order-items"),
        "{unruled}"
    );
    database.execute(&format!("GRANT REFERENCES ON {account}.* TO {account}"))?;

    let found: serde_json::Value = project.drumlin("get JOB 1").exits(0)?.json()?;
    assert_eq!(found["record"], serde_json::json!({ "n": 1, "note": "kept", "order-items": [{ "n": 1 }] }));
    Ok(())
}
