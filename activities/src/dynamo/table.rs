//! What DynamoDB says of a table.

use anyhow::{Context, Result};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{
    AttributeValue, BillingMode, KeySchemaElement, KeyType, Projection, ProjectionType, ScalarAttributeType,
    TableDescription, TimeToLiveStatus,
};
use drumlin_proto::FaultKind;
use itertools::Itertools;

use super::client::{NOT_FOUND, ask, ask_unless};
use super::item::Item;
use crate::fault::nearest;

/// Of a table's capacity, what a job takes unless it says otherwise.
const DEFAULT_SHARE: f64 = 0.25;
/// Reads and writes a second that a new on-demand table serves.
const ON_DEMAND_CAPACITY: (i64, i64) = (12_000, 4_000);

pub struct Table {
    pub name: String,
    /// The partition key, and then any sort key.
    pub key: Vec<(String, ScalarAttributeType)>,
    pub described: TableDescription,
}

/// A global or a local index.
pub struct Index<'a> {
    pub name: &'a str,
    pub key: &'a [KeySchemaElement],
    pub projection: Option<&'a Projection>,
}

impl Table {
    pub async fn find(client: &Client, name: &str) -> Result<Option<Self>> {
        let answer = ask_unless(NOT_FOUND, || client.describe_table().table_name(name).send()).await?;
        let Some(described) = answer.and_then(|answer| answer.table) else { return Ok(None) };
        let typed = |part: &KeySchemaElement| {
            let definitions = described.attribute_definitions();
            let defined = definitions.iter().find(|defined| defined.attribute_name == part.attribute_name)?;
            Some((part.attribute_name.clone(), defined.attribute_type.clone()))
        };
        let parts = described.key_schema().iter().sorted_by_key(|part| part.key_type != KeyType::Hash);
        let key = parts.map(typed).collect::<Option<_>>().context("a table's key has types")?;
        Ok(Some(Self { name: name.to_owned(), key, described }))
    }

    pub async fn describe(client: &Client, name: &str) -> Result<Self> {
        if let Some(table) = Self::find(client, name).await? {
            return Ok(table);
        }
        let others = client.list_tables().send().await.ok().and_then(|list| list.table_names);
        let advice = nearest(name, others.unwrap_or_default());
        Err(FaultKind::Usage
            .because(format!("this account has no table `{name}` in this region{advice}"))
            .into())
    }

    /// It names the account, which the job file does not.
    pub fn arn(&self) -> &str {
        self.described.table_arn().unwrap_or(&self.name)
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().map(|(name, _)| name.as_str())
    }

    pub fn key_of(&self, item: &Item) -> Item {
        self.key_names().filter_map(|name| Some((name.to_owned(), item.get(name)?.clone()))).collect()
    }

    /// An item's key as something to sort and look up by.
    pub fn id_of(&self, item: &Item) -> Vec<Vec<u8>> {
        self.key_names().filter_map(|name| Some(scalar(item.get(name)?)?.to_vec())).collect()
    }

    pub fn is_on_demand(&self) -> bool {
        self.described.billing_mode_summary().and_then(|summary| summary.billing_mode())
            == Some(&BillingMode::PayPerRequest)
    }

    pub fn indexes(&self) -> impl Iterator<Item = Index<'_>> {
        let global = self.described.global_secondary_indexes().iter();
        let local = self.described.local_secondary_indexes().iter();
        (global.map(|index| (index.index_name(), index.key_schema(), index.projection())))
            .chain(local.map(|index| (index.index_name(), index.key_schema(), index.projection())))
            .map(|(name, key, projection)| Index { name: name.unwrap_or_default(), key, projection })
    }

    /// Reads and writes a second. A write is throttled by the weakest index, and a read by what it scans.
    pub fn default_caps(&self, scanned_index: Option<&str>) -> (f64, f64) {
        let table = &self.described;
        let indexes = table.global_secondary_indexes().iter().map(|index| {
            (
                index.index_name() == scanned_index,
                index.provisioned_throughput(),
                index.on_demand_throughput(),
            )
        });
        let all = indexes.chain([(true, table.provisioned_throughput(), table.on_demand_throughput())]);
        let (mut reads, mut writes) =
            if self.is_on_demand() { ON_DEMAND_CAPACITY } else { (i64::MAX, i64::MAX) };
        for (is_read, provisioned, most) in all {
            let units = match self.is_on_demand() {
                true => most.map(|most| (most.max_read_request_units, most.max_write_request_units)),
                false => provisioned.map(|units| (units.read_capacity_units, units.write_capacity_units)),
            };
            let (read, written) = units.unwrap_or_default();
            reads = reads.min(read.filter(|units| is_read && *units > 0).unwrap_or(reads));
            writes = writes.min(written.filter(|units| *units > 0).unwrap_or(writes));
        }
        (reads as f64 * DEFAULT_SHARE, writes as f64 * DEFAULT_SHARE)
    }

    /// The attribute by which items expire, if TTL is on.
    pub async fn ttl_attribute(&self, client: &Client) -> Result<Option<String>> {
        let answer = ask(|| client.describe_time_to_live().table_name(&self.name).send()).await?;
        let is_on = |status: Option<&_>| {
            matches!(status, Some(TimeToLiveStatus::Enabled | TimeToLiveStatus::Enabling))
        };
        Ok(answer
            .time_to_live_description
            .filter(|ttl| is_on(ttl.time_to_live_status()))
            .and_then(|ttl| ttl.attribute_name))
    }

    /// How many days point-in-time recovery reaches back, if it is on.
    pub async fn recovery_days(&self, client: &Client) -> Result<Option<i32>> {
        let answer = ask(|| client.describe_continuous_backups().table_name(&self.name).send()).await?;
        let recovery =
            answer.continuous_backups_description.and_then(|it| it.point_in_time_recovery_description);
        let on = recovery
            .filter(|it| it.point_in_time_recovery_status().is_some_and(|it| it.as_str() == "ENABLED"));
        Ok(on.map(|it| it.recovery_period_in_days.unwrap_or(35)))
    }
}

impl Index<'_> {
    pub fn projects_all(&self) -> bool {
        self.projection.and_then(Projection::projection_type) == Some(&ProjectionType::All)
    }

    pub fn projects(&self, table: &Table, attribute: &str) -> bool {
        let own = self.key.iter().map(KeySchemaElement::attribute_name);
        let included =
            self.projection.into_iter().flat_map(Projection::non_key_attributes).map(String::as_str);
        self.projects_all() || table.key_names().chain(own).chain(included).any(|name| name == attribute)
    }
}

/// The bytes of a string, a number or binary.
pub fn scalar(value: &AttributeValue) -> Option<&[u8]> {
    match value {
        AttributeValue::S(text) | AttributeValue::N(text) => Some(text.as_bytes()),
        AttributeValue::B(bytes) => Some(bytes.as_ref()),
        _ => None,
    }
}
