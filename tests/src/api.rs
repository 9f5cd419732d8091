//! A bank's API on loopback, as slow, strict and unreliable as a test asks. It logs every call.
//!
//! `/utr/KEY`, `/utr?id=KEY` and a POST of `{"id": KEY}` to `/utr` answer for one key. `/many?id=A,B` and a POST
//! of `{"id": [A, B]}` to `/many` answer for several, both as a list `items` and as an object `by_id`.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use tokio::runtime::Runtime;

use crate::mock::{Reply, lock, serve};
use crate::{unique_name, wait_for};

pub struct Api {
    pub url: String,
    /// Expected after `Authorization: Bearer`.
    pub token: String,
    state: Arc<Mutex<State>>,
    _serves_until_dropped: Runtime,
}

/// What a test may change at any time.
pub struct Behaviour {
    pub latency: Duration,
    /// So many calls in any window of this length. One more gets a 429.
    pub limit: (usize, Duration),
    /// The share of calls that get a 5xx at random.
    pub error_share: f64,
    pub is_down: bool,
    /// Gives the next call a 429 with this `Retry-After`.
    pub retry_after: Option<Duration>,
    pub quirks: HashMap<String, Quirk>,
}

/// How the API treats one key, every time.
#[derive(Clone, Copy, Debug)]
pub enum Quirk {
    Status(u16),
    MissingValue,
    LongValue,
    HugeBody,
    NotJson,
    Hang,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub method: String,
    pub keys: Vec<String>,
    pub idempotency_key: Option<String>,
    pub status: u16,
}

struct State {
    behaviour: Behaviour,
    authorization: String,
    admitted: VecDeque<Instant>,
    random: fastrand::Rng,
    calls: Vec<Call>,
}

impl Api {
    pub fn start() -> Result<Self> {
        let behaviour = Behaviour {
            latency: Duration::from_millis(100),
            limit: (usize::MAX, Duration::ZERO),
            error_share: 0.0,
            is_down: false,
            retry_after: None,
            quirks: HashMap::new(),
        };
        let token = unique_name("token");
        let state = Arc::new(Mutex::new(State {
            behaviour,
            authorization: format!("Bearer {token}"),
            admitted: VecDeque::new(),
            random: fastrand::Rng::with_seed(1),
            calls: Vec::new(),
        }));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let shared = state.clone();
        let (url, _) = serve(&runtime, move |request| respond(request, shared.clone()))?;
        Ok(Self { url, token, state, _serves_until_dropped: runtime })
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Behaviour) -> T) -> T {
        change(&mut lock(&self.state).behaviour)
    }

    /// In the order of their arrival.
    pub fn calls(&self) -> Vec<Call> {
        lock(&self.state).calls.clone()
    }

    /// Waits for so many calls from now on.
    pub fn wait_for_more_calls(&self, more: usize) -> Result<()> {
        self.wait_for_calls(self.calls().len() + more)
    }

    pub fn wait_for_calls(&self, count: usize) -> Result<()> {
        wait_for(&format!("{count} calls"), || Ok((lock(&self.state).calls.len() >= count).then_some(())))
    }
}

async fn respond(request: Request<Incoming>, state: Arc<Mutex<State>>) -> Reply {
    let (head, body) = request.into_parts();
    let is_many = head.uri.path() == "/many";
    let keys = keys_in(&head.uri, &body.collect().await?.to_bytes(), is_many);
    let header = |name| Some(head.headers.get(name)?.to_str().ok()?.to_owned());

    let (response, latency) = {
        let mut state = lock(&state);
        let (at, quirks) = (Instant::now(), &state.behaviour.quirks);
        let quirks: Vec<_> = keys.iter().map(|key| quirks.get(key).copied()).collect();
        let response = match state.refusal(at, header("authorization")) {
            Some((status, wait)) => refuse(&keys, status, wait)?,
            None => answer(&keys, &quirks, is_many)?,
        };
        let hangs = quirks.iter().any(|quirk| matches!(quirk, Some(Quirk::Hang)));
        let (method, status) = (head.method.to_string(), response.status().as_u16());
        state.calls.push(Call { at, method, keys, idempotency_key: header("idempotency-key"), status });
        (response, if hangs { Duration::MAX } else { state.behaviour.latency })
    };
    tokio::time::sleep(latency).await;
    Ok(response.map(Full::from))
}

fn refuse(keys: &[String], status: u16, wait: Duration) -> Result<Response<String>> {
    let mut response = Response::builder().status(status);
    if !wait.is_zero() {
        response = response.header("retry-after", wait.as_secs_f64().ceil().to_string());
    }
    // Careless APIs repeat the question in their errors.
    Ok(response.body(json!({ "error": keys }).to_string())?)
}

fn keys_in(uri: &hyper::Uri, body: &[u8], is_many: bool) -> Vec<String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let text = |key: &Value| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
    if let Ok(body) = serde_json::from_slice::<Value>(body) {
        return body["id"]
            .as_array()
            .map_or_else(|| vec![text(&body["id"])], |keys| keys.iter().map(text).collect());
    }
    match uri.query().and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("id="))) {
        Some(list) => {
            let list = list.replace('+', " ");
            list.split(|mark| is_many && mark == ',').map(decode).collect()
        }
        None => uri.path().split('/').nth(2).map(decode).into_iter().collect(),
    }
}

impl State {
    /// A status that has nothing to do with the keys, and how long to stay away.
    fn refusal(&mut self, now: Instant, authorization: Option<String>) -> Option<(u16, Duration)> {
        let (most, window) = self.behaviour.limit;
        while self.admitted.pop_front_if(|oldest| now - *oldest >= window).is_some() {}
        if let Some(wait) = self.behaviour.retry_after.take() {
            return Some((429, wait));
        }
        if self.admitted.len() >= most {
            return Some((429, self.admitted[0] + window - now));
        }
        self.admitted.push_back(now);
        let status = if self.behaviour.is_down {
            503
        } else if authorization.as_ref() != Some(&self.authorization) {
            401
        } else if self.random.f64() < self.behaviour.error_share {
            [500, 502, 503][self.random.usize(..3)]
        } else {
            return None;
        };
        Some((status, Duration::ZERO))
    }
}

fn answer(keys: &[String], quirks: &[Option<Quirk>], is_many: bool) -> Result<Response<String>> {
    let mut items = Map::new();
    for (key, quirk) in keys.iter().zip(quirks) {
        let mut item = json!({ "id": key, "utr": format!("UTR-{key}"), "detail": { "length": key.len() } });
        match quirk {
            Some(Quirk::Status(404)) if is_many => continue,
            Some(Quirk::Status(status)) => {
                return Ok(Response::builder().status(*status).body(item.to_string())?);
            }
            Some(Quirk::NotJson) => return Ok(Response::new(format!("<html>UTR-{key}</html>"))),
            Some(Quirk::MissingValue) => item["utr"] = Value::Null,
            Some(Quirk::LongValue) => item["utr"] = format!("UTR-{key}").repeat(20).into(),
            Some(Quirk::HugeBody) => item["padding"] = "x".repeat(4 << 20).into(),
            Some(Quirk::Hang) | None => {}
        }
        items.insert(key.clone(), item);
    }
    let body = match items.values().next() {
        Some(item) if !is_many => item.clone(),
        _ => json!({ "items": items.values().rev().collect::<Vec<_>>(), "by_id": items }),
    };
    Ok(Response::builder().header("content-type", "application/json").body(body.to_string())?)
}
