//! A DynamoDB table in the emulator, with a job on it. Tests speak DynamoDB's JSON, and go around the proxy.

pub mod fixtures;
mod proxy;
mod writer;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub use proxy::{Call, Proxy, Trouble};
pub use writer::{Writer, Written};

use crate::connection::RUNTIME;
use crate::{Invocation, Process, Project, Servers, Signal, StoreKind, unique_name, wait_for};

/// Ages in seconds: in 2015, too far back for a TTL, and in 2100.
pub const OLD: u64 = 1_420_070_400;
pub const YOUNG: u64 = 4_102_444_800;
pub const EXPIRED: &str = "age_column = \"at\"\nage_unit = \"seconds\"\nolder_than = \"30 days\"";

/// By `id`.
pub type Items = BTreeMap<String, Value>;

#[derive(Clone)]
pub struct Emulator {
    url: String,
    http: reqwest::Client,
}

impl Emulator {
    async fn send(&self, operation: &str, request: &Value) -> Result<(u16, Value)> {
        let signature =
            "AWS4-HMAC-SHA256 Credential=test/20250101/us-east-1/dynamodb/aws4_request, Signature=0";
        let response = (self.http.post(&self.url).header("authorization", signature))
            .header("x-amz-target", format!("DynamoDB_20120810.{operation}"))
            .header("content-type", "application/x-amz-json-1.0")
            .body(request.to_string())
            .send()
            .await?;
        Ok((response.status().as_u16(), serde_json::from_slice(&response.bytes().await?)?))
    }

    pub fn call(&self, operation: &str, request: Value) -> Result<Value> {
        let (status, answer) = RUNTIME.block_on(self.send(operation, &request))?;
        ensure!(status == 200, "{operation}: {answer}");
        Ok(answer)
    }

    pub fn put(&self, table: &str, items: impl IntoIterator<Item = Value>) -> Result<()> {
        let puts: Vec<_> = items.into_iter().map(|item| json!({ "PutRequest": { "Item": item } })).collect();
        puts.chunks(25).try_for_each(|puts| {
            self.call("BatchWriteItem", json!({ "RequestItems": { table: puts } })).map(drop)
        })
    }

    pub fn delete(&self, table: &str, number: u64) -> Result<Value> {
        self.call("DeleteItem", json!({ "TableName": table, "Key": key(number), "ReturnValues": "ALL_OLD" }))
    }

    pub fn items(&self, table: &str) -> Result<Items> {
        let (mut items, mut request) = (Items::new(), json!({ "TableName": table }));
        loop {
            let page = self.call("Scan", request.clone())?;
            items.extend(by_id(page["Items"].as_array().context("a page has items")?.clone()));
            let Some(last) = page.get("LastEvaluatedKey") else { return Ok(items) };
            request["ExclusiveStartKey"] = last.clone();
        }
    }
}

pub fn id(number: u64) -> String {
    format!("item-{number:05}")
}

pub fn key(number: u64) -> Value {
    json!({ "id": { "S": id(number) }, "part": { "N": (number % 7).to_string() } })
}

/// Without an age, it is permanent.
pub fn item(number: u64, age: Option<u64>, version: u64) -> Value {
    let mut item = key(number);
    item["version"] = json!({ "N": version.to_string() });
    item["status"] = json!({ "S": if number % 10 == 9 { "open" } else { "closed" } });
    item["note"] = json!({ "S": format!("confidential {number}.{version}") });
    if let Some(age) = age {
        item["at"] = json!({ "N": age.to_string() });
    }
    item
}

/// An old item with every type of attribute.
pub fn odd_item(number: u64) -> Value {
    let mut odd = item(number, Some(OLD), 1);
    odd["big"] = json!({ "N": "12345678901234567890123456789012345678" });
    odd["small"] = json!({ "N": "-0.000000000000000000000000000000000000000001" });
    odd["sets"] = json!({ "L": [{ "SS": ["", "a", "é\u{0}\"𝄞"] }, { "NS": ["1", "1.5"] }, { "BS": ["AA==", "AP8="] }] });
    odd["a.b #c"] = json!({ "M": { "S": { "L": [{ "B": "AP8A" }, { "NULL": true }, { "BOOL": false }, { "M": {} }, { "B": "" }] } } });
    odd
}

pub fn by_id(items: impl IntoIterator<Item = Value>) -> Items {
    items.into_iter().map(|item| (item["id"]["S"].as_str().unwrap_or_default().to_owned(), item)).collect()
}

pub fn is_old(item: &Value) -> bool {
    item["at"]["N"]
        .as_str()
        .and_then(|age| age.parse().ok())
        .is_some_and(|age: u64| (OLD..OLD + 100_000_000).contains(&age))
}

pub struct Table {
    pub name: String,
    pub emulator: Emulator,
    pub proxy: Proxy,
    pub project: Project,
    /// What it was made with.
    pub original: Items,
}

