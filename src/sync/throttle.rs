//! Slows a write that has to be made again and again, because something undoes it.

use super::{
    problems::{SyncError, SyncResult},
    timers::{LATER, SOON},
};
use crate::{ErrorKind, Key, controller::Backoff};
use parking_lot::Mutex;
use std::{collections::HashMap, time::Duration};
use tokio::time::Instant;

/// Repairing drift a few times is no fight.
const FREE_REPEATS: u32 = 3;
const BACKOFF: Backoff = Backoff::new(SOON, LATER);
/// A write that has held for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Write {
    Copy,
    Deletion,
    Finalizer,
    Status,
    Upstream,
    Event,
}

struct LastWrite {
    write: Write,
    digest: String,
    repeats: u32,
    at: Instant,
    delay: Duration,
}

impl LastWrite {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < MEMORY
    }

    fn to_error(&self) -> SyncError {
        let what = match self.write {
            Write::Copy => "the write of the copy",
            Write::Deletion => "the deletion of the copy",
            Write::Finalizer => "the change of the finalizer",
            Write::Status => "the write of the status",
            Write::Upstream | Write::Event => "the write to the workspace",
        };
        SyncError::blocked(
            ErrorKind::Conflict,
            format!("something keeps undoing {what}, which is slowed"),
        )
    }
}

/// The last write of each kind for each key. A `digest` stands for what is written.
#[derive(Default)]
pub(super) struct WriteThrottle(Mutex<HashMap<Key, Vec<LastWrite>>>);

impl WriteThrottle {
    /// Fails if the same write was made too often, and too short a time ago. Otherwise tells
    /// whether it is a repeat.
    pub(super) fn check(&self, key: &Key, write: Write, digest: &str) -> SyncResult<bool> {
        let writes = self.0.lock();
        let is_same = |it: &&LastWrite| it.write == write && it.digest == digest && it.is_recent();
        let Some(last) = writes.get(key).and_then(|all| all.iter().find(is_same)) else {
            return Ok(false);
        };
        let left = last.delay.saturating_sub(last.at.elapsed());
        if left.is_zero() {
            Ok(true)
        } else {
            Err(last.to_error().recheck_after(left))
        }
    }

    /// Notes a write that took effect.
    pub(super) fn record(&self, key: &Key, write: Write, digest: &str) {
        let mut writes = self.0.lock();
        if writes.len() == writes.capacity() {
            writes.retain(|_, all| all.iter().any(LastWrite::is_recent));
            // So that the next sweep is as many writes away as this one had entries.
            let len = writes.len();
            writes.shrink_to(2 * len);
            writes.reserve(len);
        }
        let all = writes.entry(key.clone()).or_default();
        let last = all
            .iter()
            .position(|it| it.write == write)
            .map(|at| all.swap_remove(at));
        let last = last.filter(|it| it.digest == digest && it.is_recent());
        let repeats = last.map_or(0, |it| it.repeats.saturating_add(1));
        let slowed = repeats.checked_sub(FREE_REPEATS);
        all.push(LastWrite {
            write,
            digest: digest.to_owned(),
            repeats,
            at: Instant::now(),
            delay: slowed.map_or(Duration::ZERO, |earlier| BACKOFF.delay(earlier)),
        });
    }

    /// Makes a write between a [`check`](Self::check) and a [`record`](Self::record).
    pub(super) async fn run<T>(
        &self,
        key: &Key,
        write: Write,
        digest: &str,
        request: impl IntoFuture<Output = crate::Result<T>>,
    ) -> SyncResult<T> {
        self.check(key, write, digest)?;
        let reply = request.await?;
        self.record(key, write, digest);
        Ok(reply)
    }

    /// Fails until the key's slowed writes have held for a while, so that their report stays.
    pub(super) fn expect_rest(&self, key: &Key) -> SyncResult<()> {
        let writes = self.0.lock();
        let mut all = writes.get(key).into_iter().flatten();
        let slowed = all.find(|it| !it.delay.is_zero() && it.is_recent());
        slowed.map_or(Ok(()), |it| Err(it.to_error()))
    }
}
