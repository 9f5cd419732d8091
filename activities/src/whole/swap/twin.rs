//! The twin and its triggers: making them, swapping the names, and taking them down.

use anyhow::{Context, Result};
use drumlin_proto::{Aside, Table, TableName};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use crate::failpoint;
use crate::fault::Setback;
use crate::sql::{ANY_VALUE, Db, Dialect, Transaction, under_mode};

const EVENTS: [&str; 3] = ["delete", "update", "insert"];
const LONGEST_NAME: usize = 64;
/// The twin lacks a column or a table, or refuses a NULL, a duplicate, an orphan or what fails a check.
const MISFITS: &str = "1054, 1146, 1048, 1062, 1452, 3819";

pub(super) struct ForeignKey {
    pub name: String,
    pub parent: TableName,
    /// It cascades or sets NULL.
    pub changes_rows: bool,
    /// From `FOREIGN KEY` on.
    clause: String,
}

pub(super) async fn foreign_keys(db: &mut Db, table: &TableName) -> Result<Vec<ForeignKey>> {
    let dialect = db.dialect;
    let sql = format!(
        "SELECT k.constraint_name, k.referenced_table_schema, k.referenced_table_name, r.delete_rule, r.update_rule,
           k.column_name, k.referenced_column_name
         FROM information_schema.key_column_usage k JOIN information_schema.referential_constraints r
           ON r.constraint_schema = k.table_schema AND r.table_name = k.table_name AND r.constraint_name = k.constraint_name
         WHERE k.table_schema = {} AND k.table_name = {} AND k.referenced_table_name IS NOT NULL
         ORDER BY 1, k.ordinal_position",
        dialect.text(&table.schema),
        dialect.text(&table.name)
    );
    let parts = db.list::<7>(&sql).await?;
    let keys = parts.chunk_by(|a, b| a[0] == b[0]).map(|parts| {
        let [name, schema, parent, on_delete, on_update, ..] = parts[0].clone();
        let [own, referred] = [5, 6].map(|at| parts.iter().map(|part| dialect.quote(&part[at])).join(", "));
        let parent = TableName::new(schema, parent);
        let clause = format!(
            "FOREIGN KEY ({own}) REFERENCES {} ({referred}) ON DELETE {on_delete} ON UPDATE {on_update}",
            dialect.qualified(&parent)
        );
        let changes_rows =
            [on_delete, on_update].iter().any(|rule| !["RESTRICT", "NO ACTION"].contains(&rule.as_str()));
        ForeignKey { name, parent, changes_rows, clause }
    });
    Ok(keys.collect())
}

/// The table's DDL, without its counter.
pub(super) async fn definition(db: &mut Db, table: &TableName) -> Result<String> {
    let show = format!("SHOW CREATE TABLE {}", db.dialect.qualified(table));
    let [_, ddl] = db.list(&under_mode("", &show)).await?.pop().context("a table has a definition")?;
    let Some((before, rest)) = ddl.split_once("\n) ENGINE=InnoDB AUTO_INCREMENT=") else { return Ok(ddl) };
    Ok(format!(
        "{before}\n) ENGINE=InnoDB{}",
        rest.trim_start_matches(|letter: char| letter.is_ascii_digit())
    ))
}

/// Changes with the table's definition, its triggers and the foreign keys to it; and with a TRUNCATE, which fires no
/// trigger but gives the table a new id.
async fn stamp(db: &mut Db, table: &TableName) -> Result<String> {
    let [schema, name, path] = [&table.schema, &table.name, &format!("{}/{}", table.schema, table.name)]
        .map(|text| db.dialect.text(text));
    let file = db.innodb_name(table, "");
    let sql = format!(
        "SELECT table_id FROM information_schema.innodb_tables WHERE name LIKE {file};
         SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = {schema} AND event_object_table = {name};
         SELECT id FROM information_schema.innodb_foreign WHERE ref_name = {path}"
    );
    let facts = db.records(&sql).await?.concat().into_iter().sorted().join(" ");
    Ok(format!("{:032x}", xxh3_128((definition(db, table).await? + &facts).as_bytes())))
}

/// A change that has been undone since leaves the stamp as it was, but the triggers have noted its writes.
async fn check_twin(db: &mut Db, aside: &Aside) -> Result<()> {
    let now = stamp(db, &aside.origin()).await?;
    let is_spoilt = format!("SELECT 1 FROM {} LIMIT 1", db.dialect.qualified(&aside.spoilt_table()));
    let is_true =
        aside.twin.as_ref().is_some_and(|twin| twin.stamp == now) && db.number(&is_spoilt).await? == 0;
    is_true.then_some(()).context(Setback::CatalogChanged)
}

