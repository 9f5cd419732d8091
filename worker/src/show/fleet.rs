//! A fleet's plan: one shard's for each tree, and a line for each shard.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::table::columns;
use super::units::counted;

/// Before a run on more shards than this, only those that are held up get a line.
const MOST_LINES: usize = 40;

#[derive(Serialize)]
pub struct ShardLine {
    pub shard: String,
    pub estimated_rows: u64,
    /// The place among `plans` of one with the same tree.
    pub plan: Option<usize>,
    pub obstacle: Option<String>,
}

impl ShardLine {
    pub fn held(shard: &str, obstacle: String) -> Self {
        Self { shard: shard.to_owned(), estimated_rows: 0, plan: None, obstacle: Some(obstacle) }
    }
}

#[derive(Serialize)]
pub struct FleetPlanView<'a> {
    pub job: &'a str,
    pub estimated_rows: u64,
    pub shards: &'a [ShardLine],
    pub plans: Vec<Value>,
    #[serde(skip)]
    pub texts: Vec<String>,
    /// The shard that each plan is of.
    #[serde(skip)]
    pub examples: Vec<String>,
    #[serde(skip)]
    pub in_full: bool,
}

impl fmt::Display for FleetPlanView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (example, text)) in self.examples.iter().zip(&self.texts).enumerate() {
            match self.shards.iter().filter(|line| line.plan == Some(at)).count() - 1 {
                0 => write!(f, "On {example}:\n{text}\n\n")?,
                others => write!(f, "On {example}, with the same tables as on {others} more:\n{text}\n\n")?,
            }
        }
        let held = self.shards.iter().filter(|line| line.obstacle.is_some()).count();
        let (job, rows, ready) = (self.job, counted(self.estimated_rows, "row"), self.shards.len() - held);
        write!(f, "{job}: in all, about {rows}. Shards that can run: {ready}.")?;
        if held > 0 {
            write!(f, " Not planned: {held}; each of those runs once it can, on no other tables.")?;
        }
        let is_shown =
            |line: &&ShardLine| self.in_full || self.shards.len() <= MOST_LINES || line.obstacle.is_some();
        let lines = self.shards.iter().filter(is_shown).map(|line| {
            let rows = line.plan.map(|_| counted(line.estimated_rows, "row"));
            let like = line
                .plan
                .filter(|_| self.examples.len() > 1)
                .map(|at| format!("as on {}", self.examples[at]));
            let note = line.obstacle.as_ref().map(|obstacle| obstacle.replace('\n', " ")).or(like);
            vec![line.shard.clone(), rows.unwrap_or_default(), note.unwrap_or_default()]
        });
        columns(f, lines, &[1])
    }
}
