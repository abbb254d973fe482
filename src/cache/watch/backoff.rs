//! How long a reflector pauses.

use super::{
    machine::{Delay, PhaseEnd},
    options::WatchOptions,
};
use crate::{
    model::{Error, ErrorKind},
    wire::backoff::Backoff,
};
use std::time::Duration;

/// An API that was missing for this long was no passing fault.
const LONG_WAIT: Duration = Duration::from_secs(4);
/// This many requests in a row that reach no server are an outage, and not just a flaky network.
const OUTAGE: u32 = 4;

pub(super) struct WatchBackoff {
    backoff: Backoff,
    shortest: Duration,
    /// Requests in a row that reached no server.
    unanswered: u32,
}

impl WatchBackoff {
    pub(super) fn new(options: &WatchOptions) -> Self {
        Self {
            backoff: Backoff::new(options.first_backoff, options.max_backoff),
            shortest: options.first_backoff,
            unanswered: 0,
        }
    }

    /// A healthy stretch starts the backoff over.
    pub(super) fn note_lifetime(&mut self, lasted: Duration, timeout: Duration) {
        if lasted >= self.backoff.max().min(timeout.mul_f32(0.9)) {
            self.backoff.reset();
        }
    }

    /// A long wait for an API is such a stretch too: the server was answering all along.
    pub(super) fn note_wait(&mut self, waited: Duration) {
        self.note_lifetime(waited, LONG_WAIT);
    }

    pub(super) fn reset(&mut self) {
        self.backoff.reset();
    }

    pub(super) fn pause(&mut self, delay: Delay, outcome: &PhaseEnd) -> Duration {
        let error = match outcome {
            PhaseEnd::Failed { error, .. } => Some(error),
            _ => None,
        };
        if error.is_some_and(is_unanswered) {
            self.unanswered = self.unanswered.saturating_add(1);
        } else if std::mem::take(&mut self.unanswered) >= OUTAGE {
            // The server is back. Its first answers are often refusals, which soon pass.
            self.backoff.reset();
        }
        let pause = match delay {
            Delay::None => return Duration::ZERO,
            Delay::Shortest => self.shortest,
            Delay::Backoff => self.backoff.next_delay(),
            // The backoff spaces the starts of watches, so one that lasted is resumed at once.
            Delay::AfterWatch(lasted) => self.backoff.next_delay().saturating_sub(lasted),
        };
        pause.saturating_add(error.and_then(Error::retry_after).unwrap_or_default())
    }
}

/// A proxy gives these codes for a server that it cannot reach.
fn is_unanswered(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout)
        && matches!(error.status_code(), None | Some(502..=504))
}
