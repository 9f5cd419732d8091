//! The way to DynamoDB, and what its errors mean.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use anyhow::Result;
use aws_config::Region;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use drumlin_proto::{Fault, FaultKind};
use itertools::Itertools;
use tokio::sync::Mutex;

use crate::connection::Connection;

pub(super) const SCHEME: &str = "dynamodb:";
const PATIENCE: Duration = Duration::from_secs(20);
pub(super) const TRIES: u32 = 8;

/// By region. Shared, so that credentials and connections outlive a step.
static CLIENTS: Mutex<BTreeMap<String, Client>> = Mutex::const_new(BTreeMap::new());

pub(super) fn region(connection: &Connection) -> Result<String> {
    let text = connection.expand()?.to_lowercase();
    let region = text.trim_start_matches(SCHEME).trim_matches('/');
    match region.contains('-') && region.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-') {
        true => Ok(region.to_owned()),
        false => Err(connection
            .wrong("must be a region alone, as dynamodb://us-east-1; AWS_ENDPOINT_URL_DYNAMODB gives another address")
            .into()),
    }
}

pub fn address(connection: &Connection) -> Result<String> {
    Ok(format!("{SCHEME}//{}", region(connection)?))
}

pub(super) async fn connect(connection: &Connection) -> Result<Client> {
    let (region, mut clients) = (region(connection)?, CLIENTS.lock().await);
    if !clients.contains_key(&region) {
        // A retry that the caller did not see would hide that a write may have happened.
        let config = aws_config::from_env()
            .region(Region::new(region.clone()))
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(PATIENCE).build());
        let config = aws_sdk_dynamodb::config::Builder::from(&config.load().await);
        clients
            .insert(region.clone(), Client::from_conf(config.retry_config(RetryConfig::disabled()).build()));
    }
    Ok(clients[&region].clone())
}

pub(super) trait ApiError: ProvideErrorMetadata + Error + 'static {}
impl<E: ProvideErrorMetadata + Error + 'static> ApiError for E {}

pub(super) fn is_throttling(code: Option<&str>) -> bool {
    matches!(
        code,
        Some("ProvisionedThroughputExceededException" | "ThrottlingException" | "RequestLimitExceeded")
    )
}

/// The request may have taken effect.
pub(super) fn is_unanswered<E: ApiError>(error: &SdkError<E>) -> bool {
    error.raw_response().is_none_or(|response| !response.status().is_client_error())
}

pub(super) async fn back_off(tries: u32) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(5..25 << tries.min(6)))).await;
}

/// A complaint about an item may quote it, so only those about expressions and accounts are passed on.
pub(super) fn fault<E: ApiError>(error: &SdkError<E>, is_about_items: bool) -> Fault {
    let (code, message) = (error.code().unwrap_or_default(), error.message().unwrap_or_default());
    let causes = std::iter::successors(error.source(), |&cause| cause.source()).collect_vec();
    let detail = causes.iter().tail(2).join(": ");
    let answer = format!("DynamoDB answered {code}");
    match code {
        "" if detail.contains("credentials") => FaultKind::Transient.because(
            "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
        ),
        "" if error.raw_response().is_none() => FaultKind::Transient
            .because(format!("cannot reach DynamoDB ({detail}); check the region, and AWS_ENDPOINT_URL")),
        _ if is_unanswered(error) || is_throttling(error.code()) => FaultKind::Transient.because(answer),
        "TransactionConflictException"
        | "TransactionInProgressException"
        | "ReplicatedWriteConflictException"
        | "ExpiredTokenException"
        | "ContinuousBackupsUnavailableException"
        | "ResourceInUseException"
        | "LimitExceededException" => FaultKind::Transient.because(answer),
        "ValidationException" if message.contains("Expression") => {
            FaultKind::Usage.because(format!("DynamoDB refuses the job's `where`: {message}"))
        }
        "ValidationException" if is_about_items => {
            FaultKind::Blocked.because(format!("{answer}, about an item's key, size or indexed attributes"))
        }
        _ => FaultKind::Blocked.because(format!("{answer}: {message}")),
    }
}

/// A call about a table, which is safe to repeat. `None` if its error is `expected`.
pub(super) async fn ask_unless<T, E: ApiError, F: Future<Output = Result<T, SdkError<E>>>>(
    expected: &str,
    send: impl Fn() -> F,
) -> Result<Option<T>> {
    let mut tries = 0;
    loop {
        let fault = match send().await {
            Ok(answer) => return Ok(Some(answer)),
            Err(error) if error.code() == Some(expected) => return Ok(None),
            Err(error) => fault(&error, false),
        };
        tries += 1;
        if fault.kind() != FaultKind::Transient || tries == TRIES {
            return Err(fault.into());
        }
        back_off(tries).await;
    }
}

pub(super) const NOT_FOUND: &str = "ResourceNotFoundException";

pub(super) async fn ask<T, E: ApiError, F: Future<Output = Result<T, SdkError<E>>>>(
    send: impl Fn() -> F,
) -> Result<T> {
    Ok(ask_unless(NOT_FOUND, send).await?.ok_or(FaultKind::Blocked.because("the table no longer exists"))?)
}
