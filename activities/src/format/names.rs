//! The names of things in an archive.

use std::fmt;

use drumlin_proto::Table;
use percent_encoding::percent_decode_str;

/// What the folders of a table are called, and so the columns that query engines make of them.
pub const YEAR: &str = "drumlin_year";
pub const MONTH: &str = "drumlin_month";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Month {
    pub year: i16,
    pub month: i8,
}

impl From<jiff::civil::Date> for Month {
    fn from(date: jiff::civil::Date) -> Self {
        Self { year: date.year(), month: date.month() }
    }
}

impl Month {
    /// The month that a data file is filed in.
    pub fn of(path: &str) -> Option<Self> {
        let mut folders = path.rsplit('/').skip(1).map(|folder| Some(folder.split_once('=')?.1));
        Some(Self { month: folders.next()??.parse().ok()?, year: folders.next()??.parse().ok()? })
    }

    pub(super) fn folder(self, table: &Table) -> String {
        format!("{}/{YEAR}={:04}/{MONTH}={:02}", table_folder(table), self.year, self.month)
    }
}

/// One path element that cannot climb, hide from Athena or pass for `_drumlin`.
fn escape(name: &str, signs: &str) -> String {
    let kept = |at: usize, letter: char| letter.is_alphanumeric() || (at > 0 && signs.contains(letter));
    let escaped = |letter: char| letter.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect();
    name.char_indices()
        .map(|(at, letter)| if kept(at, letter) { letter.into() } else { escaped(letter) })
        .collect::<Vec<String>>()
        .concat()
}

/// A shard's name, as keys have it.
pub fn escaped(shard: &str) -> String {
    escape(shard, "_-.")
}

pub fn unescaped(shard: &str) -> String {
    percent_decode_str(shard).decode_utf8_lossy().into_owned()
}

/// The shard that a data file is from, escaped. Empty outside a fleet.
pub fn shard_of(path: &str) -> &str {
    file_name(path).split_once('@').unwrap_or_default().0
}

pub fn table_folder(table: &Table) -> String {
    let escape = |name: &str| escape(name, "_-");
    let name = table.name();
    if table.label == name.name {
        escape(&name.name)
    } else {
        format!("{}.{}", escape(&name.schema), escape(&name.name))
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Sorts by age. The random part keeps ids apart if a restored backup hands out a number twice.
pub fn segment_id(sequence: u64) -> String {
    format!("{sequence:010}-{:08x}", fastrand::u32(..))
}

pub fn sequence_of(segment: &str) -> Option<u64> {
    let (sequence, random) = segment.split_once('-')?;
    sequence.parse().ok().filter(|_| random.chars().all(|digit| digit.is_ascii_hexdigit()))
}

/// A segment's manifest. Each restore of some of its rows seals the next generation.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct ManifestName {
    pub segment: String,
    pub generation: u32,
}

impl ManifestName {
    pub fn parse(name: &str) -> Option<Self> {
        let (segment, generation) = name.strip_suffix(".json")?.split_once('.')?;
        sequence_of(segment)?;
        Some(Self { segment: segment.to_owned(), generation: generation.parse().ok()? })
    }

    /// The manifest that a segment seals, given the one that it restores, if any.
    pub fn sealed_by(segment: &str, restores: &str) -> Self {
        Self::parse(restores)
            .map_or(Self { segment: segment.to_owned(), generation: 0 }, |restored| restored.next())
    }

    pub fn next(&self) -> Self {
        Self { segment: self.segment.clone(), generation: self.generation + 1 }
    }
}

impl fmt::Display for ManifestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.json", self.segment, self.generation)
    }
}

#[cfg(test)]
mod tests {
    use drumlin_proto::TableName;

    use super::*;

    #[test]
    fn a_table_name_stays_in_its_folder() {
        for (name, folder) in [("../x", "%2E%2E%2Fx"), ("_drumlin", "%5Fdrumlin"), ("a b_名", "a%20b_名")] {
            let table =
                Table { name: Some(TableName::new("public", name)), label: name.into(), ..Table::default() };
            assert_eq!(table_folder(&table), folder);
        }
    }
}
