//! An application that puts and deletes whole items while a job runs, and remembers what it did.

use std::collections::BTreeSet;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Items, OLD, Table, YOUNG, id, item};

const BETWEEN_WRITES: Duration = Duration::from_millis(30);

pub struct Writer {
    stop: Sender<()>,
    thread: JoinHandle<Result<Written>>,
}

#[derive(Default)]
pub struct Written {
    /// What the table would hold, had no job run.
    pub latest: Items,
    pub touched: BTreeSet<String>,
    /// Items that the job had taken by the time that the application wrote their keys again.
    pub taken: Vec<Value>,
}

impl Writer {
    /// With `also`, each write goes to that table second.
    pub fn start(table: &Table, also: Option<String>) -> Self {
        let (emulator, tables) =
            (table.emulator.clone(), Vec::from_iter([table.name.clone()].into_iter().chain(also)));
        let mut written = Written { latest: table.original.clone(), ..Written::default() };
        let (keys, mut random, (stop, stopped)) =
            (table.original.len() as u64 + 20, fastrand::Rng::with_seed(1), channel());
        let write = move || {
            let mut version = 1;
            while stopped.recv_timeout(BETWEEN_WRITES) == Err(RecvTimeoutError::Timeout) {
                version += 1;
                // A third of the keys, so that most old items are left to the job.
                let number = random.u64(..keys / 3) * 3;
                let ages = [None, Some(None), Some(Some(YOUNG)), Some(Some(OLD + version))];
                let new = ages[random.usize(..ages.len())].map(|age| item(number, age, version));
                let write = |table: &String| match &new {
                    Some(item) => emulator.call(
                        "PutItem",
                        json!({ "TableName": table, "Item": item, "ReturnValues": "ALL_OLD" }),
                    ),
                    None => emulator.delete(table, number),
                };
                let answers = tables.iter().map(write).collect::<Result<Vec<_>>>()?;
                let before = written.latest.remove(&id(number));
                written.taken.extend(before.filter(|_| answers[0].get("Attributes").is_none()));
                written.latest.extend(new.map(|item| (id(number), item)));
                written.touched.insert(id(number));
            }
            Ok(written)
        };
        Self { stop, thread: std::thread::spawn(write) }
    }

    pub fn stop(self) -> Result<Written> {
        drop(self.stop);
        self.thread.join().expect("the writer does not panic")
    }
}

impl Written {
    /// Requires that the table has nothing stale or brought back, has lost only what `may_go`, and has kept
    /// of that only what was written during the run.
    pub fn check(&self, found: &Items, may_go: impl Fn(&Value) -> bool) {
        assert!(self.touched.len() > 10, "the application hardly wrote");
        for (id, item) in found {
            assert_eq!(Some(item), self.latest.get(id), "{id} is stale, or was brought back");
            assert!(!may_go(item) || self.touched.contains(id), "{id} was left behind");
        }
        for item in self
            .latest
            .iter()
            .filter(|(id, _)| !found.contains_key(*id))
            .map(|(_, item)| item)
            .chain(&self.taken)
        {
            assert!(may_go(item), "{item} was lost");
        }
    }
}
