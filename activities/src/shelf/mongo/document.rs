//! Families as documents, and back.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::{Context, Result};
use drumlin_proto::{Table, Tree};
use itertools::Itertools;
use mongodb::bson::{Bson, Document, doc};

use super::value::{from_bson, to_bson, whole};
use crate::family::{Kin, child_tables, field_of};
use crate::format::{EXACT_COLUMN, Stored};
use crate::rows::Row;
use crate::shelf::{JOB, Lot, RECORD, SEGMENT, empty_lot};
use crate::value::{in_hex, spell, unspell};

/// The server's limit is 16 MB. Rows that would take a document past this begin documents of their own.
const MOST_DOCUMENT_BYTES: usize = 15 << 20;
/// A larger row stays in the source: spelled in hex, it would not fit even alone.
pub const MOST_ROW_BYTES: usize = 7 << 20;
/// What a row takes in its parent's array, besides itself.
const ELEMENT_BYTES: usize = 16;

/// The table of a document's top row, and the number of rows in it.
const TABLE: &str = "drumlin_table";
pub(super) const ROWS: &str = "drumlin_rows";

/// Escapes what DocumentDB allows in no name, and a name that is ours.
pub(super) fn field_name(name: &str) -> Cow<'_, str> {
    let name = match name.contains(['%', '.']) {
        true => Cow::from(name.replace('%', "%25").replace('.', "%2E")),
        false => Cow::from(name),
    };
    match name.starts_with('$') || name.starts_with("drumlin_") || name == "_id" {
        true => format!("%{:02X}{}", name.as_bytes()[0], &name[1..]).into(),
        false => name,
    }
}

fn list_name(tree: &Tree, parent: usize, child: usize) -> String {
    field_name(&field_of(&tree.tables[parent], &tree.tables[child])).into_owned()
}

fn row_document(tree: &Tree, number: usize, row: Row<'_>) -> Document {
    let (mut document, mut exact) = (Document::new(), Document::new());
    for (column, cell) in tree.tables[number].columns.iter().zip(row.cells()) {
        let (name, value) = (field_name(&column.name), cell.map_or(Bson::Null, |cell| to_bson(column, cell)));
        if let Some(cell) = cell.filter(|cell| from_bson(column, &value).as_deref() != Some(cell)) {
            let spelled = Some(spell(column, cell)).filter(|text| !text.contains('\0'));
            exact.insert(&*name, spelled.unwrap_or_else(|| in_hex(cell)));
        }
        document.insert(name, value);
    }
    document.extend((!exact.is_empty()).then(|| (EXACT_COLUMN.to_owned(), exact.into())));
    let lists = child_tables(tree, number).filter(|child| *child != 0);
    document.extend(lists.map(|child| (list_name(tree, number, child), Bson::Array(Vec::new()))));
    document
}

/// A row with what has been nested in it so far.
struct Piece {
    document: Document,
    table: usize,
    bytes: usize,
    rows: i32,
}

/// One for each root, and more for a family that is too large. The same families always give the same documents.
pub(super) fn documents(job: &str, stored: &Stored<'_>, lot: &Lot) -> Result<Vec<Document>> {
    let (tree, segment, mut documents) = (stored.tree(), &stored.segment, Vec::new());
    for (family, members) in crate::family::by_family(lot) {
        let kin = Kin::new(tree, members);
        let (mut seen, mut pieces) = (HashSet::from_iter(kin.roots()), Vec::new());
        for root in kin.roots() {
            seen.remove(&root);
            pieces.extend(nest(tree, &kin, root, &mut seen)?);
        }
        for (number, Piece { document, table, rows, .. }) in pieces.into_iter().enumerate() {
            let mut top = doc! { "_id": format!("{job}/{segment}-{family:07}-{number}") };
            top.extend(document);
            top.extend(doc! { JOB: job, SEGMENT: segment, RECORD: family, TABLE: &tree.tables[table].label, ROWS: rows });
            documents.push(top);
        }
    }
    Ok(documents)
}

