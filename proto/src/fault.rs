use std::fmt;

use crate::{Fault, FaultKind};

impl FaultKind {
    /// An error of this kind. The message names the cause and the fix, and no row's value.
    pub fn because(self, message: impl Into<String>) -> Fault {
        Fault { kind: self.into(), message: message.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}
