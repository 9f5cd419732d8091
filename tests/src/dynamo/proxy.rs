//! Stands between Drumlin and the emulator, and does what the real service does on a bad day.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};

use super::Emulator;
use crate::connection::RUNTIME;
use crate::mock::{Reply, lock, serve};
use crate::wait_for;

const WRITES: [&str; 4] = ["PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems"];
/// On a bad day, pages are this short, so that there are many.
const SHORT_PAGE: u64 = 15;
const READ_BYTES: f64 = 4096.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Throttled,
    UnprocessedKeys,
    EmptyPage,
    /// The call takes effect, and the connection closes.
    LostReply,
    /// The call has no effect, and the connection closes at [`Proxy::hang_up`].
    Unanswered,
}

/// Is given each operation and its request. It may call the emulator.
type Script = dyn Fn(&str, &Value) -> Option<Trouble> + Send + Sync;

#[derive(Clone)]
pub struct Call {
    pub at: Instant,
    pub operation: String,
    pub request: Value,
    pub answer: Value,
    pub trouble: Option<Trouble>,
    pub units: f64,
}

impl Call {
    pub fn is_write(&self) -> bool {
        WRITES.contains(&self.operation.as_str())
    }
}

struct State {
    is_bad_day: bool,
    random: fastrand::Rng,
    script: Option<Arc<Script>>,
    hung_up: watch::Sender<bool>,
    item_bytes: Option<f64>,
    calls: Vec<Call>,
}

pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<State>>,
    server: JoinHandle<Result<()>>,
}

impl Proxy {
    pub(super) fn start(emulator: Emulator) -> Result<Self> {
        let state = Arc::new(Mutex::new(State {
            is_bad_day: false,
            random: fastrand::Rng::with_seed(1),
            script: None,
            hung_up: watch::Sender::new(false),
            item_bytes: None,
            calls: Vec::new(),
        }));
        let shared = state.clone();
        let (url, server) =
            serve(&RUNTIME, move |request| respond(request, emulator.clone(), shared.clone()))?;
        Ok(Self { url, state, server })
    }

    pub fn have_a_bad_day(&self) {
        lock(&self.state).is_bad_day = true;
    }

    pub fn cause(&self, script: impl Fn(&str, &Value) -> Option<Trouble> + Send + Sync + 'static) {
        lock(&self.state).script = Some(Arc::new(script));
    }

    pub fn cause_nothing(&self) {
        lock(&self.state).script = None;
    }

    /// Lets this many writes through, and leaves the later ones unanswered.
    pub fn swallow_writes_after(&self, count: usize) {
        let seen = AtomicUsize::new(0);
        self.cause(move |operation, _| {
            (WRITES.contains(&operation) && seen.fetch_add(1, Relaxed) >= count)
                .then_some(Trouble::Unanswered)
        });
    }

    pub fn hang_up(&self) {
        lock(&self.state).hung_up.send_replace(true);
    }

    /// Bills scans as DynamoDB would if each item had this size. The emulator bills a page as one unit at most.
    pub fn bill_scans(&self, item_bytes: f64) {
        lock(&self.state).item_bytes = Some(item_bytes);
    }

    pub fn calls(&self) -> Vec<Call> {
        lock(&self.state).calls.clone()
    }

    pub fn writes(&self) -> usize {
        lock(&self.state).calls.iter().filter(|call| call.is_write()).count()
    }

    pub fn wait_for_writes(&self, count: usize) -> Result<()> {
        wait_for(&format!("{count} writes"), || Ok((self.writes() >= count).then_some(())))
    }

    pub fn times_caused(&self, trouble: Trouble) -> usize {
        lock(&self.state).calls.iter().filter(|call| call.trouble == Some(trouble)).count()
    }

    pub fn wait_to_cause(&self, trouble: Trouble, times: usize) -> Result<()> {
        wait_for(&format!("{trouble:?}"), || Ok((self.times_caused(trouble) >= times).then_some(())))
    }

