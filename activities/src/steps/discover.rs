//! The first and last steps of each spell of work.

use anyhow::Result;
use drumlin_proto::{Action, Discovery, Tally};

use super::bundling::bundle_all;
use super::identity::identity;
use super::{Attempt, into};
use crate::{failpoint, index, whole};

/// Runs the plan's checks, freezes the upper keys, and settles whatever an earlier run left open.
pub async fn discover(attempt: &Attempt<'_>) -> Result<Discovery> {
    let mut site = attempt.confirmed_site().await?;
    if attempt.copies() {
        return into::discover(attempt, site).await;
    }
    let plan = match attempt.run.action() {
        Action::Restore => site.plan_restore(&attempt.scope()).await?,
        _ => site.plan_archive(attempt.as_of()?).await?,
    };
    plan.findings.ensure_safe()?;
    site.ledger.create_if_missing(&mut site.db).await?;
    site.ledger.lease(&attempt.job.name, &attempt.run.id, plan.moving_tables()).keep(&mut site.db).await?;
    if site.archive.source().await?.is_none() {
        attempt.job.enrol().await?;
        site.archive.bind(&identity(&mut site.db).await?, false).await?;
    }
    let recovered = site.recover().await?;
    failpoint::hit("discover.done").await?;
    Ok(Discovery {
        definition: attempt.job.definition()?,
        tables: plan.changes,
        estimated_rows: plan.estimated_rows,
        stretches: plan.stretches,
        skipped: plan.skipped,
        wholes: plan.wholes,
        has_leftovers: plan.has_leftovers,
        sequence: site.ledger.sequence(&mut site.db).await?,
        recovered: Some(recovered),
        ..Discovery::default()
    })
}

/// Settles the segments of attempts that were cut short, and lets other runs at the tables.
pub async fn release(attempt: &Attempt<'_>) -> Result<Tally> {
    let mut site = attempt.site().await?;
    if !site.ledger.exists(&mut site.db).await? {
        return Ok(Tally::default());
    }
    if attempt.copies() {
        return into::release(attempt, site).await;
    }
    whole::clear::shut_out(&mut site.db, &site.ledger).await?;
    let recovered = site.recover().await?;
    bundle_all(&site.archive).await?;
    let confirmed =
        attempt.run.definition.get("to").filter(|to| to.starts_with('/') || to.starts_with("s3://"));
    if let Some(former) = confirmed.filter(|to| **to != site.archive.store.address) {
        // The job may have been pointed elsewhere because this store does not work.
        if let Err(error) = async { bundle_all(&attempt.job.archive_at(former).await?).await }.await {
            tracing::warn!(job = attempt.job.name, "files in {former} may wait to be bundled: {error:#}");
        }
    }
    index::update(&mut site).await?;
    attempt.lease(&site.ledger, []).give_up(&mut site.db).await?;
    Ok(recovered)
}
