use std::fmt;

use bytesize::ByteSize;
use drumlin_activities::Audit;
use indicatif::HumanCount;
use serde::Serialize;

#[derive(Serialize)]
pub struct AuditView<'a>(pub &'a Audit);

impl fmt::Display for AuditView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Audit { store, files, rows, bytes, unsettled, problems, .. } = self.0;
        let (rows, size) = (HumanCount(*rows), ByteSize(*bytes).display().si());
        match (files, problems.len()) {
            (0, 0) => write!(f, "Nothing is archived in {store}.")?,
            (_, 0) => write!(f, "Verified {rows} rows in {files} files ({size}) in {store}.")?,
            (_, count) => write!(f, "Verification failed. Problems: {count}.\n- {}", problems.join("\n- "))?,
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
