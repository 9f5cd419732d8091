//! The keys that say which rows of which tables a job is for.

use std::fmt;

use drumlin_activities::{Age, AgeLimit, AgeUnit, ExistingRows, Part};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use toml::Spanned;

use super::{Mistake, times};

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    pub table: String,
    pub age_column: Option<Spanned<String>>,
    pub older_than: Option<Spanned<toml::Value>>,
    pub before: Option<Spanned<toml::Value>>,
    pub age_unit: Option<Spanned<AgeUnit>>,
    pub add_age_column: Option<Spanned<ExistingRows>>,
    #[serde(rename = "where")]
    pub filter: Option<Spanned<String>>,
    #[serde(default)]
    pub all_rows: bool,
}

/// An entry of `tables`: a name, or a table of what differs from the job.
pub(super) struct Listed(Selection);

impl<'de> Deserialize<'de> for Listed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameOrTable;
        impl<'de> Visitor<'de> for NameOrTable {
            type Value = Selection;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table's name, or { table = …, age_column = … }")
            }

            fn visit_str<E: Error>(self, table: &str) -> Result<Selection, E> {
                Ok(Selection { table: table.to_owned(), ..Selection::default() })
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Selection, M::Error> {
                Selection::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(NameOrTable).map(Self)
    }
}

impl Listed {
    /// An entry can only narrow the job's `where`, and keeps the job's age unless it says `all_rows`.
    pub fn within(&self, job: &Selection) -> Selection {
        let own = self.0.clone();
        if own.all_rows {
            return Selection { filter: own.filter.or(job.filter.clone()), ..own };
        }
        let has_limit = own.older_than.is_some() || own.before.is_some();
        let filter = match (own.filter, &job.filter) {
            (Some(own), Some(all)) => {
                let both = format!("({}\n) AND ({}\n)", plain_sql(all.get_ref()), plain_sql(own.get_ref()));
                Some(Spanned::new(own.span(), both))
            }
            (own, all) => own.or(all.clone()),
        };
        Selection {
            age_unit: own.age_unit.or(job.age_unit.clone().filter(|_| own.age_column.is_none())),
            add_age_column: own
                .add_age_column
                .or(job.add_age_column.clone().filter(|_| own.age_column.is_none())),
            age_column: own.age_column.or(job.age_column.clone()),
            older_than: own.older_than.or(job.older_than.clone().filter(|_| !has_limit)),
            before: own.before.or(job.before.clone().filter(|_| !has_limit)),
            filter,
            all_rows: job.all_rows,
            table: own.table,
        }
    }
}

impl Selection {
    /// `name` is what a mistake is told of, and where it points if no key is at fault.
    pub fn to_part(
        &self,
        name: &Spanned<String>,
        zone: &TimeZone,
        needs_condition: bool,
    ) -> Result<Part, Mistake> {
        let age = self.age(zone)?;
        let filter = self.filter.as_ref().map(|filter| match plain_sql(filter.get_ref()).as_str() {
            "" => Err(Mistake::at(filter, "`where` is empty; remove it, or give a condition")),
            condition => Ok(condition.to_owned()),
        });
        let mistake = match (age.is_some() || filter.is_some(), self.all_rows) {
            (false, false) if needs_condition => {
                "has no condition; give `age_column` with `older_than` or `before`, or `where`; or say `all_rows = true`"
            }
            (true, true) => "has both a condition and `all_rows`; keep one",
            (_, all_rows) => {
                return Ok(Part {
                    table: self.table.trim().to_owned(),
                    age,
                    filter: filter.transpose()?,
                    all_rows,
                });
            }
        };
        Err(Mistake::at(name, format!("{name} {mistake}")))
    }

    fn age(&self, zone: &TimeZone) -> Result<Option<Age>, Mistake> {
        let Some(column) = &self.age_column else {
            let limit = self.older_than.as_ref().or(self.before.as_ref()).map(Spanned::span);
            let needless = limit
                .or(self.age_unit.as_ref().map(Spanned::span))
                .or(self.add_age_column.as_ref().map(Spanned::span));
            return needless.map_or(Ok(None), |place| {
                Err(Mistake { place, message: "this needs an `age_column`".into() })
            });
        };
        let limit = match (&self.older_than, &self.before) {
            (Some(span), None) => AgeLimit::OlderThan(
                times::span(&times::text(span.get_ref())).map_err(|message| Mistake::at(span, message))?,
            ),
            (None, Some(time)) => AgeLimit::Before(
                times::instant(time.get_ref(), zone).map_err(|message| Mistake::at(time, message))?,
            ),
            _ => return Err(Mistake::at(column, "`age_column` needs either `older_than` or `before`")),
        };
        if let (Some(add), Some(_)) = (&self.add_age_column, &self.age_unit) {
            return Err(Mistake::at(add, "the column that is added holds times, and takes no `age_unit`"));
        }
        Ok(Some(Age {
            column: column.get_ref().trim().to_owned(),
            limit,
            unit: self.age_unit.as_ref().map(|unit| *unit.get_ref()),
            zone: zone.clone(),
            add: self.add_age_column.as_ref().map(|add| *add.get_ref()),
        }))
    }
}

pub(super) fn plain_sql(written: &str) -> String {
    written.trim().trim_end_matches(';').trim_end().replace("\r\n", "\n")
}
