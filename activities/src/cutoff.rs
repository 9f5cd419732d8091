//! A job's condition as SQL, with its cutoff frozen.

use anyhow::Result;
use drumlin_proto::{Column, Encoding, Engine, FaultKind, Table};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::format::Month;
use crate::job::{Age, AgeUnit, Job};
use crate::rows::Row;
use crate::shelf::{is_archive_table, is_settled};
use crate::sql::{Dialect, is_integer};
use crate::tree::Names;
use crate::value::{Dynamic, MICROS_A_DAY, Typed, civil, float, to_typed};

#[derive(Clone)]
pub struct Selection {
    /// What the root table is called in statements, so that `where` can name it.
    pub alias: String,
    /// True of the roots that leave.
    pub matches: String,
    /// The part of that which is not the age.
    pub filter: Option<String>,
    pub age: Option<Cutoff>,
    /// Where rows without an age are filed.
    pub run_month: Month,
}

#[derive(Clone)]
pub struct Cutoff {
    pub column: Column,
    position: usize,
    pub unit: Option<AgeUnit>,
    /// What its conditions call the table.
    pub alias: String,
    /// The cutoff, as a literal.
    pub bound: String,
    /// True of rows that have an age, and are not old.
    pub young: String,
    /// True of rows older than the cutoff.
    pub old: String,
    /// True of rows that have no age, if there can be any.
    pub undated: Option<String>,
    /// The job's `where`.
    pub filter: String,
    /// The comparison, for people.
    pub description: String,
}

impl Selection {
    pub fn new(dialect: &'static dyn Dialect, job: &Job, root: &Table, as_of: Timestamp) -> Result<Self> {
        let own_name = &root.name().name;
        // A table that inherits goes by the name in the job.
        let alias = if job.table.ends_with(own_name) {
            own_name
        } else {
            job.table.rsplit('.').next().unwrap_or(own_name)
        };
        // The line break ends a trailing comment.
        let own = job.bound_filter(dialect, root)?.map(|filter| format!("({filter}\n)"));
        let settled = is_archive_table(root).then(|| is_settled(dialect, root, alias));
        let filters = own.into_iter().chain(settled).reduce(|own, settled| format!("({own} AND {settled})"));
        let filter = filters.clone().unwrap_or("1 = 1".to_owned());
        let age =
            job.age.as_ref().map(|age| Cutoff::new(dialect, age, root, alias, as_of, &filter)).transpose()?;
        let matches = match (&age, &filters) {
            (Some(age), Some(_)) => format!("{} AND {filter}", age.old),
            (Some(age), None) => age.old.clone(),
            (None, _) => filter,
        };
        Ok(Self {
            alias: alias.to_owned(),
            matches,
            filter: filters,
            age,
            run_month: as_of.to_zoned_datetime(TimeZone::UTC).date().into(),
        })
    }

    /// A root stays if any of these is true. Not for SQLite, whose ages can be of any type.
    pub fn reasons_to_stay(&self) -> Vec<String> {
        let by_age =
            self.age.iter().flat_map(|age| [age.young.clone()].into_iter().chain(age.undated.clone()));
        by_age.chain(self.filter.iter().map(|filter| format!("{filter} IS NOT TRUE"))).collect()
    }

    /// The folder that a root's family is filed in.
    pub fn month_of(&self, root: Row<'_>) -> Month {
        let dated = self.age.as_ref().and_then(|age| age.date_of(root.cell(age.position)?));
        dated.filter(|date| date.year() > 0).map_or(self.run_month, Month::from)
    }
}

