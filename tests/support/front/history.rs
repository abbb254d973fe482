//! The latest changes in etcd, in order. Like kcp's watch cache, one etcd watch feeds all clients.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;

use crate::support::etcd::{Entry, Gateway, number};
use crate::support::wire::elements;

const CAPACITY: usize = 10_000;

pub struct Change {
    pub revision: u64,
    pub before: Option<Entry>,
    /// `None` for a deletion.
    pub after: Option<Entry>,
}

pub struct History {
    changes: VecDeque<Arc<Change>>,
    /// Every change after this revision is here,
    oldest: u64,
    /// up to this one.
    newest: u64,
}

impl History {
    pub fn starting_at(revision: u64) -> Self {
        Self {
            changes: VecDeque::new(),
            oldest: revision,
            newest: revision,
        }
    }

    /// The changes after `revision`, or `None` if some are forgotten.
    pub fn since(&self, revision: u64) -> Option<Vec<Arc<Change>>> {
        let start = self.changes.partition_point(|c| c.revision <= revision);
        (revision >= self.oldest).then(|| self.changes.range(start..).cloned().collect())
    }

    pub fn forget(&mut self) {
        *self = Self::starting_at(self.newest);
    }

    fn record(&mut self, result: &Value) {
        let compacted = number(&result["compact_revision"]);
        if compacted > 0 {
            *self = Self::starting_at(compacted);
        }
        for event in elements(&result["events"]) {
            let entry = Entry::decode(&event["kv"]);
            let before = event.get("prev_kv").map(Entry::decode);
            if before.is_none() && number(&event["kv"]["version"]) != 1 {
                // A compaction took the previous value, so this change cannot be told.
                *self = Self::starting_at(entry.revision);
                continue;
            }
            self.newest = entry.revision;
            self.changes.push_back(Arc::new(Change {
                revision: entry.revision,
                before,
                after: (event["type"] != "DELETE").then_some(entry),
            }));
            if self.changes.len() > CAPACITY {
                self.oldest = self.changes.pop_front().map_or(0, |c| c.revision);
            }
        }
    }
}

/// Keeps `history` up to date, for ever.
pub async fn follow(etcd: &Gateway, history: &watch::Sender<History>) {
    loop {
        let _ = follow_once(etcd, history).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn follow_once(etcd: &Gateway, history: &watch::Sender<History>) -> io::Result<()> {
    let next = history.borrow().newest + 1;
    let mut messages = etcd.watch(next).await?;
    while let Some(message) = messages.try_next().await? {
        history.send_modify(|history| history.record(&message["result"]));
        if message["result"]["canceled"] == true {
            break;
        }
    }
    Ok(())
}
