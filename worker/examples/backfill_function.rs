//! The whole `drumlin` command line, with connection `bank` answered by a function:
//!
//! ```toml
//! [connections]
//! bank = { rate = "100/s" }
//!
//! [jobs.utr]
//! kind = "backfill"
//! source = "shop"
//! table = "transactions"
//! fetch = { api = "bank", inputs = ["transaction_id"], into = { utr_number = "$.utr" } }
//! ```

use drumlin::{CallError, Drumlin, Inputs};
use serde_json::{Value, json};

async fn look_up(inputs: Inputs) -> Result<Value, CallError> {
    let id = inputs.get("transaction_id").ok_or(CallError::Rejected("it has no transaction".into()))?;
    Ok(json!({ "utr": format!("UTR-{id}") }))
}

fn main() {
    Drumlin::default().function("bank", look_up).main()
}
