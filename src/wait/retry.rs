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
pub(super) struct Patience {
    pub(super) timeout: Duration,
    pub(super) tolerates_forbidden: bool,
}

/// The last thing seen.
pub(super) enum Seen {
    Nothing,
    State(String),
    Failure(Error),
}

impl Patience {
    /// Whether `error` means "not yet".
    pub(super) fn outlasts(&self, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::Forbidden => self.tolerates_forbidden,
            ErrorKind::VersionNotServed => true,
            // Another field manager will not let go by itself.
            ErrorKind::Conflict => false,
            _ => error.is_retryable(),
        }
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
        let mut seen = Seen::Nothing;
        let attempts = async {
            let mut backoff = Backoff::new(Duration::from_millis(50), MAX_PAUSE);
            loop {
                match attempt().await {
                    Err(error) if self.outlasts(&error) => {
                        let pause = backoff.next_delay() + error.retry_after().unwrap_or_default();
                        seen = Seen::Failure(error);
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

    pub(super) fn timed_out(self, goal: impl Display, seen: Seen) -> Error {
        let error = |last: &dyn Display| {
            let message = format!("waited {:?} for {goal}; last seen: {last}", self.timeout);
            Error::new(ErrorKind::Timeout, message)
        };
        match seen {
            Seen::Nothing => error(&"no answer from the server"),
            Seen::State(state) => error(&state),
            Seen::Failure(failure) => error(&failure).with_source(failure),
        }
    }
}
