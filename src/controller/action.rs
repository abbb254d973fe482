//! What a reconciler answers.

use crate::model::{BoxError, Error};
use std::{fmt, time::Duration};

/// What follows a reconcile that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Action {
    pub(super) requeue_after: Option<Duration>,
}

impl Action {
    /// Reconcile again after `delay`, or sooner if something changes.
    pub fn requeue(delay: Duration) -> Self {
        Self {
            requeue_after: Some(delay),
        }
    }

    /// Do nothing until something changes.
    pub fn await_change() -> Self {
        Self {
            requeue_after: None,
        }
    }
}

#[cfg(feature = "kube-runtime")]
impl From<kube::runtime::controller::Action> for Action {
    fn from(action: kube::runtime::controller::Action) -> Self {
        // kube-rs shows the delay only in this text: `Action { requeue_after: Some(1.5s) }`.
        let text = format!("{action:?}");
        let Some(delay) = text.split(['(', ')']).nth(1) else {
            return Self::await_change();
        };
        // What does not parse is longer than any process lives.
        let delay = delay.parse::<k8s_openapi::jiff::SignedDuration>();
        Self::requeue(delay.map_or(Duration::MAX, |delay| delay.unsigned_abs()))
    }
}

/// Why a reconcile failed. `?` makes one from any error, and the key is retried with backoff.
#[derive(Clone, Debug)]
pub struct Failure {
    error: Error,
    is_terminal: bool,
}

impl Failure {
    /// A failure that retrying cannot cure. The key rests until something changes.
    pub fn terminal(error: impl Into<BoxError>) -> Self {
        Self {
            error: Error::callback(error),
            is_terminal: true,
        }
    }

    /// Whether this was made by [`terminal`](Self::terminal).
    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// The cause. An error of another crate is the source of an
    /// [`ErrorKind::Callback`](crate::ErrorKind::Callback).
    pub fn error(&self) -> &Error {
        &self.error
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self {
            error: Error::callback(error),
            is_terminal: false,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

#[cfg(all(test, feature = "kube-runtime"))]
mod tests {
    use super::*;
    use kube::runtime::controller::Action as Theirs;

    #[test]
    fn an_action_of_kube_rs_keeps_its_delay() {
        assert_eq!(Action::from(Theirs::await_change()), Action::await_change());
        let nanos = [0, 7, 1_500, 250_000_001, 1_500_000_000, 86_400_000_000_001];
        for delay in nanos
            .map(Duration::from_nanos)
            .into_iter()
            .chain([Duration::MAX])
        {
            assert_eq!(Action::from(Theirs::requeue(delay)), Action::requeue(delay));
        }
    }
}