pub(super) async fn ensure_unchanged(db: &mut Db, aside: &Aside) -> Result<()> {
    db.begin(Transaction::Snapshot).await?;
    check_twin(db, aside).await?;
    db.commit().await
}

/// Returns the definition that it was made from. It gets its foreign keys last, so that filling it locks no parent.
pub(super) async fn create(db: &mut Db, table: &Table, aside: &Aside) -> Result<String> {
    let (dialect, definition) = (db.dialect, definition(db, table.name()).await?);
    let [name, twin, kept] =
        [table.name(), &aside.twin_table(), &aside.kept_table()].map(|name| dialect.qualified(name));
    let mut statements = vec![
        format!("CREATE TABLE {twin} LIKE {name}"),
        format!(
            "CREATE TABLE {} (session BIGINT UNSIGNED PRIMARY KEY) ENGINE = InnoDB",
            dialect.qualified(&aside.spoilt_table())
        ),
    ];
    if !foreign_keys(db, table.name()).await?.is_empty() {
        // An index that a foreign key once made would take the name of the next one, unless it has been renamed.
        let indexes = dialect.outline(db, table.name()).await?.indexes.into_iter();
        let names = indexes.filter(|index| index.name != "PRIMARY").map(|index| dialect.quote(&index.name));
        let renames = names.map(|index| format!("RENAME INDEX {index} TO {index}")).join(", ");
        statements.push(format!("ALTER TABLE {twin} {renames}"));
    }
    if aside.is_for_archive {
        let key = table.key.iter().map(|column| dialect.quote(column)).join(", ");
        statements.push(format!(
            "CREATE TABLE {kept} (PRIMARY KEY ({key})) ENGINE = InnoDB SELECT {key} FROM {twin}"
        ));
    }
    db.execute(&under_mode(ANY_VALUE, &statements.join("; "))).await.map(|_| definition)
}

/// The columns that a row is copied by.
pub(super) fn stored_columns(dialect: &dyn Dialect, table: &Table) -> Vec<String> {
    table
        .columns
        .iter()
        .filter(|column| !column.generated)
        .map(|column| dialect.quote(&column.name))
        .collect()
}

/// Under the table's lock. Returns the stamp that must still hold at the swap.
pub(super) async fn hook(db: &mut Db, table: &Table, aside: &Aside, made_from: &str) -> Result<String> {
    let dialect = db.dialect;
    (definition(db, table.name()).await? == made_from).then_some(()).context(Setback::CatalogChanged)?;
    let [name, twin, kept] =
        [table.name(), &aside.twin_table(), &aside.kept_table()].map(|name| dialect.qualified(name));
    let (columns, key) =
        (stored_columns(dialect, table), table.key.iter().map(|column| dialect.quote(column)).collect_vec());
    let each = |names: &[String], between: &str, form: &dyn Fn(&String) -> String| {
        names.iter().map(form).join(between)
    };
    let put = |row: &str| {
        format!(
            "INSERT INTO {twin} ({}) VALUES ({}) ON DUPLICATE KEY UPDATE {};",
            columns.join(", "),
            each(&columns, ", ", &|column| format!("{row}.{column}")),
            each(&columns, ", ", &|column| format!("{twin}.{column} = {row}.{column}"))
        )
    };
    // Deleting a row that the twin lacks would lock a gap, and make the application's transactions deadlock.
    let same_key = each(&key, " AND ", &|column| format!("{twin}.{column} = OLD.{column}"));
    let remove = format!("{} DELETE FROM {twin} WHERE {same_key};", put("OLD"));
    let mut add = put("NEW");
    if aside.is_for_archive {
        let values = each(&key, ", ", &|column| format!("NEW.{column}"));
        add += &format!(" INSERT IGNORE INTO {kept} ({}) VALUES ({values});", key.join(", "));
    }
    let has_moved = each(&key, " OR ", &|column| format!("OLD.{column} <> NEW.{column}"));
    let bodies = [remove.clone(), format!("IF {has_moved} THEN {remove} END IF; {add}"), add];
    // A change to the table must not fail the application's write. The note then stops the swap.
    let note =
        format!("INSERT IGNORE INTO {} VALUES (CONNECTION_ID())", dialect.qualified(&aside.spoilt_table()));
    let triggers = EVENTS.iter().zip(bodies).map(|(event, body)| {
        format!(
            "CREATE TRIGGER {} AFTER {event} ON {name} FOR EACH ROW BEGIN DECLARE CONTINUE HANDLER FOR {MISFITS} {note}; {body} END",
            dialect.qualified(&aside.named(&format!("_{event}")))
        )
    });
    let triggers = under_mode(ANY_VALUE, &triggers.collect_vec().join("; "));
    db.execute(&triggers).await?;
    stamp(db, table.name()).await
}

