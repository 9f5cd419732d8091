//! S3, and stores that speak its protocol.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use aws_config::meta::region::RegionProviderChain;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::{Builder, RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::ServerSideEncryption;
use bytes::Bytes;
use drumlin_proto::FaultKind;
use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::OnceCell;

use super::{Backend, OWN, Storage};
use crate::fault::from_store;

const PATIENCE: Duration = Duration::from_secs(30);
/// An upload that is slower than this counts as hung.
const SLOWEST_BYTES_A_SECOND: u64 = 100_000;
const BUFFER_BYTES: usize = 256 << 10;

/// Shared, so that credentials and connections outlive a step.
static CLIENT: OnceCell<Client> = OnceCell::const_new();

pub struct S3 {
    client: &'static Client,
    bucket: String,
    prefix: String,
    storage: Storage,
}

impl S3 {
    pub async fn open(bucket: &str, prefix: &str, storage: Storage) -> Self {
        Self {
            client: CLIENT.get_or_init(client).await,
            bucket: bucket.to_owned(),
            prefix: prefix.to_owned(),
            storage,
        }
    }

    fn encryption(&self) -> Option<ServerSideEncryption> {
        self.storage.kms_key.as_ref().map(|_| ServerSideEncryption::AwsKms)
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

async fn client() -> Client {
    let region = RegionProviderChain::default_provider().or_else("us-east-1");
    let shared = aws_config::from_env().region(region).load().await;
    // Most other stores have no host name for each bucket, and some reject the SDK's checksums.
    let compatible = shared.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
    let config = Builder::from(&shared)
        .force_path_style(compatible)
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
        .retry_config(RetryConfig::disabled());
    Client::from_conf(config.build())
}

/// The answer to a request that moves `bytes`; `None` if it is the error `expected`.
async fn send<T, E: ProvideErrorMetadata + Error + 'static>(
    request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    bytes: u64,
    expected: impl Fn(Option<u16>, Option<&str>) -> bool,
) -> Result<Option<T>> {
    let deadline = PATIENCE + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND);
    let answer =
        tokio::time::timeout(deadline, request).await.map_err(|_| from_store(None, None, "timed out"))?;
    let error = match answer {
        Ok(output) => return Ok(Some(output)),
        Err(error) => error,
    };
    let status = error.raw_response().map(|response| response.status().as_u16());
    if expected(status, error.code()) {
        return Ok(None);
    }
    let causes = std::iter::successors(error.source(), |&cause| cause.source()).collect_vec();
    Err(from_store(status, error.code(), &causes.iter().tail(2).join(": ")).into())
}

fn no_such_key(status: Option<u16>, code: Option<&str>) -> bool {
    status == Some(404) && code != Some("NoSuchBucket")
}

#[async_trait]
impl Backend for S3 {
    async fn create(&self, key: &str, contents: File) -> Result<bool> {
        let bytes = contents.metadata()?.len();
        let body = ByteStream::read_from().file(contents.into()).buffer_size(BUFFER_BYTES).build().await?;
        let request =
            self.client.put_object().bucket(&self.bucket).key(self.key(key)).if_none_match("*").body(body);
        let request = request
            .set_server_side_encryption(self.encryption())
            .set_ssekms_key_id(self.storage.kms_key.clone());
        Ok(send(request.send(), bytes, |status, _| status == Some(412)).await?.is_some())
    }

    async fn get(&self, key: &str) -> Result<Option<File>> {
        let request = self.client.get_object().bucket(&self.bucket).key(self.key(key));
        let Some(mut object) = send(request.send(), 0, no_such_key).await? else { return Ok(None) };
        let mut contents = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?);
        // The SDK ends a download that stalls.
        while let Some(bytes) = object.body.next().await {
            contents.write_all(&bytes.map_err(|_| FaultKind::Transient.because("a download broke off"))?)?;
        }
        Ok(Some(contents.into_inner().map_err(|error| error.into_error())?))
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let request = self.client.get_object().bucket(&self.bucket).key(self.key(key));
        let request = request.range(format!("bytes={}-{}", range.start, range.end - 1));
        // 416 says that the object ends before the range begins.
        let is_absent = |status, code: Option<&str>| no_such_key(status, code) || status == Some(416);
        let Some(object) = send(request.send(), 0, is_absent).await? else { return Ok(None) };
        let body = object.body.collect().await;
        Ok(Some(body.map_err(|_| FaultKind::Transient.because("a download broke off"))?.into_bytes()))
    }

    async fn list(&self, folder: &str, after: &str) -> Result<BTreeMap<String, u64>> {
        let prefix = self.key(folder);
        let request = self.client.list_objects_v2().bucket(&self.bucket).prefix(&prefix);
        let after = (!after.is_empty()).then(|| format!("{prefix}{after}"));
        let mut pages = request.set_start_after(after).into_paginator().send();
        let mut keys = BTreeMap::new();
        while let Some(page) = send(pages.try_next(), 0, |_, _| false).await?.flatten() {
            let objects = page.contents().iter().filter_map(|object| {
                Some((object.key()?.strip_prefix(&prefix)?.to_owned(), object.size()? as u64))
            });
            keys.extend(objects.filter(|(name, _)| !name.is_empty() && !name.ends_with('/')));
        }
        Ok(keys)
    }

    async fn copy(&self, from: &str, to: &str, replace: bool) -> Result<()> {
        // Not every store takes a condition on a copy.
        let head = self.client.head_object().bucket(&self.bucket).key(self.key(to));
        if replace || send(head.send(), 0, no_such_key).await?.is_none() {
            let from =
                self.key(from).split('/').map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC)).join("/");
            let class = self.storage.class.as_deref().filter(|_| !to.starts_with(OWN));
            let request = self
                .client
                .copy_object()
                .bucket(&self.bucket)
                .key(self.key(to))
                .set_server_side_encryption(self.encryption())
                .set_ssekms_key_id(self.storage.kms_key.clone())
                .set_storage_class(class.map(Into::into));
            send(request.copy_source(format!("{}/{from}", self.bucket)).send(), 10 << 20, no_such_key)
                .await?;
        }
        Ok(())
    }

    async fn remove(&self, key: &str) -> Result<()> {
        let request = self.client.delete_object().bucket(&self.bucket).key(self.key(key));
        send(request.send(), 0, no_such_key).await.map(drop)
    }
}
