//! What keeps an object from being synced, and the report of it.

use super::timers::LATER;
use crate::{Error, ErrorKind, Key, controller::Health};
use parking_lot::Mutex;
use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

pub(super) type SyncResult<T> = Result<T, SyncError>;

pub(super) enum SyncError {
    /// Logged each time, and retried with backoff.
    Failed(Error),
    /// A state that retrying does not change. It is logged once, and looked at again later.
    Blocked {
        why: Error,
        recheck: Duration,
        degrades_health: bool,
    },
}

impl SyncError {
    pub(super) fn blocked(kind: ErrorKind, why: impl Into<String>) -> Self {
        Self::Blocked {
            why: Error::new(kind, why),
            recheck: LATER,
            degrades_health: false,
        }
    }

    /// For what needs the operator.
    pub(super) fn degraded(why: impl Into<String>) -> Self {
        Self::Blocked {
            why: Error::new(ErrorKind::Conflict, why),
            recheck: LATER,
            degrades_health: true,
        }
    }

    pub(super) fn recheck_after(mut self, delay: Duration) -> Self {
        if let Self::Blocked { recheck, .. } = &mut self {
            *recheck = delay;
        }
        self
    }
}

/// Whether a server gave no answer, rather than one that says no.
pub(super) fn is_outage(error: &Error) -> bool {
    use ErrorKind::{Timeout, Unavailable, Uncertain};
    matches!(error.kind(), Timeout | Unavailable | Uncertain)
}

impl From<Error> for SyncError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The objects that a [`Syncer`](super::Syncer) currently fails on, each with its latest error,
/// and the copies that it keeps without a source, each with the reason.
///
/// An entry goes once its object syncs or no longer matters. Sources and related objects are
/// listed under their upstream key, namespaces under their downstream name.
///
/// A failed object is retried at least every 30 s. A write that something keeps undoing, on either
/// side, is repeated three times at once and then with a backoff of 1 to 30 s. It is listed until
/// it has held for a minute. A write of something new never waits.
#[derive(Clone, Default)]
pub struct Problems(Arc<Mutex<ProblemsInner>>);

#[derive(Default)]
struct ProblemsInner {
    all: HashMap<Key, Error>,
    degrading: HashMap<Key, Error>,
}

impl Problems {
    /// The error of one object.
    pub fn get(&self, key: &Key) -> Option<Error> {
        self.0.lock().all.get(key).cloned()
    }

    /// All of them, in no particular order.
    pub fn list(&self) -> Vec<(Key, Error)> {
        self.0.lock().all.clone().into_iter().collect()
    }

    /// Tells whether this is news.
    pub(super) fn record(&self, key: &Key, error: &Error, degrades_health: bool) -> bool {
        let mut inner = self.0.lock();
        if degrades_health {
            inner.degrading.insert(key.clone(), error.clone());
        } else {
            inner.degrading.remove(key);
        }
        let former = inner.all.insert(key.clone(), error.clone());
        former.is_none_or(|former| former.to_string() != error.to_string())
    }

    pub(super) fn resolve(&self, key: &Key) {
        let mut inner = self.0.lock();
        inner.all.remove(key);
        inner.degrading.remove(key);
    }

    pub(super) fn health(&self) -> Health {
        let degrading = &self.0.lock().degrading;
        degrading
            .iter()
            .next()
            .map_or(Health::Running, |(key, why)| {
                let count = degrading.len();
                Health::Degraded(why.clone().context(format_args!("{key} (1 of {count})")))
            })
    }
}

impl fmt::Debug for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.list()).finish()
    }
}
