//! How long to wait, through which errors, and what to say when the time is up.

use crate::{
    model::{Error, ErrorKind, Result},
    wire::backoff::{self, Backoff},
};
use std::{fmt::Display, time::Duration};
use tokio::time::{Instant, sleep, timeout_at};

/// Somebody is waiting, so a failure is tried again after this at the latest.
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(super) struct RetryPolicy {
    pub(super) timeout: Duration,
    pub(super) tolerates_forbidden: bool,
}

/// The last thing seen.
pub(super) enum LastSeen {
    Nothing,
    State(String),
    Failure(Error),
}

impl RetryPolicy {
    /// Whether `error` means "not yet".
    pub(super) fn waits_out(&self, error: &Error) -> bool {
        error.kind().retry().wait
            || (self.tolerates_forbidden && error.kind() == ErrorKind::Forbidden)
    }

    /// What is left of the timeout, for a wait of several steps.
    pub(super) fn since(self, started: Instant) -> Self {
        let timeout = self.timeout.saturating_sub(started.elapsed());
        Self { timeout, ..self }
    }

    /// Repeats `attempt` until it works, fails for good, or the time is up.
    pub(super) async fn retry<T, F: Future<Output = Result<T>>>(
        self,
        goal: impl Display,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let mut seen = LastSeen::Nothing;
        let attempts = async {
            let mut backoff = Backoff::new(Duration::from_millis(50), MAX_PAUSE);
            loop {
                match attempt().await {
                    Err(error) if self.waits_out(&error) => {
                        let pause = backoff.next_delay() + error.retry_after().unwrap_or_default();
                        seen = LastSeen::Failure(error);
                        sleep(pause).await;
                    }
                    done => return done,
                }
            }
        };
        let done = self.limit(attempts).await;
        done.unwrap_or_else(|| Err(self.timed_out(goal, seen)))
    }

    pub(super) async fn limit<T>(self, work: impl Future<Output = T>) -> Option<T> {
        timeout_at(backoff::after(self.timeout), work).await.ok()
    }

    pub(super) fn timed_out(self, goal: impl Display, seen: LastSeen) -> Error {
        let error = |last: &dyn Display| {
            let message = format!("waited {:?} for {goal}; last seen: {last}", self.timeout);
            Error::new(ErrorKind::Timeout, message)
        };
        match seen {
            LastSeen::Nothing => error(&"no answer from the server"),
            LastSeen::State(state) => error(&state),
            LastSeen::Failure(failure) => error(&failure).with_source(failure),
        }
    }
}
