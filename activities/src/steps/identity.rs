//! Binds an archive to one database, and notices when that database has gone back in time.

use anyhow::Result;
use drumlin_proto::{Fault, FaultKind, SourceIdentity, shard_option};

use super::Site;
use super::settle::seal_whole;
use crate::dynamo;
use crate::format::{Archive, ManifestName, sequence_of};
use crate::job::Job;
use crate::ledger::Head;
use crate::sql::{Db, Transaction};
use crate::whole::give_up_missing;

pub(super) async fn identity(db: &mut Db) -> Result<SourceIdentity> {
    db.begin(Transaction::Snapshot).await?;
    let server = db.dialect.server(db).await?;
    db.commit().await?;
    Ok(SourceIdentity { address: db.source.address.clone(), server })
}

pub fn needs_approval(job: &Job, cause: &str) -> Fault {
    FaultKind::Unsafe.because(format!(
        "{cause}; once you are sure that this is the right database, run `drumlin approve {} source{}`",
        job.name,
        shard_option(&job.shard())
    ))
}

/// Fails unless the archive belongs to this very database. A clone has the ledger too, but other rows.
pub(super) async fn check_owner(job: &Job, db: &mut Db, archive: &Archive) -> Result<SourceIdentity> {
    let (ours, location) = (identity(db).await?, archive.store.location());
    let describe =
        |source: &SourceIdentity| format!("{} {}", source.address, source.server).trim().to_owned();
    match archive.source().await? {
        Some(owner) if owner == ours => Ok(ours),
        Some(owner) => {
            let cause = format!(
                "{location} holds the archive of another database ({}), not of this one ({})",
                describe(&owner),
                describe(&ours)
            );
            Err(needs_approval(job, &cause).into())
        }
        None => Err(needs_approval(job, &archive.why_gone()).into()),
    }
}

impl Site<'_> {
    pub(super) fn store_is_ahead(&self) -> Fault {
        let cause = "the archive is ahead of the ledger, as after a restored backup or a failover that lost commits, \
                     so rows archived since may be in both places, and rows restored since in neither";
        needs_approval(self.job, cause)
    }

    /// The highest segment number in a store with these live manifests.
    pub(super) async fn newest_sealed(&self, live: &[ManifestName]) -> Result<u64> {
        let restored = self.archive.restores_among(live).await?.into_keys();
        let archived = live.iter().map(|name| name.segment.clone());
        Ok(archived.chain(restored).filter_map(|segment| sequence_of(&segment)).max().unwrap_or(0))
    }

    pub(super) async fn is_sealed(&self, head: &Head) -> Result<bool> {
        let manifest = self
            .archive
            .intact_manifest(&ManifestName::sealed_by(&head.segment, &head.detail.restores))
            .await?;
        Ok(manifest.is_some_and(|manifest| manifest.sealed_by == head.segment))
    }

    /// Fails if the ledger has lost commits that the store remembers. Returns its newest segment's number.
    pub(super) async fn check_ledger(&mut self, at_least: u64) -> Result<u64> {
        let sequence = self.ledger.sequence(&mut self.db).await?;
        if sequence < at_least {
            return Err(self.store_is_ahead().into());
        }
        for head in self.ledger.heads(&mut self.db).await? {
            // A segment is closed before it is sealed, so the second look tells a loss from a race.
            if !head.closed && self.is_sealed(&head).await? && self.is_open(&head.segment).await? {
                return Err(self.store_is_ahead().into());
            }
        }
        Ok(sequence)
    }

    pub(super) async fn is_open(&mut self, segment: &str) -> Result<bool> {
        Ok(self.ledger.heads(&mut self.db).await?.iter().any(|head| head.segment == segment && !head.closed))
    }
}

/// A person vouches for the database: the archive becomes its own, and the ledger catches up with the store.
/// Where it is unknown whether rows left the source, the archive keeps them.
pub async fn adopt_source(job: &Job) -> Result<SourceIdentity> {
    if job.is_on_dynamodb() {
        return dynamo::adopt_source(job).await;
    }
    let mut site = Site::open(job).await?;
    let ours = identity(&mut site.db).await?;
    let staged = site.archive.staged_segments().await?;
    let newest = site.newest_sealed(&site.archive.live_manifests().await?).await?;
    site.ledger.create_if_missing(&mut site.db).await?;
    let heads = site.ledger.heads(&mut site.db).await?;
    for head in &heads {
        site.ledger.close(&mut site.db, &head.segment).await?;
        let is_here = head.detail.store == site.archive.store.address;
        let can_settle = is_here && (!head.detail.restores.is_empty() || staged.contains_key(&head.segment));
        if !can_settle {
            site.ledger.prune(&mut site.db, &head.segment).await?;
        }
    }
    let unknown = staged
        .iter()
        .filter(|(segment, deleting)| **deleting && heads.iter().all(|head| head.segment != **segment));
    for (segment, _) in unknown {
        seal_whole(&site.archive, segment).await?;
        site.ledger.prune(&mut site.db, segment).await?;
    }
    let newest = staged.keys().filter_map(|segment| sequence_of(segment)).fold(newest, u64::max);
    site.ledger.skip_past(&mut site.db, newest).await?;
    give_up_missing(&mut site.db, &site.ledger).await?;
    job.enrol().await?;
    site.archive.bind(&ours, true).await
}
