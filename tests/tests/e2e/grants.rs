//! The least grants suffice, with a ledger that a DBA has made in another schema.

use std::fs;

use anyhow::{Context, Result};
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Engine, StoreKind};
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