/// Names are unique in a schema. The server renames `table_ibfk_1` with its table, and others gain or lose a `_`.
pub(super) fn name_in_twin(name: &str, table: &str, twin: &str) -> String {
    match (name.strip_prefix(&format!("{table}_ibfk_")), name.strip_prefix('_')) {
        (Some(number), _) => format!("{twin}_ibfk_{number}"),
        (_, Some(plain)) if !plain.is_empty() => plain.to_owned(),
        _ => ['_'].into_iter().chain(name.chars()).take(LONGEST_NAME).collect(),
    }
}

/// The rows have passed the same keys in the table, so they are not checked again.
pub(super) async fn give_foreign_keys(db: &mut Db, aside: &Aside) -> Result<()> {
    let (dialect, table, twin) = (db.dialect, aside.origin(), aside.twin_table());
    let keys = foreign_keys(db, &table).await?;
    if keys.is_empty() || !foreign_keys(db, &twin).await?.is_empty() {
        return Ok(());
    }
    let add = |key: &ForeignKey| {
        format!(
            "ADD CONSTRAINT {} {}",
            dialect.quote(&name_in_twin(&key.name, &table.name, &twin.name)),
            key.clause
        )
    };
    let alter = format!(
        "ALTER TABLE {} {}, ALGORITHM = INPLACE",
        dialect.qualified(&twin),
        keys.iter().map(add).join(", ")
    );
    db.execute("SET SESSION foreign_key_checks = 0").await?;
    dialect.without_waiting(db, &under_mode(ANY_VALUE, &alter)).await
}

/// Under the lock of both tables, which it ends.
pub(super) async fn swap_names(db: &mut Db, aside: &Aside) -> Result<()> {
    let (dialect, table) = (db.dialect, aside.origin());
    check_twin(db, aside).await?;
    let [name, twin, old] = [&table, &aside.twin_table(), &aside.table()].map(|name| dialect.qualified(name));
    let counter = db.auto_increment(&table).await?;
    db.raise_auto_increment(&aside.twin_table(), counter).await?;
    failpoint::hit("aside.uncommitted").await?;
    dialect
        .without_waiting(db, &format!("RENAME TABLE {name} TO {old}, {twin} TO {name}; UNLOCK TABLES"))
        .await
}

/// Cuts the tables that are to be dropped loose from the application's, whether or not the names were swapped.
pub async fn unhook(db: &mut Db, aside: &Aside) -> Result<()> {
    let dialect = db.dialect;
    db.begin(Transaction::Snapshot).await?;
    let triggers = EVENTS.map(|event| aside.named(&format!("_{event}")));
    let hooked = format!(
        "SELECT event_object_table FROM information_schema.triggers
         WHERE trigger_schema = {} AND trigger_name IN ({}) AND event_object_table <> {} LIMIT 1",
        dialect.text(&aside.schema),
        triggers.iter().map(|trigger| dialect.text(&trigger.name)).join(", "),
        dialect.text(&aside.table().name)
    );
    let mut statements = Vec::new();
    if let Some([table]) = db.list(&hooked).await?.pop() {
        // All at once, since a twin that misses some writes could refuse others.
        let drops = triggers
            .iter()
            .map(|trigger| format!("DROP TRIGGER IF EXISTS {}", dialect.qualified(trigger)))
            .join("; ");
        let table = dialect.qualified(&TableName::new(&aside.schema, table));
        statements.push(format!("LOCK TABLES {table} WRITE; {drops}; UNLOCK TABLES"));
    }
    for table in [aside.table(), aside.twin_table()] {
        let keys = foreign_keys(db, &table).await?;
        let drops =
            keys.iter().map(|key| format!("DROP FOREIGN KEY {}", dialect.quote(&key.name))).join(", ");
        let alter = under_mode(ANY_VALUE, &format!("ALTER TABLE {} {drops}", dialect.qualified(&table)));
        statements.extend(keys.first().map(|_| alter));
    }
    db.commit().await?;
    for statement in statements {
        db.alter(&statement).await?;
    }
    Ok(())
}
