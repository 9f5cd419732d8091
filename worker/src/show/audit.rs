use std::fmt;

use drumlin_activities::Audit;
use indicatif::HumanCount;
use serde::Serialize;

use super::units::{counted, size};

#[derive(Serialize)]
pub struct AuditView<'a>(pub &'a Audit);

impl fmt::Display for AuditView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Audit { store, full, files, rows, bytes, unsettled, unpublished, moved_on, problems, .. } =
            self.0;
        let files = match *files {
            0 => String::new(),
            files => format!(" in {} ({})", counted(files, "file"), size(*bytes)),
        };
        let (is_empty, rows) = (*rows == 0, counted(*rows, "row"));
        match problems.len() {
            0 if is_empty => write!(f, "Nothing is archived in {store}.")?,
            0 if *moved_on > 0 => write!(f, "The manifests in {store} name {rows}.")?,
            0 if *full => write!(f, "Verified {rows}{files} in {store}.")?,
            0 => write!(f, "Accounted for {rows}{files} in {store}. To read every byte, add --full.")?,
            count => write!(f, "Verification failed. Problems: {count}.\n- {}", problems.join("\n- "))?,
        }
        if *moved_on > 0 {
            let rows = HumanCount(*moved_on);
            write!(
                f,
                "\nOf those, {rows} are gone from tables that a second job archives, and the rest of their segments \
                 were not compared; verify that job too."
            )?;
        }
        if *unpublished > 0 {
            write!(
                f,
                "\nFiles that no query engine finds yet: {unpublished}. The open run or the next one publishes them."
            )?;
        }
        if *unsettled > 0 {
            write!(
                f,
                "\nSegments not settled yet, and not counted: {unsettled}. The open run or the next one settles them."
            )?;
        }
        Ok(())
    }
}
