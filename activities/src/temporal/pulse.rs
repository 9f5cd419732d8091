//! Tells a run's workflow why a step waits, so that its page in Temporal's UI can say so.
//! Commands read the same from heartbeats, which a workflow cannot.

use std::time::{Duration, Instant};

use drumlin_proto::Pulse;
use drumlin_workflows::PULSE_SIGNAL;
use temporalio_client::{Client, UntypedSignal, UntypedWorkflow};
use temporalio_common::data_converters::{PayloadConverter, RawValue};

/// Each signal is an event in the history, so they grow rarer the longer a step lasts.
const LEAST_APART: Duration = Duration::from_secs(2);
const MOST_APART: Duration = Duration::from_secs(60);
/// For a step whose rows the workflow would otherwise learn only after an hour.
const ROWS_EVERY: Duration = Duration::from_secs(600);
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Teller {
    client: Client,
    workflow_id: String,
    told: Pulse,
    told_at: Instant,
    apart: Duration,
}

/// A lag of 7 s is the same reason as one of 6.
fn gist(note: &str) -> String {
    note.replace(|letter: char| letter.is_ascii_digit(), "")
}

impl Teller {
    /// `note` is what an earlier attempt may have told.
    pub fn new(client: Client, workflow_id: &str, note: &str) -> Self {
        let told = Pulse { note: note.to_owned(), ..Pulse::default() };
        Self {
            client,
            workflow_id: workflow_id.to_owned(),
            told,
            told_at: Instant::now(),
            apart: LEAST_APART,
        }
    }

    pub async fn tell_if_news(&mut self, pulse: Pulse) {
        let due = match gist(&pulse.note) != gist(&self.told.note) {
            true => self.apart,
            false if pulse.total != self.told.total || pulse.note != self.told.note => ROWS_EVERY,
            false => return,
        };
        if self.told_at.elapsed() >= due {
            self.apart = (self.apart * 2).min(MOST_APART);
            self.tell(pulse).await;
        }
    }

    pub async fn take_back(&mut self) {
        if !self.told.note.is_empty() {
            self.tell(Pulse::default()).await;
        }
    }

    pub async fn tell(&mut self, pulse: Pulse) {
        (self.told, self.told_at) = (pulse.clone(), Instant::now());
        let run = self.client.get_workflow_handle::<UntypedWorkflow>(&self.workflow_id);
        let pulse = RawValue::from_value(&pulse, &PayloadConverter::default());
        tokio::time::timeout(
            PATIENCE,
            run.signal(UntypedSignal::new(PULSE_SIGNAL), pulse, Default::default()),
        )
        .await
        .ok();
    }
}
