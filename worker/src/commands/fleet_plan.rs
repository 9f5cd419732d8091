//! One plan for a fleet, from a plan of each shard.

use anyhow::Result;
use drumlin_activities::fleet::HOMELESS;
use drumlin_activities::{Findings, Job, classify};
use drumlin_proto::Action;
use futures::future::join_all;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::any_plan::{AnyPlan, Request};
use crate::show::{FleetPlanView, ShardLine};

const SHARDS_AT_ONCE_ON_A_SERVER: usize = 4;

pub(super) struct FleetPlan {
    lines: Vec<ShardLine>,
    /// The first shard with each tree, and its plan.
    kinds: Vec<(Job, AnyPlan)>,
    /// Only what stands in the way of all shards.
    pub findings: Findings,
}

impl FleetPlan {
    pub async fn make(job: &Job, request: &Request) -> Result<Self> {
        let census = job.census().await;
        census.ensure_any(job)?;
        let shards: Vec<_> = census.shards.iter().map(|shard| job.on_shard(shard)).try_collect()?;
        let plan = async |shard: &Job| Box::pin(AnyPlan::make(shard, request.clone())).await;
        let on_a_server = async |shards: &[Job]| {
            stream::iter(shards).map(plan).buffered(SHARDS_AT_ONCE_ON_A_SERVER).collect::<Vec<_>>().await
        };
        let plans =
            join_all(shards.chunk_by(|a, b| a.source.template == b.source.template).map(on_a_server)).await;

        let mut fleet = Self { lines: Vec::new(), kinds: Vec::new(), findings: Findings::default() };
        shards.iter().zip(plans.into_iter().flatten()).for_each(|(shard, plan)| fleet.add(shard, plan));
        for (server, error) in &census.unreachable {
            fleet.lines.push(ShardLine::held(server, classify(error).message));
        }
        if request.action == Action::Restore {
            let mut homeless =
                if census.unreachable.is_empty() { job.archived_shards().await? } else { [].into() };
            for shard in &census.shards {
                homeless.remove(shard);
            }
            fleet.lines.extend(homeless.iter().map(|shard| ShardLine::held(shard, HOMELESS.to_owned())));
        }
        fleet.refuse(!request.scope.key.is_empty());
        Ok(fleet)
    }

    fn add(&mut self, shard: &Job, plan: Result<AnyPlan>) {
        let plan = match plan.and_then(|plan| plan.findings().ensure_safe().map(|()| plan)) {
            Err(error) => return self.lines.push(ShardLine::held(&shard.shard(), classify(&error).message)),
            Ok(plan) => plan,
        };
        let (estimated_rows, tables) = (plan.estimated_rows(), plan.tables());
        let is_like = |(_, known): &(Job, AnyPlan)| known.tables() == tables;
        let kind = self.kinds.iter().position(is_like).unwrap_or(self.kinds.len());
        // A shard that has rows shows more of what would happen.
        match self.kinds.get_mut(kind) {
            Some(known) if known.1.estimated_rows() == 0 && estimated_rows > 0 => {
                *known = (shard.clone(), plan)
            }
            Some(_) => {}
            None => self.kinds.push((shard.clone(), plan)),
        }
        self.lines.push(ShardLine { shard: shard.shard(), estimated_rows, plan: Some(kind), obstacle: None });
    }

    fn refuse(&mut self, is_one_record: bool) {
        let with_rows = self.lines.iter().filter(|line| line.estimated_rows > 0).count();
        if let Some(first) = self.lines.first().filter(|_| self.kinds.is_empty()) {
            let obstacle = first.obstacle.as_deref().unwrap_or_default();
            self.findings.refusals.push(format!("no shard can run; {}: {obstacle}", first.shard));
        } else if is_one_record && with_rows > 1 {
            self.findings.refusals.push(format!("{with_rows} shards have that key; name one with --shard"));
        } else if is_one_record && self.has_obstacle() {
            self.findings
                .refusals
                .push("a shard that was not planned may have that key too; name one with --shard".into());
        }
    }

    pub fn has_obstacle(&self) -> bool {
        self.lines.iter().any(|line| line.obstacle.is_some())
    }

    pub fn tables(&self) -> Vec<String> {
        self.kinds.iter().flat_map(|(_, plan)| plan.tables()).sorted().dedup().collect()
    }

    pub fn view<'a>(&'a self, job: &'a Job, action: Action, in_full: bool) -> FleetPlanView<'a> {
        let shown = self.kinds.iter().map(|(shard, plan)| plan.shown(shard, action, in_full));
        let (texts, plans) = shown.unzip();
        FleetPlanView {
            job: &job.name,
            estimated_rows: self.lines.iter().map(|line| line.estimated_rows).sum(),
            shards: &self.lines,
            plans,
            texts,
            examples: self.kinds.iter().map(|(shard, _)| shard.shard()).collect(),
            in_full,
        }
    }
}
