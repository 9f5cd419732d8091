//! Tries a job's conditions on its table, before anything goes by them.

use anyhow::{Context, Result};
use drumlin_proto::{FaultKind, KeyRange};

use crate::fault::{Setback, setback};
use crate::job::Job;
use crate::sql::{Budget, Db};
use crate::tree::Target;

/// Numbers that all lie before this year are more likely in another unit than that old.
const EARLIEST_LIKELY_YEAR: i16 = 1974;

/// `where` must parse both bare and in brackets, or a stray bracket would cut it loose from the age and the key.
pub async fn check_filter(db: &mut Db, job: &Job, from: &str) -> Result<()> {
    let Some(filter) = job.bound_filter(db.dialect)? else { return Ok(()) };
    let tried = async {
        for condition in [format!("({filter}\n)"), format!("{filter}\n")] {
            db.records(&format!("SELECT 1 FROM {from} WHERE 1 = 0 AND {condition} LIMIT 0")).await?;
        }
        if !job.params.is_empty() {
            db.records(&format!("SELECT ({filter}\n) FROM {from} LIMIT 1")).await?;
            db.dialect.check_conversions(db).await?;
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
