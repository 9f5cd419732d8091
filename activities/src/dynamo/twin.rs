//! A swap's new table, which has the old one's keys, indexes and settings; and the old one's end.

use std::time::Duration;

use anyhow::{Context, Result};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::create_table::builders::CreateTableFluentBuilder;
use aws_sdk_dynamodb::types::{
    BillingMode, GlobalSecondaryIndex, LocalSecondaryIndex, OnDemandThroughput,
    PointInTimeRecoverySpecification, ProvisionedThroughput, ProvisionedThroughputDescription,
    SseSpecification, TableStatus, Tag,
};
use drumlin_proto::FaultKind;

use super::client::{NOT_FOUND, ask, ask_unless};
use super::session::Session;
use super::table::Table;
use super::ttl;

/// Its value is the old table's id. Repairs delete items, so they go only to a table that has it.
const REPLACES: &str = "drumlin:replaces";
/// Its value is the same. From here on the application may rely on the table.
const HANDED_OVER: &str = "drumlin:handed-over";
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOKS_FOR_TAGS: u32 = 60;

pub struct Twin {
    pub table: Table,
    pub is_handed_over: bool,
}

async fn tags(client: &Client, table: &Table) -> Result<Vec<Tag>> {
    let (mut tags, mut token) = (Vec::new(), None);
    loop {
        let page = ask(|| {
            client.list_tags_of_resource().resource_arn(table.arn()).set_next_token(token.clone()).send()
        })
        .await?;
        tags.extend(page.tags.unwrap_or_default());
        token = page.next_token;
        if token.is_none() {
            return Ok(tags);
        }
    }
}

fn tag(key: &str, old: &Table) -> Result<Tag> {
    Ok(Tag::builder().key(key).value(old.described.table_id().unwrap_or(old.arn())).build()?)
}

/// Fails if the name is another table's.
pub async fn find(session: &Session<'_>) -> Result<Option<Twin>> {
    let (client, old, name) = (&session.client, &session.table, &session.job.policy.dynamo.to_table);
    let table = loop {
        match Table::find(client, name).await? {
            None => return Ok(None),
            Some(table) if table.described.table_status() != Some(&TableStatus::Creating) => break table,
            Some(_) => session.go_on()?,
        }
        tokio::time::sleep(LOOK_EVERY).await;
    };
    let tags = tags(client, &table).await?;
    if !tags.contains(&tag(REPLACES, old)?) {
        let cause = format!(
            "the table {name} exists, and no swap of {} made it; choose another `to_table`",
            old.name
        );
        return Err(FaultKind::Unsafe.because(cause).into());
    }
    Ok(Some(Twin { is_handed_over: tags.contains(&tag(HANDED_OVER, old)?), table }))
}

pub async fn existing(session: &Session<'_>) -> Result<Twin> {
    let gone =
        format!("the table {} does not exist; start anew with --restart", session.job.policy.dynamo.to_table);
    Ok(find(session).await?.ok_or(FaultKind::Unsafe.because(gone))?)
}

