//! How soon a watch tries again, and when it stops resuming.

use super::settings::WatchOptions;
use crate::{
    backoff::{self, Backoff},
    error::Error,
};
use std::time::Duration;

/// A watch counts as working once it has been open for this long.
pub(super) const PROBATION: Duration = Duration::from_millis(500);
/// How often a waiting watch looks for its API, however long it has waited.
const WAITING_POLL: Duration = Duration::from_secs(2);
/// After this many watches in a row that got nowhere, the next event may be one that the server
/// cannot send. Only a list gets past it.
const FRUITLESS_WATCHES: u32 = 3;

pub(super) struct Pace {
    backoff: Backoff,
    fruitless_watches: u32,
}

impl Pace {
    pub(super) fn new(options: &WatchOptions) -> Self {
        Self {
            backoff: Backoff::new(options.first_backoff, options.max_backoff),
            fruitless_watches: 0,
        }
    }

    /// Returns whether resuming has proved useless.
    pub(super) fn note_watch(&mut self, worked: bool) -> bool {
        self.fruitless_watches = match worked {
            true => 0,
            false => self.fruitless_watches % FRUITLESS_WATCHES + 1,
        };
        self.fruitless_watches == FRUITLESS_WATCHES
    }

    /// Only a healthy stretch starts the backoff over.
    pub(super) fn note_lifetime(&mut self, lasted: Duration, timeout: Duration) {
        if lasted >= self.backoff.max().min(timeout.mul_f32(0.9)) {
            self.backoff.reset();
        }
    }

    /// A long wait for an API is such a stretch too: the server was answering all along.
    pub(super) fn note_wait(&mut self, waited: Duration) {
        self.note_lifetime(waited, self.backoff.max().min(WAITING_POLL) * 2);
    }

    /// The backoff spaces the starts of watches, so one that lasted is resumed at once.
    pub(super) fn delay_after_watch(&mut self, lasted: Duration) -> Duration {
        self.backoff.next_delay().saturating_sub(lasted)
    }

    pub(super) fn delay_after_error(&mut self, error: &Error) -> Duration {
        let asked = error.retry_after().unwrap_or_default();
        self.backoff.next_delay().saturating_add(asked)
    }

    pub(super) fn poll_delay(backoff: Duration) -> Duration {
        backoff.min(backoff::jitter(WAITING_POLL))
    }
}
