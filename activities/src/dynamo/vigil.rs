//! Notices that the process was frozen. DynamoDB has no fence, so an attempt that wakes must stop itself.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::scan::lock;

/// Less than the time after which Temporal gives the step to another worker.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(6);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// When the process was last seen awake, if anybody watches.
#[derive(Default)]
pub struct Vigil(Mutex<Option<SystemTime>>);

impl Vigil {
    pub async fn over<T>(&self, work: impl Future<Output = T>) -> T {
        *lock(&self.0) = Some(SystemTime::now());
        let watch = async {
            while !self.was_frozen() {
                *lock(&self.0) = Some(SystemTime::now());
                tokio::time::sleep(LOOK_EVERY).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            result = work => result,
            never = watch => never,
        }
    }

    pub fn was_frozen(&self) -> bool {
        lock(&self.0).is_some_and(|awake| awake.elapsed().is_ok_and(|gap| gap > LONGEST_STANDSTILL))
    }
}