/// The root's own piece, then those that did not fit in it.
fn nest(tree: &Tree, kin: &Kin<'_>, root: usize, seen: &mut HashSet<usize>) -> Result<Vec<Piece>> {
    let nested = kin.nest(root, seen);
    let (mut pieces, mut spilled) = (Vec::new(), Vec::new());
    for (table, row) in nested.iter().map(|nested| kin.members[nested.member]) {
        let document = row_document(tree, table, row);
        // A row that is alone fits.
        let bytes = if nested.len() == 1 { 0 } else { document.to_vec()?.len() };
        pieces.push(Some(Piece { bytes, document, table, rows: 1 }));
    }
    for (parent, children) in crate::family::from_the_leaves(&nested) {
        for child in children {
            let (child, parent) =
                (pieces[child].take().context("a row is nested once")?, &mut pieces[parent]);
            let parent = parent.as_mut().context("a parent is nested after its children")?;
            let bytes = parent.bytes + child.bytes + ELEMENT_BYTES;
            if bytes > MOST_DOCUMENT_BYTES {
                spilled.push(child);
                continue;
            }
            (parent.bytes, parent.rows) = (bytes, parent.rows + child.rows);
            let list = parent.document.entry(list_name(tree, parent.table, child.table));
            list.or_insert(Bson::Array(Vec::new()))
                .as_array_mut()
                .context("no column has a list's name")?
                .push(child.document.into());
        }
    }
    Ok(pieces.into_iter().flatten().chain(spilled).collect())
}

pub(super) fn lot_of<'a>(
    stored: &Stored<'_>,
    documents: impl IntoIterator<Item = &'a Document>,
) -> Result<Lot> {
    let (tree, mut lot) = (stored.tree(), empty_lot(stored.tree()));
    let documents = documents
        .into_iter()
        .map(|document| (document.get(RECORD).and_then(whole), document.get_str("_id").ok(), document));
    for (family, id, document) in documents.sorted_by_key(|(family, id, _)| (*family, *id)) {
        let table = tree
            .tables
            .iter()
            .position(|table| document.get_str(TABLE).is_ok_and(|label| label == table.label));
        table
            .zip(family)
            .and_then(|(table, family)| add_rows(tree, table, family, document, &mut lot))
            .ok_or_else(|| {
                let name = format!("{} {}", stored.manifest.collection, id.unwrap_or_default());
                stored.archive.store.damaged(&name, "has changed since it was written")
            })?;
    }
    Ok(lot)
}

/// `None` if the document is not as Drumlin writes them.
fn add_rows(tree: &Tree, number: usize, family: i64, document: &Document, lot: &mut Lot) -> Option<()> {
    let (Table { columns, .. }, exact) = (&tree.tables[number], document.get_document(EXACT_COLUMN).ok());
    for column in columns {
        let name = field_name(&column.name);
        let cell = match (exact.and_then(|exact| exact.get_str(&name).ok()), document.get(&name)?) {
            (Some(spelled), value) => {
                let cell = unspell(column, spelled)?;
                // The approximation is what others read, so it must not have changed either.
                Some(Some(cell).filter(|cell| super::value::is_same(&to_bson(column, cell), value))?)
            }
            (None, Bson::Null) => None,
            (None, value) => Some(from_bson(column, value)?),
        };
        lot[number].rows.push_cell(cell.as_deref());
    }
    lot[number].rows.end_row();
    lot[number].families.push(family);
    for (name, list) in document.iter().filter_map(|(name, value)| Some((name, value.as_array()?))) {
        let child = (0..tree.tables.len()).find(|child| list_name(tree, number, *child) == *name)?;
        list.iter().try_for_each(|row| add_rows(tree, child, family, row.as_document()?, lot))?;
    }
    Some(())
}
