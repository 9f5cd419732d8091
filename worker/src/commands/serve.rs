//! `get`, over HTTP.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{self, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing};
use drumlin_activities::{Query, classify, look_up};
use drumlin_proto::FaultKind;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::get::body;
use crate::cli::Exit;
use crate::job_file::JobFile;
use crate::show::Output;

const TOKEN: &str = "DRUMLIN_TOKEN";
/// Each look-up has a connection to the source. Further requests wait.
const LOOK_UPS_AT_ONCE: usize = 8;
const PATHS: &str = "ask for /jobs/JOB/records/KEY, or /jobs/JOB/records?COLUMN=VALUE";

#[derive(clap::Args)]
pub struct Options {
    /// Beyond loopback, DRUMLIN_TOKEN must be set, and callers send it as a bearer token
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7480")]
    listen: SocketAddr,
}

struct Service {
    file: JobFile,
    token: Option<String>,
    turns: Semaphore,
}

pub async fn serve(file: JobFile, Options { listen }: Options, output: Output) -> Result<Exit> {
    let token =
        std::env::var(TOKEN).ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
    if token.is_none() && !listen.ip().is_loopback() {
        let cause = format!("anyone who reaches {listen} could read every record; set {TOKEN} to a secret");
        return Err(FaultKind::Unsafe.because(cause).into());
    }
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let url = format!("http://{}", listener.local_addr()?);
    eprintln!("Listening on {url}; {PATHS}");
    if output.json {
        output.message(&url, &json!({ "url": url }));
    }
    let service = Arc::new(Service { file, token, turns: Semaphore::new(LOOK_UPS_AT_ONCE) });
    axum::serve(listener, Router::new().fallback(routing::get(answer)).with_state(service)).await?;
    Ok(Exit::Done)
}

async fn answer(
    State(service): State<Arc<Service>>,
    uri: Uri,
    extract::Query(pairs): extract::Query<Vec<(String, String)>>,
    headers: HeaderMap,
) -> Response {
    let refusal = |(status, error): (_, String)| (status, json!({ "error": error }));
    let (status, body) = service.answer(&uri, &pairs, &headers).await.unwrap_or_else(refusal);
    (status, [(CACHE_CONTROL, "no-store")], Json(body)).into_response()
}

type Refusal = (StatusCode, String);

impl Service {
    async fn answer(
        &self,
        uri: &Uri,
        pairs: &[(String, String)],
        headers: &HeaderMap,
    ) -> Result<(StatusCode, Value), Refusal> {
        self.admit(headers)?;
        // Split first, since a value may hold an encoded slash.
        let parts = uri
            .path()
            .split('/')
            .skip(1)
            .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
        let mut parts: Vec<_> = parts.collect();
        let has_shard = parts.len() > 4 && parts[2] == "shards" && !parts[3].is_empty();
        let shard = if has_shard { parts.drain(2..4).next_back() } else { None }.unwrap_or_default();
        let (job, query) = match (&parts.iter().map(String::as_str).collect::<Vec<_>>()[..], pairs) {
            (["jobs", job, "records"], [(column, value)]) => (*job, Query::By(column.clone(), value.clone())),
            (["jobs", job, "records", _, ..], []) => (*job, Query::Key(parts[3..].to_vec())),
            _ => return Err((StatusCode::BAD_REQUEST, PATHS.to_owned())),
        };
        let (is_by_key, _turn) = (matches!(query, Query::Key(_)), self.turns.acquire().await);
        let answer = async { look_up(&self.file.job(job)?.on_shard(&shard)?, query).await }.await.map_err(
            |error| {
                let fault = classify(&error);
                let status = match fault.kind() {
                    FaultKind::Usage => StatusCode::BAD_REQUEST,
                    FaultKind::Transient => StatusCode::SERVICE_UNAVAILABLE,
                    _ => StatusCode::INTERNAL_SERVER_ERROR,
                };
                (status, fault.message)
            },
        )?;
        let status =
            if is_by_key && answer.records.is_empty() { StatusCode::NOT_FOUND } else { StatusCode::OK };
        Ok((status, body(answer, is_by_key)))
    }

    fn admit(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let Some(token) = &self.token else {
            // A web page can point a name of its own at loopback, but cannot change the Host that is sent.
            let authority = header(HOST).parse::<Authority>().ok();
            let host = authority.as_ref().map_or("", |authority| authority.host().trim_matches(['[', ']']));
            let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
            let cause = || (StatusCode::FORBIDDEN, format!("without {TOKEN}, the host must be localhost"));
            return is_local.then_some(()).ok_or_else(cause);
        };
        let (scheme, given) = header(AUTHORIZATION).split_once(' ').unwrap_or_default();
        let is_right =
            scheme.eq_ignore_ascii_case("bearer") && given.trim().as_bytes().ct_eq(token.as_bytes()).into();
        is_right
            .then_some(())
            .ok_or_else(|| (StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer`".into()))
    }
}
