//! The demo's API: slow, ignorant of a few payments, and down for a while.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use drumlin_activities::{CallError, Inputs};
use serde::Serialize;
use serde_json::{Value, json};

const LATENCY: Duration = Duration::from_millis(100);
const OUTAGE: Range<Duration> = Duration::from_secs(4)..Duration::from_secs(11);

#[derive(Clone, Copy, Default, Serialize)]
pub struct Calls {
    pub answered: u64,
    pub in_the_outage: u64,
}

#[derive(Default)]
pub struct Bank {
    first_call: OnceLock<Instant>,
    calls: Mutex<Calls>,
}

impl Bank {
    pub fn calls(&self) -> Calls {
        *self.calls.lock().expect("no panic under this lock")
    }

    pub fn outage_seconds() -> u64 {
        (OUTAGE.end - OUTAGE.start).as_secs()
    }

    pub async fn answer(self: Arc<Self>, inputs: Inputs) -> Result<Value, CallError> {
        let is_down = OUTAGE.contains(&self.first_call.get_or_init(Instant::now).elapsed());
        tokio::time::sleep(LATENCY).await;
        let calls = &mut *self.calls.lock().expect("no panic under this lock");
        *(if is_down { &mut calls.in_the_outage } else { &mut calls.answered }) += 1;
        match inputs.get("id") {
            _ if is_down => Err(CallError::Failed("503 Service Unavailable".into(), None)),
            Some(id) if !id.ends_with("404") => Ok(json!({ "utr": format!("UTR{id:0>12}") })),
            _ => Err(CallError::Rejected("the bank does not know the payment".into())),
        }
    }
}
