//! A session's writes. Each has a condition, which rules out `BatchWriteItem`.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use aws_sdk_dynamodb::error::SdkError;
use aws_sdk_dynamodb::operation::delete_item::DeleteItemError;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::operation::put_item::builders::PutItemFluentBuilder;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::types::ReturnConsumedCapacity::Total;
use aws_sdk_dynamodb::types::{
    AttributeValue, ConditionCheck, Delete, Put, ReturnValue,
    ReturnValuesOnConditionCheckFailure as OnFailure, TransactWriteItem,
};

use super::client::ask;
use super::expression::Expression;
use super::item::{self, Item};
use super::price::WRITE_BYTES;
use super::session::{Reply, Session, Stopped, units};
use crate::metrics;

pub enum Written {
    /// With the item that a delete took.
    Done(Option<Item>),
    /// The condition is false of this item. If `is_in_doubt`, a try whose reply was lost may be the reason.
    Refused { found: Option<Item>, is_in_doubt: bool },
}

/// The SDK's builders share these methods, but no trait.
macro_rules! only_if {
    ($request:expr, $condition:expr) => {
        $request
            .set_condition_expression($condition.text())
            .set_expression_attribute_names($condition.names())
            .set_expression_attribute_values($condition.values())
    };
}

/// Sends a write of one item. DynamoDB bills one that it refuses too, and does not say for how much.
macro_rules! send {
    ($session:expr, $request:expr, $error:ident) => {{
        let request = $request
            .return_consumed_capacity(Total)
            .return_values_on_condition_check_failure(OnFailure::AllOld);
        let send = || async {
            match request.clone().send().await {
                Ok(done) => Ok(Reply::Answer(Ok(done.attributes), units(&done.consumed_capacity))),
                Err(error) => match error.as_service_error() {
                    Some($error::ConditionalCheckFailedException(refusal)) => {
                        Ok(Reply::Answer(Err(refusal.item.clone()), units_to_write(refusal.item())))
                    }
                    _ => Err(error),
                },
            }
        };
        $session.call(&$session.writes, send).await.map(|(answer, is_in_doubt)| {
            answer.map_or_else(|found| Written::Refused { found, is_in_doubt }, Written::Done)
        })
    }};
}

pub fn units_to_write(item: Option<&Item>) -> f64 {
    (item.map_or(0, item::size) as f64 / WRITE_BYTES).ceil().max(1.0)
}

impl Session<'_> {
    pub async fn delete(&self, item: &Item, condition: Expression) -> Result<Written> {
        let request =
            self.client.delete_item().table_name(&self.table.name).set_key(Some(self.table.key_of(item)));
        send!(self, only_if!(request, condition).return_values(ReturnValue::AllOld), DeleteItemError)
    }

    fn put_request(&self, item: &Item) -> PutItemFluentBuilder {
        let is_absent = Expression::default().and_is(&self.table.key[0].0, None);
        only_if!(self.client.put_item().table_name(&self.table.name).set_item(Some(item.clone())), is_absent)
    }

    pub async fn put_if_absent(&self, item: &Item) -> Result<Written> {
        send!(self, self.put_request(item), PutItemError)
    }

    /// Undoes a delete at once, even if the step is to stop.
    pub async fn put_back(&self, item: &Item) -> Result<()> {
        let request = self.put_request(item);
        ask(|| request.clone().send()).await.map(drop)
    }

    pub async fn set(
        &self,
        item: &Item,
        name: &str,
        value: AttributeValue,
        mut condition: Expression,
    ) -> Result<Written> {
        let update = format!("SET {} = {}", condition.name(name), condition.value(value));
        let request =
            self.client.update_item().table_name(&self.table.name).set_key(Some(self.table.key_of(item)));
        send!(self, only_if!(request.update_expression(update), condition), UpdateItemError)
    }

    /// Puts `wanted` in a swap's new table, or else deletes `key` there, if both tables meet their conditions at
    /// that moment. Returns whether they did.
    pub async fn mirror(
        &self,
        key: &Item,
        wanted: Option<&Item>,
        old: Expression,
        new: Expression,
    ) -> Result<bool> {
        let (key, to, action) =
            (Some(self.table.key_of(key)), &self.job.policy.dynamo.to_table, TransactWriteItem::builder);
        let check =
            only_if!(ConditionCheck::builder().table_name(&self.table.name).set_key(key.clone()), old);
        let change = match wanted {
            Some(item) => action()
                .put(only_if!(Put::builder().table_name(to).set_item(Some(item.clone())), new).build()?),
            None => action().delete(only_if!(Delete::builder().table_name(to).set_key(key), new).build()?),
        };
        let request = (self.client.transact_write_items().client_request_token(uuid::Uuid::new_v4()))
            .transact_items(action().condition_check(check.build()?).build())
            .transact_items(change.build())
            .return_consumed_capacity(Total);
        let send = || async {
            let error: SdkError<_> = match request.clone().send().await {
                Ok(done) => return Ok(Reply::Answer(true, units(done.consumed_capacity()))),
                Err(error) => error,
            };
            let Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) =
                error.as_service_error()
            else {
                return Err(error);
            };
            let has =
                |code| cancelled.cancellation_reasons().iter().any(|reason| reason.code() == Some(code));
            match () {
                () if has("ConditionalCheckFailed") => Ok(Reply::Answer(false, 4.0 * units_to_write(wanted))),
                () if has("ThrottlingError") || has("ProvisionedThroughputExceeded") => Ok(Reply::Throttled),
                () if has("TransactionConflict") => Ok(Reply::Conflict),
                () => Err(error),
            }
        };
        Ok(self.call(&self.writes, send).await?.0)
    }

    /// How many of so many items `max_rows` still allows, unless that is none.
    pub fn rows_allowed(&self, wanted: usize) -> Result<usize> {
        match self.rows_left.load(Relaxed) {
            0 => Err(self.stop_at_cap()),
            left => Ok(left.min(wanted as u64) as usize),
        }
    }

    fn stop_at_cap(&self) -> anyhow::Error {
        self.is_at_cap.store(true, Relaxed);
        Stopped.into()
    }

    /// Makes one item's change within `max_rows` and `rows_per_second`. `change` gives the reason if the item stays.
    pub async fn counted<R>(&self, change: impl Future<Output = Result<Option<R>>>) -> Result<Option<R>> {
        if let Some(items) = &self.items {
            items.turn(|| self.go_on()).await?;
        }
        if self.failure.get().is_some() {
            return Err(Stopped.into());
        }
        if self.rows_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            return Err(self.stop_at_cap());
        }
        let (began, stayed) = (Instant::now(), change.await?);
        if stayed.is_some() {
            self.rows_left.fetch_add(1, Relaxed);
        } else {
            self.rows.fetch_add(1, Relaxed);
            metrics::chunk(&self.job.name, 1, began.elapsed());
        }
        Ok(stayed)
    }
}