pub async fn create(session: &Session<'_>) -> Result<()> {
    let (client, old) = (&session.client, &session.table);
    if find(session).await?.is_none() {
        let mut tags = tags(client, old).await?;
        tags.retain(|tag| !tag.key.starts_with("aws:") && !tag.key.starts_with("drumlin:"));
        let request = like(client, old)?.set_tags(Some(tags)).tags(tag(REPLACES, old)?);
        let request = request.table_name(&session.job.policy.dynamo.to_table);
        ask_unless("ResourceInUseException", || request.clone().send())
            .await
            .context("cannot create the new table")?;
        // A new table and its tags show only after some seconds.
        for _ in 0..LOOKS_FOR_TAGS {
            if matches!(find(session).await, Ok(Some(_))) {
                break;
            }
            session.go_on()?;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
    let new = existing(session).await?.table;
    ttl::switch(session, &new, old.ttl_attribute(client).await?.as_deref()).await?;
    if let Some(days) = old.recovery_days(client).await? {
        let recovery = PointInTimeRecoverySpecification::builder().point_in_time_recovery_enabled(true);
        let recovery = recovery.recovery_period_in_days(days).build()?;
        let request = client
            .update_continuous_backups()
            .table_name(&new.name)
            .point_in_time_recovery_specification(recovery);
        ask(|| request.clone().send()).await?;
    }
    Ok(())
}

fn like(client: &Client, table: &Table) -> Result<CreateTableFluentBuilder> {
    let (old, is_on_demand) = (&table.described, table.is_on_demand());
    let provisioned = |units: Option<&ProvisionedThroughputDescription>| {
        let same = |units: &ProvisionedThroughputDescription| {
            (ProvisionedThroughput::builder().set_read_capacity_units(units.read_capacity_units))
                .set_write_capacity_units(units.write_capacity_units)
                .build()
        };
        units.filter(|_| !is_on_demand).map(same).transpose()
    };
    let most = |most: &Option<OnDemandThroughput>| most.clone().filter(|_| is_on_demand);
    let encryption = old.sse_description().filter(|it| it.kms_master_key_arn.is_some()).map(|it| {
        let same = SseSpecification::builder().enabled(true).set_sse_type(it.sse_type.clone());
        same.set_kms_master_key_id(it.kms_master_key_arn.clone()).build()
    });
    let mut request = (client.create_table().set_key_schema(old.key_schema.clone()))
        .set_attribute_definitions(old.attribute_definitions.clone())
        .billing_mode(if is_on_demand { BillingMode::PayPerRequest } else { BillingMode::Provisioned })
        .set_provisioned_throughput(provisioned(old.provisioned_throughput())?)
        .set_on_demand_throughput(most(&old.on_demand_throughput))
        .set_stream_specification(old.stream_specification.clone().filter(|stream| stream.stream_enabled))
        .set_sse_specification(encryption)
        .set_table_class(old.table_class_summary().and_then(|summary| summary.table_class.clone()))
        .set_deletion_protection_enabled(old.deletion_protection_enabled);
    for index in old.global_secondary_indexes() {
        let same = (GlobalSecondaryIndex::builder().set_index_name(index.index_name.clone()))
            .set_key_schema(index.key_schema.clone())
            .set_projection(index.projection.clone())
            .set_provisioned_throughput(provisioned(index.provisioned_throughput())?)
            .set_on_demand_throughput(most(&index.on_demand_throughput));
        request = request.global_secondary_indexes(same.build()?);
    }
    for index in old.local_secondary_indexes() {
        let same = (LocalSecondaryIndex::builder().set_index_name(index.index_name.clone()))
            .set_key_schema(index.key_schema.clone())
            .set_projection(index.projection.clone());
        request = request.local_secondary_indexes(same.build()?);
    }
    Ok(request)
}

pub async fn hand_over(session: &Session<'_>) -> Result<()> {
    let new = existing(session).await?.table;
    let request =
        session.client.tag_resource().resource_arn(new.arn()).tags(tag(HANDED_OVER, &session.table)?);
    ask(|| request.clone().send()).await.map(drop)
}

pub async fn ensure_droppable(session: &Session<'_>) -> Result<()> {
    existing(session).await?;
    if session.table.described.deletion_protection_enabled == Some(true) {
        let cause = format!(
            "{} has deletion protection, which Drumlin leaves to you to turn off",
            session.table.name
        );
        return Err(FaultKind::Blocked.because(cause).into());
    }
    Ok(())
}

pub async fn drop_old(session: &Session<'_>) -> Result<()> {
    if session.table.described.table_status() != Some(&TableStatus::Deleting) {
        ensure_droppable(session).await?;
        ask_unless(NOT_FOUND, || session.client.delete_table().table_name(&session.table.name).send())
            .await?;
    }
    Ok(())
}