impl Cutoff {
    fn new(
        dialect: &'static dyn Dialect,
        age: &Age,
        root: &Table,
        alias: &str,
        as_of: Timestamp,
        filter: &str,
    ) -> Result<Self> {
        let column = Names::column(root, &age.column)?;
        let wrong = |how: &str| {
            FaultKind::Usage
                .because(format!("age_column `{}` is of type {}{how}", column.name, column.sql_type))
        };
        let instant = age.cutoff(as_of)?;
        let local = instant.to_zoned_datetime(age.zone.clone()).datetime();
        let clock = |time: jiff::civil::DateTime| time.strftime("%Y-%m-%d %H:%M:%S%.f").to_string();
        let utc = clock(instant.to_zoned_datetime(TimeZone::UTC).datetime());
        let wall_clock = format!("the column has no time zone, and is taken to be in {}", age.zone_name());
        let number = |unit| match unit {
            AgeUnit::Seconds => {
                (instant.as_second().to_string(), format!("seconds since 1970, that is {instant}"))
            }
            AgeUnit::Milliseconds => {
                (instant.as_millisecond().to_string(), format!("milliseconds since 1970, that is {instant}"))
            }
        };
        let is_sqlite = dialect.engine() == Engine::Sqlite;
        let is_number = is_integer(column)
            || matches!(column.encoding(), Encoding::DecimalText | Encoding::Float64)
            || column.sql_type == "numeric";
        let (bound, meaning) = match (column.encoding(), age.unit) {
            (_, Some(unit)) if is_number || is_sqlite => number(unit),
            (_, None) if is_number => {
                return Err(wrong("; say what it counts: age_unit = \"seconds\" or \"milliseconds\"").into());
            }
            (encoding, None) if encoding.is_date() => {
                (format!("'{}'", local.date()), format!("the date in {}", age.zone_name()))
            }
            (Encoding::Micros | Encoding::DatetimeText, None) if column.zoned => {
                (format!("'{utc}'"), "UTC".to_owned())
            }
            (Encoding::Micros | Encoding::DatetimeText, None) => (format!("'{}'", clock(local)), wall_clock),
            _ if is_sqlite => (format!("'{}'", clock(local)), wall_clock),
            (encoding, Some(_)) if encoding.is_time() => {
                return Err(wrong(", which needs no age_unit; remove that").into());
            }
            _ => {
                return Err(
                    wrong(", which is neither a time nor a number; name another, or use `where`").into()
                );
            }
        };

        let value = dialect.reference(alias, &column.name);
        // Zero is how many schemas say "never", so it is no more a date than NULL is.
        let (old, undated) = if is_sqlite {
            let as_text =
                format!("CASE WHEN {value} GLOB '[0-9][0-9][0-9][0-9]-*' THEN julianday({value}) END");
            // SQLite turns a time that names its offset into UTC.
            let bound_as_text = match clock(local) {
                local if local == utc => format!("'{utc}'"),
                local => format!("CASE WHEN {value} GLOB '*:*[Zz+-]*' THEN '{utc}' ELSE '{local}' END"),
            };
            let text_is_old = format!("{as_text} < julianday({bound_as_text})");
            let number = format!("typeof({value}) IN ('integer', 'real') AND {value} <> 0");
            match age.unit {
                Some(_) => (
                    format!("({number} AND {value} < {bound} OR {text_is_old})"),
                    Some(format!("NOT ({number}) AND {as_text} IS NULL")),
                ),
                None => (text_is_old, Some(format!("{as_text} IS NULL"))),
            }
        } else if is_number {
            (format!("{value} < {bound} AND {value} <> 0"), Some(format!("({value} IS NULL OR {value} = 0)")))
        } else if dialect.engine() == Engine::Mysql {
            // The optimizer takes any TIMESTAMP, even zero, to be above a time that is out of its range.
            let earliest = if column.zoned { "'1970-01-01 00:00:01'" } else { "'0001-01-01'" };
            (
                format!("{value} < {bound} AND {value} >= {earliest}"),
                Some(format!("({value} IS NULL OR {value} < {earliest})")),
            )
        } else {
            (format!("{value} < {bound}"), column.nullable.then(|| format!("{value} IS NULL")))
        };
        Ok(Self {
            column: column.clone(),
            position: root.position(&column.name).unwrap_or_default(),
            unit: age.unit,
            alias: alias.to_owned(),
            young: format!("{value} >= {bound}"),
            old,
            undated,
            filter: filter.to_owned(),
            description: format!("{} < {bound} ({meaning})", column.name),
            bound,
        })
    }

    pub fn may_hold_numbers(&self) -> bool {
        !self.column.encoding().is_time()
    }

    /// The cell as a count of the job's unit, if it is a number.
    pub fn number_in(&self, cell: &[u8]) -> Option<f64> {
        use Encoding::*;
        match (self.column.encoding(), Dynamic::read(cell)) {
            (Int16 | Int32 | Int64, _) => Some(crate::value::integer(cell) as f64),
            (Float64, _) => Some(float(cell)),
            (IntegerText | DecimalText | Text, _) => str::from_utf8(cell).ok()?.parse().ok(),
            (encoding, _) if encoding.is_time() => None,
            (_, Dynamic::Integer(value)) => Some(value as f64),
            (_, Dynamic::Real(value)) => Some(value),
            _ => None,
        }
    }

    pub fn date_of(&self, cell: &[u8]) -> Option<jiff::civil::Date> {
        let micros = match (self.unit.zip(self.number_in(cell)), self.column.encoding()) {
            (Some((unit, number)), _) => unit.micros_in(number),
            (None, encoding) if encoding.is_time() => {
                let Ok(Typed::Integer(count)) = to_typed(&self.column, cell) else { return None };
                count.checked_mul(if encoding.is_date() { MICROS_A_DAY } else { 1 })?
            }
            (None, _) => {
                let Dynamic::Text(text) = Dynamic::read(cell) else { return None };
                return str::from_utf8(text.get(.."YYYY-MM-DD".len())?).ok()?.parse().ok();
            }
        };
        Some(civil(micros)?.date())
    }
}