    pub fn ensure_caused(&self, troubles: &[Trouble]) -> Result<()> {
        for trouble in troubles {
            ensure!(self.times_caused(*trouble) > 0, "no call met {trouble:?}");
        }
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl State {
    fn trouble_for(&mut self, operation: &str, request: &mut Value) -> Option<Trouble> {
        if !self.is_bad_day {
            return None;
        }
        if let Some(limit) = request["Limit"].as_u64() {
            request["Limit"] = limit.min(SHORT_PAGE).into();
        }
        // Some runs fetch only a few batches.
        if operation == "BatchGetItem" && self.calls.iter().all(|call| call.operation != operation) {
            return Some(Trouble::UnprocessedKeys);
        }
        match self.random.u8(..100) {
            0..3 => Some(Trouble::Throttled),
            3..8 => Some(Trouble::LostReply),
            8..40 if operation == "Scan" && request["ExclusiveStartKey"].is_object() => {
                Some(Trouble::EmptyPage)
            }
            8..40 if operation == "BatchGetItem" => Some(Trouble::UnprocessedKeys),
            _ => None,
        }
    }
}

async fn respond(request: Request<Incoming>, emulator: Emulator, state: Arc<Mutex<State>>) -> Reply {
    let (at, (head, body)) = (Instant::now(), request.into_parts());
    let operation = head.headers["x-amz-target"].to_str()?.rsplit('.').next().unwrap_or_default().to_owned();
    let mut request: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let (script, seen) = (lock(&state).script.clone(), (operation.clone(), request.clone()));
    let trouble = match script {
        Some(script) => spawn_blocking(move || script(&seen.0, &seen.1)).await?,
        None => lock(&state).trouble_for(&operation, &mut request),
    };
    let (status, mut answer) = match trouble {
        Some(Trouble::Unanswered) => (500, Value::Null),
        Some(Trouble::Throttled) => {
            (400, json!({ "__type": "com.amazonaws.dynamodb.v20120810#ThrottlingException" }))
        }
        Some(Trouble::EmptyPage) => (
            200,
            json!({ "Items": [], "Count": 0, "ScannedCount": 0, "LastEvaluatedKey": request["ExclusiveStartKey"] }),
        ),
        Some(Trouble::UnprocessedKeys) => {
            let left = hold_back_keys(&mut request);
            let (status, mut answer) = emulator.send(&operation, &request).await?;
            answer["UnprocessedKeys"] = left;
            (status, answer)
        }
        _ => emulator.send(&operation, &request).await?,
    };
    if let Some((bytes, items)) = lock(&state).item_bytes.zip(answer["ScannedCount"].as_f64()) {
        let rate = if request["ConsistentRead"] == true { 1.0 } else { 0.5 };
        answer["ConsumedCapacity"]["CapacityUnits"] =
            ((items * bytes / READ_BYTES).ceil().max(1.0) * rate).into();
    }
    let consumed = &answer["ConsumedCapacity"];
    let consumed = consumed.as_array().map_or(std::slice::from_ref(consumed), Vec::as_slice);
    let units = consumed.iter().filter_map(|table| table["CapacityUnits"].as_f64()).sum();
    let body = answer.to_string();
    lock(&state).calls.push(Call { at, operation, request, answer, trouble, units });
    if trouble == Some(Trouble::Unanswered) {
        let mut hung_up = lock(&state).hung_up.subscribe();
        hung_up.wait_for(|hung_up| *hung_up).await?;
    }
    ensure!(!matches!(trouble, Some(Trouble::LostReply | Trouble::Unanswered)), "no reply comes");
    let response = Response::builder().status(status).header("content-type", "application/x-amz-json-1.0");
    Ok(response.body(body.into())?)
}

/// Takes the later half of the keys out of a `BatchGetItem`.
fn hold_back_keys(request: &mut Value) -> Value {
    let mut left = serde_json::Map::new();
    for (table, wanted) in request["RequestItems"].as_object_mut().into_iter().flatten() {
        if let Some(keys) = wanted["Keys"].as_array_mut().filter(|keys| keys.len() > 1) {
            left.insert(table.clone(), json!({ "Keys": keys.split_off(keys.len() / 2) }));
        }
    }
    left.into()
}