impl Table {
    /// Of every five items, one is permanent, one is young and three are old. The index `by_age` has those with an age.
    pub fn new(count: u64, settings: &str) -> Result<Self> {
        Self::on(&Servers::shared(), StoreKind::Folder, count, settings)
    }

    pub fn on(servers: &Servers, store: StoreKind, count: u64, settings: &str) -> Result<Self> {
        let url = servers.export("DRUMLIN_TEST_DYNAMODB_URL")?.to_owned();
        let (emulator, name) =
            (Emulator { url, http: reqwest::Client::builder().no_proxy().build()? }, unique_name("events"));
        let part = |name, kind| json!({ "AttributeName": name, "KeyType": kind });
        let typed = [("id", "S"), ("part", "N"), ("at", "N")];
        let index = json!({ "IndexName": "by_age", "KeySchema": [part("at", "HASH")], "Projection": { "ProjectionType": "KEYS_ONLY" } });
        let table = json!({
            "TableName": name,
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [part("id", "HASH"), part("part", "RANGE")],
            "AttributeDefinitions": typed.map(|(name, kind)| json!({ "AttributeName": name, "AttributeType": kind })),
            "GlobalSecondaryIndexes": [index],
        });
        emulator.call("CreateTable", table)?;
        let age = |number: u64| match number % 5 {
            0 => None,
            1 => Some(YOUNG + number),
            _ => Some(OLD + number % 3 * 3_000_000 + number),
        };
        let original = by_id((0..count).map(|number| item(number, age(number), 1)));
        emulator.put(&name, original.values().cloned())?;
        let table = Self {
            name,
            proxy: Proxy::start(emulator.clone())?,
            emulator,
            project: Project::empty(servers, store)?,
            original,
        };
        table.write_job(settings).map(|()| table)
    }

    /// `settings` are the job's lines of TOML, other than `source` and `table`. `NEW` stands for [`Self::twin`].
    pub fn write_job(&self, settings: &str) -> Result<()> {
        let connections =
            format!("[connections]\naws = \"dynamodb://us-east-1\"\nlake = {:?}", self.project.store.url());
        let job = format!("[jobs.{}]\nsource = \"aws\"\ntable = {:?}", self.project.job, self.name);
        Ok(std::fs::write(
            self.project.job_file(),
            format!("{connections}\n{job}\n{}\n", settings.replace("NEW", &self.twin())),
        )?)
    }

    /// A name for a swap's new table.
    pub fn twin(&self) -> String {
        format!("{}_new", self.name)
    }

    pub fn drumlin(&self, arguments: &str) -> Invocation {
        self.project.drumlin(arguments).env("AWS_ENDPOINT_URL_DYNAMODB", &self.proxy.url)
    }

    pub fn run(&self) -> Invocation {
        self.drumlin("run JOB --yes")
    }

    /// Starts the run for workers to carry, as soon as this one polls.
    pub fn detach(&self, worker: &mut Process) -> Result<()> {
        wait_for("the worker to poll", || {
            worker.ensure_running()?;
            Ok(self.drumlin("run JOB --yes --detach").output()?.status.success().then_some(()))
        })
    }

    /// Waits until the run stands at the gate.
    pub fn reach(&self, gate: &str) -> Result<()> {
        self.project.wait_for_reason(&format!("{} {gate}`", self.project.job))
    }

    pub fn pass(&self, gate: &str) -> Result<()> {
        self.reach(gate)?;
        self.drumlin(&format!("approve JOB {gate}")).report().map(drop)
    }

    /// Wakes a frozen worker, and requires that it gives its step up without a write.
    pub fn wake(&self, frozen: &Process) -> Result<()> {
        let writes = self.proxy.writes();
        frozen.signal(Signal::SIGCONT)?;
        wait_for("the step to be given up", || {
            let has_given_up = frozen.stderr()?.contains("taken over by a later attempt");
            ensure!(self.proxy.writes() == writes, "the worker wrote when it woke");
            Ok(has_given_up.then_some(()))
        })
    }

    pub fn items(&self) -> Result<Items> {
        self.emulator.items(&self.name)
    }

    pub fn put(&self, items: impl IntoIterator<Item = Value>) -> Result<()> {
        self.emulator.put(&self.name, items)
    }

    pub fn original_where(&self, is_meant: impl Fn(&Value) -> bool) -> Items {
        by_id(self.original.values().filter(|item| is_meant(item)).cloned())
    }

    /// Every item in the archive's files, as DuckDB reads them.
    pub fn archived(&self) -> Result<Vec<Value>> {
        let rows = self.project.archive()?.rows(&self.name, "drumlin_item")?;
        rows.iter().map(|row| Ok(serde_json::from_str(row[0].as_deref().context("an item")?)?)).collect()
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        for name in [self.name.clone(), self.twin()] {
            self.emulator.call("DeleteTable", json!({ "TableName": name })).ok();
        }
    }
}
