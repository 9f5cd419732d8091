//! Tries a job's conditions on its table, before anything goes by them.

use anyhow::{Context, Result};
use drumlin_proto::{Column, FaultKind, KeyRange, Table, Tree};

use crate::fault::{Setback, setback};
use crate::job::Job;
use crate::sql::{Budget, Db, names, reads_table};
use crate::tree::{Findings, Target};

/// Numbers that all lie before this year are more likely in another unit than that old.
const EARLIEST_LIKELY_YEAR: i16 = 1974;
const CLOCKS: [&str; 7] =
    ["now", "current_timestamp", "current_date", "curdate", "sysdate", "localtime", "localtimestamp"];
/// What these give changes as a table loses rows.
const MOVING: [&str; 7] = ["limit", "offset", "fetch", "min", "avg", "ntile", "percentile_cont"];

/// `where` must parse both bare and in brackets, or a stray bracket would cut it loose from the age and the key.
pub async fn check_filter(db: &mut Db, job: &Job, root: &Table, from: &str) -> Result<()> {
    let Some(filter) = job.bound_filter(db.dialect, root)? else { return Ok(()) };
    check_clock(db, job, root, &filter).await?;
    let tried = async {
        for condition in [format!("({filter}\n)"), format!("{filter}\n")] {
            db.records(&format!("SELECT 1 FROM {from} WHERE 1 = 0 AND {condition} LIMIT 0")).await?;
        }
        anyhow::Ok(())
    };
    match tried.await {
        Err(error) if !job.params.is_empty() && matches!(setback(&error), Some(Setback::Conflict(_))) => {
            Err(FaultKind::Input
                .because(format!("a parameter does not fit the job's `where`: {error:#}"))
                .into())
        }
        tried => tried.context("the job's `where` is wrong"),
    }
}

/// The job's sessions are on UTC, where the application's are on the server's own time.
async fn check_clock(db: &mut Db, job: &Job, root: &Table, filter: &str) -> Result<()> {
    let has = |words: &[&str]| words.iter().any(|word| names(filter, word));
    let is_wall_clock = |column: &&Column| !column.zoned && column.encoding().is_time();
    let column = root.columns.iter().filter(is_wall_clock).find(|column| names(filter, &column.name));
    let Some(column) = column.filter(|_| has(&CLOCKS) && !has(&["convert_tz", "zone", "timezone"])) else {
        return Ok(());
    };
    let zones =
        [db.dialect.zone(db).await?, job.age.as_ref().map_or("UTC", |age| age.zone_name()).to_owned()];
    let Some(zone) = zones.iter().find(|zone| !["UTC", "Etc/UTC", "GMT", "+00:00"].contains(&zone.as_str()))
    else {
        return Ok(());
    };
    let cause = format!(
        "the job's `where` reads the clock, which for Drumlin is on UTC, but `{}` has no time zone and may be in {zone}; \
         make it the `age_column`, with `time_zone`, or name the zone with AT TIME ZONE, UTC_TIMESTAMP() or CONVERT_TZ",
        column.name
    );
    Err(FaultKind::Unsafe.because(cause).into())
}

/// `where` is evaluated anew for each chunk, so one that reads what the job deletes can move as it goes.
pub fn check_subqueries(job: &Job, tree: &Tree, findings: &mut Findings) {
    let filter = job.filter.as_deref().unwrap_or_default();
    let Some(read) = tree.tables.iter().find(|table| reads_table(filter, &table.name().name)) else { return };
    let cause = format!(
        "the job's `where` reads {}, and sees it anew for each chunk, without the rows that have gone",
        read.label
    );
    match MOVING.iter().find(|word| names(filter, word)).filter(|_| job.policy.max_rows.is_none()) {
        Some(word) => findings.refusals.push(format!(
            "{cause}, so its `{word}` could take ever more rows; use a fixed value, or give the job `max_rows`"
        )),
        None => findings.warnings.push(cause),
    }
}

/// A wrong unit would make every row look old, so the newest rows must not all seem to date from 1970.
pub async fn check_age_unit(db: &mut Db, target: &Target) -> Result<()> {
    let Some(age) = target.selection.age.as_ref().filter(|age| age.may_hold_numbers()) else { return Ok(()) };
    let (column, alias) = (std::slice::from_ref(&age.column), &target.selection.alias);
    let (value, rows) =
        (db.dialect.reference(alias, &age.column.name), target.rows_in(&KeyRange::default())?);
    let (mut numbers, cell) = (Vec::new(), db.dialect.select_list(alias, column));
    // The newest rows may have no age yet, as with `deleted_at`; then the oldest must do.
    for direction in [" DESC", ""] {
        let order =
            if target.tree.root().key.is_empty() { String::new() } else { target.order_by(direction) };
        let end = format!("(SELECT {value} {rows} {order} LIMIT 100000) AS {}", db.dialect.quote(alias));
        let sql = format!("SELECT {cell} FROM {end} WHERE {value} <> 0 LIMIT 1000");
        let dated = db.read(&sql, column, &mut { Budget::UNLIMITED }).await?;
        let cells = dated.iter().filter_map(|row| row.cell(0));
        numbers.extend(cells.filter(|cell| age.number_in(cell).is_some()).map(<[u8]>::to_vec));
        if !numbers.is_empty() {
            break;
        }
    }
    let is_too_early =
        |cell: &Vec<u8>| age.date_of(cell).is_some_and(|date| date.year() < EARLIEST_LIKELY_YEAR);
    let how = match age.unit {
        _ if numbers.is_empty() => return Ok(()),
        None => "holds numbers; say what they count: age_unit = \"seconds\" or \"milliseconds\"".to_owned(),
        Some(_) if numbers.iter().all(is_too_early) => {
            format!(
                "would date even the newest rows before {EARLIEST_LIKELY_YEAR}; correct age_unit, or select the rows with `where`"
            )
        }
        Some(_) => return Ok(()),
    };
    Err(FaultKind::Usage.because(format!("age_column `{}` {how}", age.column.name)).into())
}
