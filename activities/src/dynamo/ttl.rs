//! A purge by `ttl`: gives each item the time at which it expires, and leaves the deleting to DynamoDB.

use anyhow::{Context, Result};
use aws_sdk_dynamodb::types::{AttributeValue, TimeToLiveSpecification};
use jiff::Timestamp;

use super::client::ask;
use super::item::Item;
use super::scan::{Refusal, Seen, all_of};
use super::session::{Page, Scan, Session};
use super::step::Step;
use super::table::Table;
use super::write::Written;
use crate::job::AgeLimit;

/// DynamoDB ignores an expiry that is five years past.
const IGNORED_AFTER_SECONDS: f64 = 5.0 * 365.0 * 86_400.0;
/// An expiry further back is moved up to this, which is just as due.
const FURTHEST_BACK_SECONDS: i64 = 86_400;

fn number(item: &Item, attribute: &str) -> Option<f64> {
    item.get(attribute)?.as_n().ok()?.parse().ok()
}

/// DynamoDB may delete the item at any moment.
pub fn is_due(item: &Item, attribute: &str) -> bool {
    let now = Timestamp::now().as_second() as f64;
    number(item, attribute).is_some_and(|expiry| (now - IGNORED_AFTER_SECONDS..now).contains(&expiry))
}

/// When the job would have the item expire, in seconds.
fn expiry(session: &Session<'_>, item: &Item) -> Option<i64> {
    let (age, _) = session.selection.age.as_ref()?;
    let AgeLimit::OlderThan(period) = age.limit else { return None };
    Some(
        session
            .selection
            .time_of(item)?
            .to_zoned_datetime(age.zone.clone())
            .checked_add(period)
            .ok()?
            .timestamp()
            .as_second(),
    )
}

/// Counts the items that turning TTL on would delete before the job would.
pub async fn survey(step: &Step<'_>) -> Result<()> {
    let (session, attribute) = (&step.session, &step.session.job.policy.dynamo.ttl_attribute);
    let scan = Scan { attributes: session.attributes(&[attribute]), is_consistent: true, ..session.scan() };
    let count = |mut page: Page| async move {
        page.items.retain(|item| number(item, attribute).is_some());
        let now = Timestamp::now().as_second() as f64;
        let is_surprise = |(item, matches): &(&Item, bool)| {
            let meant =
                expiry(session, item).filter(|_| *matches).map_or(f64::INFINITY, |expiry| expiry as f64);
            number(item, attribute)
                .is_some_and(|own| own > now - IGNORED_AFTER_SECONDS && own.max(now) < meant)
        };
        let matches = session.matches(&page).await?;
        Ok(Seen {
            found: page.items.iter().zip(matches).filter(is_surprise).count() as u64,
            ..Seen::default()
        })
    };
    step.scan(scan, count).await
}

pub async fn enable(session: &Session<'_>) -> Result<()> {
    switch(session, &session.table, Some(&session.job.policy.dynamo.ttl_attribute)).await
}

/// Turns TTL on for an attribute, or else off. DynamoDB refuses a switch to what is so already.
pub async fn switch(session: &Session<'_>, table: &Table, wanted: Option<&str>) -> Result<()> {
    let client = &session.client;
    let current = table.ttl_attribute(client).await?;
    let Some(attribute) = wanted.or(current.as_deref()).filter(|_| wanted != current.as_deref()) else {
        return Ok(());
    };
    let setting =
        TimeToLiveSpecification::builder().enabled(wanted.is_some()).attribute_name(attribute).build()?;
    let request = client.update_time_to_live().table_name(&table.name).time_to_live_specification(setting);
    match ask(|| request.clone().send()).await {
        Err(_) if table.ttl_attribute(client).await?.as_deref() == wanted => Ok(()),
        result => result.map(drop).context(format!("cannot switch TTL on {}", table.name)),
    }
}

pub async fn set(step: &Step<'_>) -> Result<()> {
    let (session, attribute) = (&step.session, &step.session.job.policy.dynamo.ttl_attribute);
    let set = |(item, expiry): (Item, i64)| {
        session.counted(async move {
            let value = AttributeValue::N(
                expiry.max(Timestamp::now().as_second() - FURTHEST_BACK_SECONDS).to_string(),
            );
            let condition = session.selection.still_holds(&item).and_is(attribute, None);
            Ok(match session.set(&item, attribute, value.clone(), condition).await? {
                Written::Done(_) => None,
                Written::Refused { found: Some(found), is_in_doubt: true }
                    if found.get(attribute) == Some(&value) =>
                {
                    None
                }
                Written::Refused { found, .. } => Some(Refusal::of(found)),
            })
        })
    };
    let visit = |page: Page| async move {
        let (mut seen, mut bare) = (Seen::default(), Vec::new());
        let ignored = Timestamp::now().as_second() as f64 - IGNORED_AFTER_SECONDS;
        for item in page.items {
            match (item.contains_key(attribute), expiry(session, &item)) {
                (true, _) if number(&item, attribute).is_some_and(|own| own > ignored) => {}
                (true, _) => seen.stays(format!("has a `{attribute}` that DynamoDB ignores")),
                (false, None) => seen.stays(session.selection.undated()),
                (false, Some(expiry)) => bare.push((item, expiry)),
            }
        }
        seen.note_refusals(all_of(session.each(bare, None, set).await)?);
        Ok(seen)
    };
    let filter = session.selection.filter.clone();
    step.scan(Scan { filter, attributes: session.attributes(&[attribute]), ..session.scan() }, visit).await
}
