//! Which archived families a restore takes: those with a root that is in its scope.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use drumlin_proto::{FaultKind, Scope};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::format::{Archive, ManifestName, Month, Root, Stored, sequence_of};
use crate::index::Index;
use crate::job::{Age, Job};
use crate::lookup::Wanted;
use crate::tree::Names;
use crate::value::plain;

/// More than any zone is from UTC.
const SLACK: SignedDuration = SignedDuration::from_hours(48);

pub enum Choice<'a> {
    All,
    Key(Wanted),
    Ages(&'a Age, Range<Timestamp>),
}

impl<'a> Choice<'a> {
    pub fn new(job: &'a Job, scope: &Scope) -> Result<Self> {
        if !scope.key.is_empty() {
            return Ok(Self::Key(Wanted { index: Index::Key, values: scope.key.clone() }));
        }
        if scope.from.is_empty() && scope.until.is_empty() {
            return Ok(Self::All);
        }
        let ageless = format!("job `{}` has no `age_column` that --from and --until could go by", job.name);
        let bound = |text: &str, open| {
            if text.is_empty() { Ok(open) } else { text.parse().context("a restore's times are in RFC 3339") }
        };
        let ages = bound(&scope.from, Timestamp::MIN)?..bound(&scope.until, Timestamp::MAX)?;
        Ok(Self::Ages(job.age.as_ref().ok_or(FaultKind::Usage.because(ageless))?, ages))
    }

    /// The live manifests that may have any, oldest first.
    pub async fn segments(&self, archive: &Archive) -> Result<Vec<ManifestName>> {
        let mut names = archive.live_manifests().await?;
        if let Self::Key(wanted) = self {
            let (candidates, reach) = wanted.index.search(archive, &wanted.values).await?;
            // The newest is always looked at, so that a key of the wrong shape is an error and not a miss.
            let newest = names.pop();
            names.retain(|name| {
                candidates.contains_key(&name.segment) || sequence_of(&name.segment) > Some(reach)
            });
            names.extend(newest);
        }
        Ok(names)
    }

    /// For each family of the segment, whether it is taken.
    pub async fn families(&self, stored: &Stored<'_>) -> Result<Vec<bool>> {
        let (tree, is_all) = (stored.tree(), matches!(self, Self::All));
        let mut chosen = vec![is_all && !stored.manifest.files.is_empty(); stored.manifest.families as usize];
        match self {
            Self::All => {}
            Self::Key(wanted) => {
                wanted.positions(tree.root())?;
                wanted
                    .roots_in(stored)
                    .await?
                    .iter()
                    .for_each(|(_, (_, family))| chosen[*family as usize] = true);
            }
            Self::Ages(age, ages) => {
                let column = Names::column(tree.root(), &age.column)?;
                let month = |time: Option<Timestamp>| {
                    time.map(|time| Month::from(TimeZone::UTC.to_datetime(time).date()))
                };
                let (first, last) =
                    (month(ages.start.checked_sub(SLACK).ok()), month(ages.end.checked_add(SLACK).ok()));
                // A family with several roots is filed by only one of them.
                let is_filed_by_age =
                    stored.manifest.filed_by == age.column && tree.is_plain() && !stored.is_shelved();
                let may_have =
                    |month| !is_filed_by_age || first <= Some(month) && last.is_none_or(|last| month <= last);
                let choose = |Root { cells, family, .. }: Root<'_>| {
                    let time = cells.cell(0).and_then(|cell| age.time_in(&plain(column, cell)));
                    chosen[family as usize] |= time.is_some_and(|time| ages.contains(&time));
                };
                stored
                    .scan_roots(&Vec::from_iter(tree.root().position(&age.column)), may_have, choose)
                    .await?;
            }
        }
        Ok(chosen)
    }

    /// For each table, about how many rows and bytes are taken.
    pub async fn estimate(&self, archive: &Archive) -> Result<BTreeMap<String, (u64, u64)>> {
        let mut sizes = BTreeMap::<String, (u64, u64)>::new();
        for name in self.segments(archive).await? {
            let stored = Stored::open(archive, &name).await?;
            let files = &stored.manifest.files;
            let roots: u64 = files.iter().filter(|file| file.table == 0).map(|file| file.rows).sum();
            let chosen = self.families(&stored).await?.iter().filter(|chosen| **chosen).count();
            let share = if matches!(self, Self::All) { 1.0 } else { chosen as f64 / roots as f64 };
            let mut whole = BTreeMap::<_, (u64, u64)>::new();
            for file in files.iter().filter(|_| chosen > 0) {
                let (rows, bytes) =
                    whole.entry(&stored.tree().tables[file.table as usize].label).or_default();
                (*rows, *bytes) = (*rows + file.rows, *bytes + file.row_bytes);
            }
            let part = |whole: u64| (whole as f64 * share).round() as u64;
            for (label, (rows, bytes)) in whole {
                let total = sizes.entry(label.clone()).or_default();
                *total = (total.0 + part(rows), total.1 + part(bytes));
            }
        }
        Ok(sizes)
    }
}
