//! Runs the caller's code so that nothing it does harms the controller.

use super::{action::Failure, scope::Pass};
use crate::model::{Error, ErrorKind};
use futures_util::FutureExt;
use std::{panic::AssertUnwindSafe, time::Duration};

pub(super) enum Ending<T> {
    Done(T),
    Failed(Failure),
    Panicked(Failure),
    /// Cancelled, because the cluster is no longer ours.
    Revoked,
}

/// `work` is dropped before `pass` is.
pub(super) async fn guarded<T>(
    pass: Pass,
    timeout: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Ending<T> {
    let failure = |kind, message: &str| Failure::from(Error::new(kind, message));
    tokio::select! {
        biased;
        () = pass.revoked() => Ending::Revoked,
        result = AssertUnwindSafe(work).catch_unwind() => match result {
            Ok(Ok(done)) => Ending::Done(done),
            Ok(Err(failure)) => Ending::Failed(failure),
            // The panic's message may quote an object.
            Err(_) => Ending::Panicked(failure(ErrorKind::Callback, "it panicked")),
        },
        () = tokio::time::sleep_until(crate::wire::backoff::after(timeout)) => {
            Ending::Failed(failure(ErrorKind::Timeout, "it ran past the reconcile timeout"))
        }
    }
}

impl<T> Ending<T> {
    /// The `result` label in metrics.
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Done(_) => "success",
            Self::Failed(failure) if failure.is_terminal() => "terminal",
            Self::Failed(_) => "error",
            Self::Panicked(_) => "panic",
            Self::Revoked => "revoked",
        }
    }

    pub(super) fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) | Self::Panicked(failure) => Some(failure),
            Self::Done(_) | Self::Revoked => None,
        }
    }
}
