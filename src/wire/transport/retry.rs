//! When to send a request again.

use crate::{
    model::Error,
    wire::backoff::{self, Backoff},
};
use std::time::Duration;
use tokio::time::Instant;

const ATTEMPTS: u32 = 4;
/// A server that names a time is throttling, not failing, and gets as many as client-go gives it.
const THROTTLED_ATTEMPTS: u32 = 10;

pub(crate) struct RequestRetries {
    deadline: Instant,
    backoff: Backoff,
    attempts: u32,
}

impl RequestRetries {
    pub(super) fn within(timeout: Duration) -> Self {
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
        Self {
            deadline: backoff::after(timeout),
            backoff,
            attempts: 0,
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Waits and returns true if another attempt is worth making after `error`.
    pub(crate) async fn wait_if_retryable(&mut self, error: &Error) -> bool {
        self.attempts += 1;
        let throttled = error.retry_after().is_some() || error.status_code() == Some(429);
        let allowed = if throttled {
            THROTTLED_ATTEMPTS
        } else {
            ATTEMPTS
        };
        let resume =
            backoff::after(self.backoff.next_delay() + error.retry_after().unwrap_or_default());
        let again =
            error.kind().retry().request && self.attempts < allowed && resume < self.deadline;
        if again {
            tracing::debug!(%error, attempt = self.attempts, "retrying");
            tokio::time::sleep_until(resume).await;
        }
        again
    }
}
