//! The keys that say what an archive keeps, and how.

use drumlin_activities::{Archiving, Storage};

use super::connection::Connections;
use super::keys::JobTable;
use super::mistake::{Mistake, read};

/// Each object is read back at once, and Athena skips those of other classes in silence.
pub(super) const READABLE_CLASSES: [&str; 6] =
    ["STANDARD", "INTELLIGENT_TIERING", "STANDARD_IA", "ONEZONE_IA", "GLACIER_IR", "REDUCED_REDUNDANCY"];

impl JobTable {
    pub fn archiving(&self, connections: &Connections) -> Result<Archiving, Mistake> {
        let trimmed = |names: &[String]| names.iter().map(|name| name.trim().to_owned()).collect();
        let copies_only = self.delete == Some(false);
        if let Some(schedule) = self.schedule.as_ref().filter(|_| copies_only) {
            return Err(Mistake::at(
                schedule,
                "a job with `delete = false` runs once, and takes no schedule",
            ));
        }
        Ok(Archiving {
            lookup: trimmed(&self.lookup),
            copies_only,
            exclude: trimmed(&self.exclude),
            collection: self.collection.clone(),
            storage: Storage {
                kms_key: self.kms_key.clone(),
                class: read(&self.storage_class, storage_class)?,
            },
            is_drained: false,
            connections: connections.values().map(|defined| defined.connection.clone()).collect(),
        })
    }
}

fn storage_class(text: &str) -> Result<String, String> {
    let class = text.to_uppercase().replace(['-', ' '], "_");
    match READABLE_CLASSES.contains(&class.as_str()) {
        true => Ok(class),
        false => Err(format!(
            "`{text}` is no storage class that can be read back at once; use one of {}",
            READABLE_CLASSES.join(", ")
        )),
    }
}
