//! Calls over HTTP. No error quotes a URL or a body, since both hold rows' values.

use std::error::Error;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, redirect};
use serde_json::value::RawValue;
use url::Url;

use super::template::json_body;
use super::{CallError, Fetch, Question, Transport};
use crate::connection::{Connection, server_url};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(super) fn base_url(connection: &Connection) -> Result<Url> {
    let url = server_url(&connection.expand()?).filter(|url| matches!(url.scheme(), "http" | "https"));
    Ok(url.ok_or_else(|| {
        connection.wrong("is not an API; give it a `url` that starts with https:// or http://")
    })?)
}

pub(super) struct Http {
    client: Client,
    base: Url,
    fetch: Fetch,
}

impl Http {
    pub fn new(fetch: &Fetch) -> Result<Self> {
        let connection = &fetch.api.connection;
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        for (name, template) in &fetch.api.headers {
            let value = Connection { template: template.clone(), ..connection.clone() }.expand()?;
            let header = name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
            let (name, value) = header.ok_or_else(|| {
                connection.wrong(&format!("has a header `{name}` that HTTP does not allow"))
            })?;
            headers.insert(name, value);
        }
        // A redirect would be a second call, and could take the headers elsewhere.
        let client = Client::builder()
            .user_agent(concat!("drumlin/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers);
        Ok(Self {
            client: client.redirect(redirect::Policy::none()).build()?,
            base: base_url(connection)?,
            fetch: fetch.clone(),
        })
    }

    /// Only the path and the query are set, so that no value can change the host.
    fn url(&self, questions: &[Question]) -> Url {
        let filled = self.fetch.path.url_part(&self.fetch.inputs, questions);
        let (path, query) =
            filled.split_once('?').map_or((filled.as_str(), None), |(path, query)| (path, Some(query)));
        let mut url = self.base.clone();
        if !path.is_empty() {
            url.set_path(&format!(
                "{}/{}",
                self.base.path().trim_end_matches('/'),
                path.trim_start_matches('/')
            ));
        }
        let query = self.base.query().into_iter().chain(query).collect::<Vec<_>>().join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        url
    }

    async fn body(&self, mut response: Response) -> Result<Box<RawValue>, CallError> {
        let (mut body, most) = (Vec::new(), self.fetch.api.max_response_bytes);
        while let Some(bytes) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&bytes);
            if body.len() as u64 > most {
                return Err(CallError::Rejected(format!("the answer is over max_response_bytes ({most})")));
            }
        }
        // A maintenance page can come with a 200.
        serde_json::from_slice(&body).map_err(|_| CallError::Failed("the answer is not JSON".into(), None))
    }
}

#[async_trait]
impl Transport for Http {
    async fn call(&self, questions: &[Question]) -> Result<Box<RawValue>, CallError> {
        let (fetch, url) = (&self.fetch, self.url(questions));
        let mut request = if fetch.post {
            let id = questions.iter().fold(0u128, |id, question| id.wrapping_add(question.id));
            self.client.post(url).header(
                "Idempotency-Key",
                uuid::Builder::from_custom_bytes(id.to_be_bytes()).into_uuid().to_string(),
            )
        } else {
            self.client.get(url)
        };
        if let Some(body) = &fetch.body {
            request = request.header(CONTENT_TYPE, "application/json").body(json_body(
                body,
                &fetch.inputs,
                questions,
                fetch.batch.is_some(),
            ));
        }
        let response = request.send().await.map_err(unreachable)?;
        let answered = format!("the API answered {}", response.status());
        match response.status().as_u16() {
            204 => Err(CallError::Rejected(answered)),
            200..300 => self.body(response).await,
            401 | 403 | 407 => Err(CallError::Denied(format!("{answered}; check the connection's headers"))),
            300..=399 | 405 => Err(CallError::Denied(format!(
                "{answered}; check the connection's `url`, and the job's `path` and `method`"
            ))),
            429 => Err(CallError::TooFast(retry_after(&response))),
            408 | 409 | 425 | 500.. => Err(CallError::Failed(answered, retry_after(&response))),
            _ => Err(CallError::Rejected(answered)),
        }
    }
}

fn unreachable(error: reqwest::Error) -> CallError {
    let error = error.without_url();
    let cause =
        std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last().unwrap_or(&error);
    CallError::Failed(format!("cannot reach the API ({cause})"), None)
}

/// Seconds, or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let seconds = text.parse().ok().or_else(|| {
        Some(
            jiff::fmt::rfc2822::parse(text)
                .ok()?
                .timestamp()
                .duration_since(jiff::Timestamp::now())
                .as_secs_f64()
                .max(0.0),
        )
    });
    Some(Duration::try_from_secs_f64(seconds?).ok()?.min(LONGEST_RETRY_AFTER))
}
