//! What a run's histories hold, and what Temporal Cloud would charge for it (docs.temporal.io/cloud/actions).

use std::time::Duration;

use anyhow::Result;
use drumlin_workflows::RunWorkflow;
use prost::Message;
use temporalio_client::{Client, WorkflowExecutionInfo, WorkflowHandle};
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;

/// They are in no history. Fetch and write each send one every 3 seconds, and about 17 more as they begin.
const SECONDS_A_HEARTBEAT: u64 = 3;
const EARLY_HEARTBEATS: u64 = 17;

#[derive(Debug, Default)]
pub struct Bill {
    pub most_events: usize,
    pub most_bytes: usize,
    pub continuations: u64,
    children: u64,
    activities: u64,
    timers: u64,
    signals: u64,
    memo_upserts: u64,
}

impl Bill {
    pub async fn of(client: &Client, workflow: &str) -> Result<Self> {
        let (mut bill, mut unread) = (Self::default(), vec![(workflow.to_owned(), None)]);
        while let Some((workflow_id, run_id)) = unread.pop() {
            let info = WorkflowExecutionInfo::builder()
                .namespace("default")
                .workflow_id(workflow_id)
                .maybe_run_id(run_id)
                .build();
            let handle = WorkflowHandle::<_, RunWorkflow>::new(client.clone(), info);
            let events = handle.fetch_history(Default::default()).into_events().await?;
            bill.most_events = bill.most_events.max(events.len());
            bill.most_bytes = bill.most_bytes.max(events.iter().map(Message::encoded_len).sum());
            for event in events.into_iter().filter_map(|event| event.attributes) {
                match event {
                    Attributes::WorkflowExecutionStartedEventAttributes(start)
                        if !start.continued_execution_run_id.is_empty() =>
                    {
                        bill.continuations += 1;
                        unread.push((workflow.to_owned(), Some(start.continued_execution_run_id)));
                    }
                    Attributes::ChildWorkflowExecutionStartedEventAttributes(start) => {
                        bill.children += 1;
                        unread.extend(
                            start.workflow_execution.map(|child| (child.workflow_id, Some(child.run_id))),
                        );
                    }
                    Attributes::ActivityTaskStartedEventAttributes(start) => {
                        bill.activities += u64::try_from(start.attempt)?
                    }
                    Attributes::TimerStartedEventAttributes(_) => bill.timers += 1,
                    Attributes::WorkflowExecutionSignaledEventAttributes(_) => bill.signals += 1,
                    Attributes::WorkflowPropertiesModifiedEventAttributes(_) => bill.memo_upserts += 1,
                    _ => {}
                }
            }
        }
        Ok(bill)
    }

    pub fn itemized(&self, elapsed: Duration) -> String {
        let items = [
            ("workflow starts", 1 + self.continuations, 1),
            ("child workflow starts", self.children, 2),
            ("activity attempts", self.activities, 1),
            ("timers", self.timers, 1),
            ("signals", self.signals, 1),
            ("memo upserts", self.memo_upserts, 0),
            (
                "heartbeats",
                2 * (elapsed.as_secs() / SECONDS_A_HEARTBEAT + self.children * EARLY_HEARTBEATS),
                1,
            ),
        ];
        let total: u64 = items.iter().map(|(_, count, actions)| count * actions).sum();
        let lines =
            items.map(|(name, count, actions)| format!("{count} {name}: {} actions\n", count * actions));
        format!(
            "{}{total} actions in all\nlargest history: {} events, {} bytes",
            lines.concat(),
            self.most_events,
            self.most_bytes
        )
    }
}
