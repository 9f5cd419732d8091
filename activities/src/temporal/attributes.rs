//! Whether the namespace has the search attributes by which runs are filtered.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use drumlin_workflows::{JOB_ATTRIBUTE, STATE_ATTRIBUTE};
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{Client, NamespacedClient};
use temporalio_common::protos::temporal::api::operatorservice::v1::AddSearchAttributesRequest;

const LOOK_EVERY: Duration = Duration::from_secs(600);
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Attributes(Mutex<Option<(Instant, bool)>>);

impl Attributes {
    /// Registers them where Temporal lets a worker do so. Runs work without them.
    pub async fn are_registered(&self, client: Client) -> bool {
        let known = || self.0.lock().expect("no panic under this lock");
        if let Some((_, found)) = known().filter(|(at, _)| at.elapsed() < LOOK_EVERY) {
            return found;
        }
        let look =
            async { can_search(&client).await || register(&client).await && can_search(&client).await };
        let found = tokio::time::timeout(PATIENCE, look).await;
        *known() = found.as_ref().ok().map(|found| (Instant::now(), *found));
        found.unwrap_or(false)
    }
}

async fn can_search(client: &Client) -> bool {
    let query = format!("{} = '/' AND {} = '/'", JOB_ATTRIBUTE.name(), STATE_ATTRIBUTE.name());
    client.count_workflows(query, Default::default()).await.is_ok()
}

async fn register(client: &Client) -> bool {
    let attributes =
        [JOB_ATTRIBUTE, STATE_ATTRIBUTE].map(|key| (key.name().to_owned(), key.indexed_value_type().into()));
    let request =
        AddSearchAttributesRequest { namespace: client.namespace(), search_attributes: attributes.into() };
    client.connection().operator_service().add_search_attributes(request.into_request()).await.is_ok()
}
