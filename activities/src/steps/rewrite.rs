//! Writes a file again with only some of its rows.

use std::fs::File;

use anyhow::{Context, Result};
use drumlin_proto::{DataFile, FamilyRange, Table};

use crate::format::{Archive, FileReader, FileSet, check_rows, staged_key};

/// Stages the rows marked in `kept` as a new file, and verifies it as the first was.
pub(super) async fn rewrite(
    archive: &Archive,
    segment: &str,
    contents: File,
    file: &DataFile,
    tables: &[Table],
    kept: Vec<bool>,
) -> Result<DataFile> {
    let mut reader = FileReader::open(contents, file, tables)?;
    let (mut files, table) = (FileSet::new(tables.to_vec()), file.table as usize);
    let new =
        files.add_file(table, file.path.rsplit_once('/').context("a file is in a folder")?.0.to_owned());
    let filter = move || {
        let mut kept = kept.into_iter();
        while let Some(read) = reader.next_rows()? {
            for (row, family) in read.rows.iter().zip(read.families).filter(|_| kept.next() == Some(true)) {
                files.append(new, row, row.hash(table), family)?;
            }
        }
        files.finish()
    };
    let written = tokio::task::spawn_blocking(filter).await??;
    let new = archive.stage(segment, written).await?.pop().context("one file was written")?;
    check_rows(archive.read_back(&staged_key(segment, &new), &new).await?, &new, tables).await?;
    Ok(new)
}

/// The families of the rows marked in `marked`.
pub(super) fn families_at(
    contents: File,
    file: &DataFile,
    tables: &[Table],
    marked: &[bool],
) -> Result<Vec<FamilyRange>> {
    let (mut reader, mut marked) = (FileReader::open(contents, file, tables)?, marked.iter());
    let mut ranges = Vec::<FamilyRange>::new();
    while let Some(read) = reader.next_rows()? {
        for family in
            read.families.iter().filter(|_| marked.next() == Some(&true)).map(|family| *family as u64)
        {
            match ranges.last_mut() {
                Some(last) if family <= last.end => last.end = family + 1,
                _ => ranges.push(FamilyRange { first: family, end: family + 1 }),
            }
        }
    }
    Ok(ranges)
}
