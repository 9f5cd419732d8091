//! What a twin could not take over, or could not be kept equal to.

use anyhow::Result;
use drumlin_proto::{Engine, TableName};

use super::twin::{definition, foreign_keys, name_in_twin};
use crate::sql::{Db, Facts, Purpose, names};
use crate::tree::{Findings, check_grants};

/// Those that a table's partitions would meet too are not repeated here.
pub async fn refusals(db: &mut Db, facts: &Facts, filter: &str) -> Result<Vec<String>> {
    let (dialect, table) = (db.dialect, &facts.table);
    if dialect.engine() != Engine::Mysql {
        return Ok(vec!["a swap needs MySQL".to_owned()]);
    }
    if db.text("SELECT VERSION()").await?.contains("MariaDB") {
        return Ok(vec!["MariaDB cannot rename a table that is locked".to_owned()]);
    }
    let keys = foreign_keys(db, table.name()).await?;
    let (schema, server) = (TableName::new(&table.name().schema, "*"), TableName::new("*", "*"));
    let needs = [(&schema, Purpose::Replace), (&schema, Purpose::Mirror), (&server, Purpose::Watch)];
    let needs = Vec::from_iter(needs.into_iter().chain(keys.iter().map(|key| (&key.parent, Purpose::Refer))));
    let mut findings = Findings::default();
    check_grants(db, &needs, &mut findings).await?;
    let mut causes = findings.refusals;
    if db.number("SELECT @@log_bin AND NOT @@log_bin_trust_function_creators").await? == 1 {
        let grants = dialect.missing_grants(db, &server, Purpose::LogTriggers).await?;
        let advice =
            |grant| format!("making a trigger takes log_bin_trust_function_creators = ON, or {grant}");
        causes.extend(grants.into_iter().map(advice));
    }

    let triggers = facts.insert_triggers.iter().chain(&facts.update_triggers);
    causes.extend(triggers.map(|trigger| format!("its trigger `{trigger}` would not carry over")));
    causes.extend(
        keys.iter().filter(|key| key.changes_rows).map(|key| {
            format!("its foreign key `{}` cascades or sets NULL, which no trigger sees", key.name)
        }),
    );
    let functions = "SELECT routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION' AND routine_schema <> 'sys'";
    let called = db.records(functions).await?.concat().into_iter().filter(|name| names(filter, name));
    causes.extend(
        called.map(|name| format!("the job's `where` calls `{name}`, whose answer could change unseen")),
    );
    let taken = format!(
        "SELECT constraint_name FROM information_schema.referential_constraints
         WHERE constraint_schema = {} AND table_name NOT LIKE 'drumlin\\_%'",
        dialect.text(&table.name().schema)
    );
    let taken = db.records(&taken).await?.concat();
    let new_names = keys.iter().map(|key| name_in_twin(&key.name, &table.name().name, "drumlin_twin"));
    let clashes = new_names.filter(|name| taken.iter().any(|other| other.eq_ignore_ascii_case(name)));
    causes.extend(
        clashes.map(|name| format!("a foreign key of its twin would be called `{name}`, as another is")),
    );
    let definition = definition(db, table.name()).await?;
    let options = definition.rsplit_once("\n) ENGINE").unwrap_or_default().1;
    let is_replica = "SELECT count(*) FROM information_schema.processlist WHERE user = 'system user'";
    let others = [
        (options.contains("PARTITION BY"), "it has partitions, which strategy = \"partitions\" can drop"),
        (options.contains(" DATA DIRECTORY="), "its DATA DIRECTORY would not carry over"),
        (
            table
                .key
                .iter()
                .filter_map(|name| table.column(name))
                .any(|column| column.zoned || column.generated),
            "its key has a TIMESTAMP or a generated column, by which a trigger cannot be sure to find a row",
        ),
        (db.number(is_replica).await? > 0, "the server applies another's writes, which no trigger sees"),
    ];
    causes.extend(others.into_iter().filter(|(holds, _)| *holds).map(|(_, cause)| cause.to_owned()));
    Ok(causes)
}
