//! One segment's rows, read where they are now.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use anyhow::{Context, Result};
use drumlin_proto::{Bundle, DataFile, FaultKind, Manifest, Member, Table, Tree};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::sync::OnceCell;

use super::archive::staged_key;
use super::packing::{Members, SharedPacking, batch_of, loose_key, places_of};
use super::{
    Archive, FILES_AT_ONCE, FamilyRows, FileSet, ManifestName, Month, Part, Place, RemoteFile, Written, batch,
};
use crate::fault::is_damage;
use crate::pacer::weight;
use crate::rows::Row;
use crate::shelf::{LOT_WEIGHT, Lot, Shelf};

pub struct Stored<'a> {
    pub archive: &'a Archive,
    pub segment: String,
    pub manifest: Manifest,
    /// Its files, written again from the shelf.
    rebuilt: OnceCell<Vec<Written>>,
    packing: SharedPacking,
}

/// Some cells of a root row, and where it is.
pub struct Root<'a> {
    pub cells: Row<'a>,
    pub family: i64,
    pub month: Month,
    /// Its file's number, and its own in that file.
    pub place: (u32, u64),
}

impl<'a> Stored<'a> {
    pub fn new(archive: &'a Archive, segment: &str, manifest: Manifest) -> Result<Self> {
        let tables = manifest.tree.as_ref().map_or(0, |tree| tree.tables.len());
        let is_whole = tables > 0 && manifest.files.iter().all(|file| (file.table as usize) < tables);
        anyhow::ensure!(is_whole, "the manifest of segment {segment} does not describe its tables");
        Ok(Self {
            archive,
            segment: segment.to_owned(),
            manifest,
            rebuilt: OnceCell::new(),
            packing: archive.last_packing.of(batch_of(segment)),
        })
    }

    pub async fn open(archive: &'a Archive, name: &ManifestName) -> Result<Self> {
        Self::new(archive, &name.segment, archive.existing_manifest(name).await?)
    }

    pub fn is_shelved(&self) -> bool {
        self.shelf().is_some()
    }

