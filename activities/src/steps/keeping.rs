//! What a plan says of the archive's options, and of a destination that keeps rows in a form of its own.

use anyhow::Result;
use drumlin_proto::Manifest;
use jiff::Timestamp;

use super::Site;
use super::plan::Plan;
use crate::fault::is_damage;
use crate::tree::Names;

impl Site<'_> {
    /// Shows what the archive holds: the last that was sealed, or else one that the next run will seal.
    async fn sample_manifest(&self, plan: &Plan) -> Result<Option<Manifest>> {
        let last = match plan.last_sealed.clone() {
            // One may have left staging since the plan began.
            None => self.archive.live_manifests().await?.pop(),
            last => last,
        };
        if let Some(name) = last {
            return self.archive.intact_manifest(&name).await;
        }
        let mut staged = self.archive.staged_segments().await?.into_iter();
        let Some((segment, _)) = staged.find(|(_, is_deleting)| *is_deleting) else { return Ok(None) };
        match self.archive.deleting(&segment).await {
            Err(error) if is_damage(&error) => Ok(None),
            manifest => manifest.map(Some),
        }
    }

    /// Follows `add_trees`.
    pub(super) async fn check_keeping(&self, as_of: Timestamp, plan: &mut Plan) -> Result<()> {
        let (job, options) = (self.job, &self.job.archiving);
        let (sample, findings) = (self.sample_manifest(plan).await?, &mut plan.findings);
        for tree in &plan.trees {
            options.lookup.iter().try_for_each(|name| Names::column(tree.root(), name).map(drop))?;
            if let Some(shelf) = &self.archive.shelf {
                let manifest = Manifest {
                    tree: Some(tree.clone()),
                    collection: job.collection()?,
                    ..Manifest::default()
                };
                findings.refusals.extend(shelf.refusals(&manifest).await?);
            }
        }
        if !options.exclude.is_empty() {
            let columns = options.exclude.join(", ");
            findings
                .warnings
                .push(format!("these columns are left out, and can never be restored: {columns}; their rows can be only while \
                 each allows NULL or has a default, and no generated column in the archive depends on it"));
        }
        if options.copies_only {
            findings.warnings.push("the rows are copied, and none is deleted".to_owned());
        }
        // Nothing tells a row that was copied from one that was not, so a second run would keep it twice.
        if let Some(Manifest { copied_as_of, .. }) = sample
            && copied_as_of != job.copied_as_of(as_of)
        {
            let what =
                if copied_as_of.is_empty() { "rows that have left the source" } else { "an earlier copy" };
            findings.refusals.push(format!(
                "{} holds {what}, and a copy needs an archive to itself; give the job another name",
                self.archive.store.location()
            ));
        }
        Ok(())
    }

    pub(super) async fn check_restoring(&self, plan: &mut Plan) -> Result<()> {
        let (sample, findings) = (self.sample_manifest(plan).await?, &mut plan.findings);
        let Some(Manifest { copied_as_of, tree: Some(tree), .. }) = sample else {
            return Ok(());
        };
        if !copied_as_of.is_empty() && tree.root().record_key().is_empty() {
            let cause = "the archive is a copy of a table without a key, so live rows would be doubled";
            findings.refusals.push(format!("{cause}; restore it --into another database"));
        }
        if !self.job.archiving.exclude.is_empty() {
            let columns = self.job.archiving.exclude.join(", ");
            findings.warnings.push(format!("these columns were left out, and get their defaults: {columns}"));
        }
        Ok(())
    }
}
