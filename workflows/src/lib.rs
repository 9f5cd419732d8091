//! Drumlin's workflows. They only order the steps; they touch no database and no store.

mod archive;
mod backfill;
mod context;
mod dynamo;
mod fleet;
pub mod gate;
mod launch;
mod names;
mod purge;
mod restore;
mod run;
mod spell;
pub mod steps;
mod summary;
mod timer;
mod todo;
mod turn;
mod whole;

pub use launch::LaunchWorkflow;
pub use names::{
    JOB_ATTRIBUTE, PROGRESS_MEMO, PULSE_SIGNAL, QUEUED_MEMO, STATE_ATTRIBUTE, api_queue, job_queue,
    region_queue, run_id, workflow_id,
};
pub use run::RunWorkflow;
pub use summary::{HOW_TO_STEER, title};
pub use turn::TurnWorkflow;
