//! Stands between Drumlin and the emulator, and does what the real service does on a bad day.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::{Emulator, RUNTIME};
use crate::wait_for;

const WRITES: [&str; 4] = ["PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems"];
/// On a bad day, pages are this short, so that there are many.
const SHORT_PAGE: u64 = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Throttled,
    UnprocessedKeys,
    EmptyPage,
    /// The call takes effect, and the connection closes.
    LostReply,
}

#[derive(Clone)]
pub struct Call {
    pub at: Instant,
    pub operation: String,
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
            calls: Vec::new(),
        }));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        Ok(Self { url, server: RUNTIME.spawn(serve(listener, emulator, state.clone())), state })
    }

    pub fn have_a_bad_day(&self) {
        lock(&self.state).is_bad_day = true;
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

    pub fn ensure_caused(&self, troubles: &[Trouble]) -> Result<()> {
        for trouble in troubles {
            ensure!(
                self.calls().iter().any(|call| call.trouble == Some(*trouble)),
                "no call met {trouble:?}"
            );
        }
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no panic under this lock")
}

async fn serve(listener: TcpListener, emulator: Emulator, state: Arc<Mutex<State>>) -> Result<()> {
    loop {
        let ((stream, _), emulator, state) = (listener.accept().await?, emulator.clone(), state.clone());
        stream.set_nodelay(true)?;
        let service = service_fn(move |request| respond(request, emulator.clone(), state.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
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

async fn respond(
    request: Request<Incoming>,
    emulator: Emulator,
    state: Arc<Mutex<State>>,
) -> Result<Response<Full<Bytes>>> {
    let (at, (head, body)) = (Instant::now(), request.into_parts());
    let operation = head.headers["x-amz-target"].to_str()?.rsplit('.').next().unwrap_or_default().to_owned();
    let mut request: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let trouble = lock(&state).trouble_for(&operation, &mut request);
    let (status, answer) = match trouble {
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
    let consumed = &answer["ConsumedCapacity"];
    let consumed = consumed.as_array().map_or(std::slice::from_ref(consumed), Vec::as_slice);
    let units = consumed.iter().filter_map(|table| table["CapacityUnits"].as_f64()).sum();
    lock(&state).calls.push(Call { at, operation, trouble, units });
    ensure!(trouble != Some(Trouble::LostReply), "the reply is lost");
    let response = Response::builder().status(status).header("content-type", "application/x-amz-json-1.0");
    Ok(response.body(answer.to_string().into())?)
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
