use std::sync::LazyLock;

use crate::{Bundle, DataFile};

static NO_FILE: LazyLock<DataFile> = LazyLock::new(DataFile::default);

impl Bundle {
    pub fn file(&self) -> &DataFile {
        self.file.as_ref().unwrap_or(&NO_FILE)
    }
}
