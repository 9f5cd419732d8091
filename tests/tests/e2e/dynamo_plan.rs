//! The prices of cleaning a DynamoDB table, and what a job on one must say.

use anyhow::Result;
use drumlin_tests::dynamo::{EXPIRED, Table};
use serde_json::{Value, json};

const MEDIUM: &str = "estimate --items 105e9 --item-size 100 --expired 93 --pitr";

fn dollars(estimate: &Value, strategy: usize, path: &str) -> Option<f64> {
    estimate["outlooks"][strategy].pointer(path)?.as_f64().map(f64::round)
}

/// Medium published this case: $7.2k a month, $19k to delete and $1.4k to copy.
#[test]
fn the_estimate_gives_a_published_case_at_list_prices() -> Result<()> {
    let table = Table::new(0, "")?;
    let estimate: Value = table.drumlin(MEDIUM).exits(0)?.json()?;

    assert_eq!(dollars(&estimate, 0, "/monthly"), Some(6_845.0));
    assert_eq!(dollars(&estimate, 0, "/provisioned/at_6_months"), Some(41_071.0));
    assert_eq!(dollars(&estimate, 1, "/provisioned/writes"), Some(17_631.0));
    assert_eq!(dollars(&estimate, 1, "/provisioned/reads"), Some(46.0));
    assert_eq!(dollars(&estimate, 1, "/on_demand/writes"), Some(61_031.0));
    assert_eq!(dollars(&estimate, 1, "/provisioned/break_even_months"), Some(3.0));
    assert_eq!(dollars(&estimate, 2, "/provisioned/writes"), Some(18_958.0));
    assert_eq!(dollars(&estimate, 3, "/provisioned/writes"), Some(1_327.0));
    assert_eq!(dollars(&estimate, 3, "/provisioned/guards"), Some(3_981.0));
    assert!(table.drumlin(MEDIUM).plain().exits(0)?.stdout.contains("$17,631"));

    let dearer: Value =
        table.drumlin(&format!("{MEDIUM} --index 50 --price wcu_hour=0.0013")).exits(0)?.json()?;
    assert_eq!(dollars(&dearer, 1, "/provisioned/writes"), Some(70_525.0));
    assert_eq!(dollars(&dearer, 0, "/monthly"), Some(10_512.0));
    table.drumlin(&MEDIUM.replace("93", "0.93")).exits(2)?.says(&["share or a percentage"])?;
    table.drumlin(&format!("{MEDIUM} --price wcu=1")).exits(2)?.says(&["wcu_hour"]).map(drop)
}

#[test]
fn a_plan_samples_the_table_and_changes_nothing() -> Result<()> {
    let table = Table::new(5_000, &format!("kind = \"purge\"\n{EXPIRED}"))?;
    let plan: Value = table.drumlin("plan JOB").exits(0)?.json()?;

    let number = |path| plan.pointer(path).and_then(Value::as_f64).unwrap_or(f64::NAN);
    let (share, error) = (number("/comparison/contents/expired"), number("/sample/error"));
    assert!((share - 0.6).abs() < 3.0 * error && error < 0.1, "{plan:#}");
    assert!(number("/sample/items") < 5_000.0 && number("/sample/dollars") > 0.0, "{plan:#}");
    assert!((number("/comparison/contents/indexes/0/share") - 0.8).abs() < 0.1, "{plan:#}");
    assert!(plan["warnings"][0].as_str().is_some_and(|note| note.contains("no time in `at`")), "{plan:#}");
    assert_eq!(table.proxy.writes(), 0);
    Ok(())
}

#[test]
fn a_job_takes_a_quarter_of_the_weakest_provisioned_capacity() -> Result<()> {
    let table = Table::new(20, &format!("kind = \"purge\"\n{EXPIRED}"))?;
    let units = |reads, writes| json!({ "ReadCapacityUnits": reads, "WriteCapacityUnits": writes });
    let index = json!({ "Update": { "IndexName": "by_age", "ProvisionedThroughput": units(8, 200) } });
    let change = json!({
        "TableName": table.name,
        "BillingMode": "PROVISIONED",
        "ProvisionedThroughput": units(4000, 800),
        "GlobalSecondaryIndexUpdates": [index],
    });
    table.emulator.call("UpdateTable", change)?;

    let plan: Value = table.drumlin("plan JOB").exits(0)?.json()?;
    assert_eq!((&plan["read_capacity"], &plan["write_capacity"]), (&json!(1000.0), &json!(50.0)));
    Ok(())
}

#[test]
fn a_job_that_cannot_be_right_is_refused() -> Result<()> {
    let table = Table::new(20, "")?;
    let purge = |more: &str| format!("kind = \"purge\"\n{EXPIRED}\n{more}");
    for (job, code, phrase) in [
        (
            format!("kind = \"archive\"\nto = \"lake\"\n{EXPIRED}"),
            2,
            "`version_attribute` that every write changes",
        ),
        (
            format!("kind = \"archive\"\nto = \"lake\"\n{EXPIRED}\nversion_attribute = \"part\""),
            4,
            "no write changes it",
        ),
        (
            format!("kind = \"archive\"\nto = \"lake\"\n{EXPIRED}\nexclude = [\"note\"]"),
            2,
            "takes no `exclude`",
        ),
        (
            format!("kind = \"archive\"\nto = \"lake\"\n{EXPIRED}\nlookup = [\"note\"]"),
            2,
            "takes no `lookup`",
        ),
        (purge("strategy = \"ttl\""), 2, "needs a `ttl_attribute`"),
        (purge("strategy = \"ttl\"\nttl_attribute = \"at\""), 4, "TTL would delete every item"),
        (purge("strategy = \"swap\""), 2, "needs a `to_table`"),
        (purge("to_table = \"other\""), 2, "takes no `to_table`"),
        (purge("children = { a = \"hold\" }"), 2, "on DynamoDB, which takes no `children`"),
        (purge("where = \"#status = 'closed'\""), 2, "has no quotes"),
        (purge("where = \"#status = :closed\""), 2, "`:closed` needs"),
        (purge("where = \"a = b) OR (c = d\""), 2, "parentheses"),
        (purge("where = \"status = :s\"\nvalues = { s = 1 }"), 2, "reserved keyword"),
        (purge("keys_from_index = \"by_ag\""), 4, "did you mean `by_age`"),
        (purge("keys_from = \"missing.csv\""), 2, "missing.csv"),
        (purge("budget = \"plenty\""), 2, "no budget"),
        (purge("").replace("age_unit", "# age_unit"), 4, "say what they count"),
    ] {
        table.write_job(&job)?;
        table.run().exits(code)?.says(&[phrase])?;
    }
    assert_eq!((table.proxy.writes(), table.items()?), (0, table.original.clone()));
    Ok(())
}
