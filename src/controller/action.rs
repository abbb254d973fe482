//! What a reconciler is given, and what it answers.

use crate::model::{BoxError, Error, Key, Object};
use std::{fmt, time::Duration};

/// One turn of a reconciler: a key, and what the primary informer holds for it now.
#[derive(Clone, Debug)]
pub struct Request<T = Object> {
    pub(super) key: Key,
    pub(super) object: Option<T>,
    pub(super) departed: Option<T>,
    pub(super) undecodable: Option<Object>,
}

impl<T> Request<T> {
    /// What to reconcile.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The object, if the store holds it. `None` proves no deletion: only a live read does.
    pub fn object(&self) -> Option<&T> {
        self.object.as_ref()
    }

    /// The object's current metadata, if its body cannot be decoded as `T`. The object exists, and
    /// [`object`](Self::object) is its last state that could be decoded, if there was one.
    ///
    /// This is enough for [`finalizer`](super::finalizer), and for any delete or metadata edit.
    pub fn undecodable(&self) -> Option<&Object> {
        self.undecodable.as_ref()
    }

    /// The object's last known state, if this controller saw it leave the store and none has taken
    /// its name since. It is kept through retries and requeues.
    pub fn departed(&self) -> Option<&T> {
        self.departed.as_ref()
    }
}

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
