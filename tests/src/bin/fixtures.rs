//! Adds the recordings that `tests/fixtures` lacks, and replaces none.

use anyhow::Result;
use drumlin_tests::fixtures::{format, histories};

fn main() -> Result<()> {
    histories::record_missing()?;
    format::record_missing()
}