    /// Until a segment is sealed, its rows are in staged files.
    fn shelf(&self) -> Option<&'a dyn Shelf> {
        self.archive.shelf.as_deref().filter(|_| !self.manifest.sealed_by.is_empty())
    }

    /// How many families make a short transaction, on average.
    pub fn families_a_lot(&self) -> usize {
        let Manifest { files, families, .. } = &self.manifest;
        let whole: u64 = files.iter().map(|file| weight(file.rows as usize, file.row_bytes as usize)).sum();
        let roots = files.iter().find(|file| file.table == 0).map_or(*families, |file| file.rows);
        (LOT_WEIGHT * roots / whole.max(1)).clamp(1, LOT_WEIGHT) as usize
    }

    /// Hands every family on the shelf to `visit`, a lot at a time.
    async fn scan_shelf(&self, shelf: &dyn Shelf, mut visit: impl FnMut(Lot) -> Result<()>) -> Result<()> {
        let families = if self.manifest.files.is_empty() { 0 } else { self.manifest.families as i64 };
        for families in Vec::from_iter(0..families).chunks(self.families_a_lot()) {
            visit(shelf.read(self, families).await?)?;
        }
        Ok(())
    }

    /// A file that is as the manifest describes it.
    pub async fn fetch(&self, file: &DataFile) -> Result<File> {
        if let Some(shelf) = self.shelf() {
            return self.rebuild(shelf, file).await;
        }
        self.at_places(file, |places| async move { self.archive.fetch(&places, file).await }).await
    }

    async fn at_places<T, F: Future<Output = Result<T>>>(
        &self,
        file: &DataFile,
        read: impl Fn(Vec<Place>) -> F,
    ) -> Result<T> {
        match read(self.places(file).await?).await {
            // It may have gone into a bundle since the packing was read.
            Err(error) if self.manifest.is_bundled && is_damage(&error) => {
                self.archive.last_packing.forget();
                let anew = Self::new(self.archive, &self.segment, self.manifest.clone())?;
                read(anew.places(file).await?).await
            }
            contents => contents,
        }
    }

    async fn rebuild(&self, shelf: &dyn Shelf, file: &DataFile) -> Result<File> {
        let rebuild = || async {
            let mut files = FileSet::new(self.tree().tables.clone());
            let numbers =
                (0..self.tree().tables.len()).map(|table| files.add_file(table, String::new())).collect_vec();
            let append = |lot: Lot| {
                let mut rows =
                    lot.iter().enumerate().flat_map(|(table, rows)| rows.iter().map(move |row| (table, row)));
                rows.try_for_each(|(table, (row, family))| {
                    files.append(numbers[table], row, row.hash(table), family).map(drop)
                })
            };
            self.scan_shelf(shelf, append).await?;
            files.finish()
        };
        let Written { file: found, contents } =
            &self.rebuilt.get_or_try_init(rebuild).await?[file.table as usize];
        let how = match () {
            () if found.rows < file.rows => format!(
                "has {} rows of segment {}, and not {}; if a second job has taken them, restore that job first",
                found.rows, self.segment, file.rows
            ),

            () if found.digest != file.digest => format!("has changed rows in segment {}", self.segment),
            () => return Ok(contents.try_clone()?),
        };
        let (address, place) =
            (&self.archive.store.address, &shelf.places(&self.manifest)[file.table as usize]);
        Err(FaultKind::Damaged.because(format!("{address}: {place} {how}")).into())
    }

    pub fn tree(&self) -> &Tree {
        self.manifest.tree.as_ref().expect("checked when it was made")
    }

    /// Where settling puts a file.
    pub fn settled_key(&self, file: &DataFile) -> String {
        if self.manifest.is_bundled { loose_key(&self.segment, &file.path) } else { file.path.clone() }
    }

    pub async fn bundle_of(&self, file: &DataFile) -> Result<Option<(&Bundle, &Member)>> {
        if !self.manifest.is_bundled {
            return Ok(None);
        }
        let read = || async { self.archive.packing(batch_of(&self.segment)).await.map(Members::new) };
        Ok(self.packing.get_or_try_init(read).await?.find(file))
    }

    /// A file is staged, then in both places, and then only settled, until a bundle takes it.
    async fn places(&self, file: &DataFile) -> Result<Vec<Place>> {
        let sealed_by = &self.manifest.sealed_by;
        if sealed_by.is_empty() {
            return Ok(vec![staged_key(&self.segment, file).into()]);
        }
        if let Some((bundle, member)) = self.bundle_of(file).await? {
            return Ok(places_of(batch_of(&self.segment), bundle, Some(member.offset)));
        }
        Ok([self.settled_key(file), staged_key(sealed_by, file), self.settled_key(file)]
            .map(Place::from)
            .into())
    }

    async fn remote<'f>(&self, file: &'f DataFile) -> Result<RemoteFile<'f>>
    where
        'a: 'f,
    {
        let store = &self.archive.store;
        self.at_places(file, |places| RemoteFile::open(store, places, file)).await
    }

    fn files(&self) -> impl Iterator<Item = (u32, &DataFile, Month)> {
        (0..)
            .zip(&self.manifest.files)
            .filter_map(|(number, file)| Some((number, file, Month::of(&file.path)?)))
    }

    /// Visits the roots of some months, with their cells at `positions`.
    pub async fn scan_roots(
        &self,
        positions: &[usize],
        months: impl Fn(Month) -> bool,
        mut visit: impl FnMut(Root<'_>),
    ) -> Result<()> {
        let root = self.tree().root();
        if let Some(shelf) = self.shelf() {
            let Some((number, _, month)) = self.files().find(|(_, file, _)| file.table == 0) else {
                return Ok(());
            };
            let mut places = 0..;
            let visit_all = |lot: Lot| {
                for ((cells, &family), row) in
                    lot[0].rows.picked(positions).iter().zip(&lot[0].families).zip(&mut places)
                {
                    visit(Root { cells, family, month, place: (number, row) });
                }
                Ok(())
            };
            return self.scan_shelf(shelf, visit_all).await;
        }
        // A file gives its columns in its own order.
        let read = positions.iter().copied().sorted().dedup().collect_vec();
        let order = positions.iter().filter_map(|position| read.binary_search(position).ok()).collect_vec();
        let table = Table { columns: root.columns_at(&read), ..root.clone() };
        let columns = [&read[..], &[root.columns.len(), root.columns.len() + 1]].concat();
        let files = self.files().filter(|(_, file, month)| file.table == 0 && months(*month)).collect_vec();
        let opening = files.iter().map(|(_, file, _)| self.remote(file)).collect_vec();
        let mut remotes = stream::iter(opening).buffered(FILES_AT_ONCE).zip(stream::iter(files));
        while let Some((remote, (number, _, month))) = remotes.next().await {
            let mut places = 0..;
            let visit_all = |batch| {
                let FamilyRows { rows, families } = batch::decode(&table, &batch)?;
                let rows = if read == positions { rows } else { rows.picked(&order) };
                for ((cells, family), row) in rows.iter().zip(families).zip(&mut places) {
                    visit(Root { cells, family, month, place: (number, row) });
                }
                Ok(())
            };
            remote?.read(Part::Columns(columns.clone()), visit_all).await?;
        }
        Ok(())
    }

    /// For each table, its rows in the families, which are given with their months.
    pub async fn read_families(&self, families: &BTreeSet<(Month, i64)>) -> Result<Vec<FamilyRows>> {
        if let Some(shelf) = self.shelf().filter(|_| !families.is_empty()) {
            return shelf.read(self, &families.iter().map(|(_, family)| *family).collect_vec()).await;
        }
        let tables = &self.tree().tables;
        let mut by_month = BTreeMap::<_, Vec<_>>::new();
        families.iter().for_each(|&(month, family)| by_month.entry(month).or_default().push(family..=family));
        let files =
            self.files().filter_map(|(_, file, month)| Some((file.clone(), by_month.get(&month)?.clone())));
        let read = |(file, ranges): (DataFile, _)| async move {
            let table = tables.get(file.table as usize).context("a known table")?;
            let mut batches = Vec::new();
            let remote = self.remote(&file).await?;
            let keep = |batch| batch::decode(table, &batch).map(|rows| batches.push(rows));
            remote.read(Part::Rows(table.columns.len(), ranges), keep).await?;
            anyhow::Ok((file.table as usize, batches))
        };
        let read: Vec<_> =
            stream::iter(files.collect_vec()).map(read).buffered(FILES_AT_ONCE).try_collect().await?;
        let mut found = tables.iter().map(|_| FamilyRows::default()).collect_vec();
        for (table, batches) in read {
            batches
                .iter()
                .flat_map(FamilyRows::iter)
                .for_each(|(row, family)| found[table].push(row, family));
        }
        Ok(found)
    }
}
