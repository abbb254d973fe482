//! Runs the caller's code so that nothing it does harms the controller.

use super::{action::Failure, active::WorkPermit};
use crate::{
    lease::Permit,
    model::{Error, ErrorKind},
};
use futures_util::{FutureExt, future::OptionFuture};
use std::{panic::AssertUnwindSafe, time::Duration};

pub(super) enum ReconcileResult<T> {
    Done(T),
    Failed(Failure),
    Panicked(Failure),
    /// Cancelled, because the cluster is no longer ours.
    Revoked,
}

/// `work` is dropped before `permit` is.
pub(super) async fn guarded<T>(
    permit: WorkPermit,
    timeout: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> ReconcileResult<T> {
    let failure = |kind, message: &str| Failure::from(Error::new(kind, message));
    tokio::select! {
        biased;
        Some(()) = OptionFuture::from(permit.as_ref().map(Permit::revoked)) => ReconcileResult::Revoked,
        result = AssertUnwindSafe(work).catch_unwind() => match result {
            Ok(Ok(done)) => ReconcileResult::Done(done),
            Ok(Err(failure)) => ReconcileResult::Failed(failure),
            // The panic's message may quote an object.
            Err(_) => ReconcileResult::Panicked(failure(ErrorKind::Callback, "it panicked")),
        },
        () = tokio::time::sleep_until(crate::wire::backoff::after(timeout)) => {
            ReconcileResult::Failed(failure(ErrorKind::Timeout, "it ran past the reconcile timeout"))
        }
    }
}

impl<T> ReconcileResult<T> {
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
