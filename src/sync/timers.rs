//! Grace periods, and how soon a key is looked at again.

use crate::Key;
use parking_lot::Mutex;
use std::{collections::HashMap, time::Duration};
use tokio::time::Instant;

/// For waits that cost no request.
pub(super) const SOON: Duration = Duration::from_secs(1);
/// For waits that an event usually ends, and the longest pause after an error.
pub(super) const LATER: Duration = Duration::from_secs(30);

/// Since when each key's copy has been unwanted. A restart begins every period anew.
pub(super) struct GracePeriods {
    period: Duration,
    since: Mutex<HashMap<Key, Instant>>,
}

impl GracePeriods {
    pub(super) fn new(period: Duration) -> Self {
        Self {
            period,
            since: Mutex::default(),
        }
    }

    pub(super) fn period(&self) -> Duration {
        self.period
    }

    pub(super) fn retain(&self, keep: impl Fn(&Key) -> bool) {
        self.since.lock().retain(|key, _| keep(key));
    }

    /// Starts the key's period unless it runs already, and tells whether it is over.
    pub(super) fn is_over(&self, key: &Key) -> bool {
        let mut since = self.since.lock();
        let start = since.entry(key.clone()).or_insert_with(Instant::now);
        start.elapsed() >= self.period
    }

    pub(super) fn reset(&self, key: &Key) {
        self.since.lock().remove(key);
    }

    /// How often to check that the reason for a period still holds.
    pub(super) fn interval(&self) -> Duration {
        (self.period / 2).clamp(Duration::from_millis(100), LATER)
    }
}
