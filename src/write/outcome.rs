//! What reads and writes return.

use crate::{
    error::{Error, ErrorKind, Result},
    item::parse,
    object::Object,
    route::Route,
};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use std::fmt;

/// What a write did, or why there was nothing to write to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The object was created.
    Created,
    /// The write was accepted.
    Updated,
    /// The object already was as wanted.
    Unchanged,
    /// The object was deleted.
    Deleted,
    /// The deletion has begun, and waits for finalizers or a grace period.
    Deleting,
    /// The server says that this object does not exist.
    Gone,
    /// A virtual workspace does not show this claimed object. It may still exist.
    NotVisible,
    /// Nothing was written: the object has changed since it was observed, and the caller asked
    /// for `if_unchanged`.
    Changed,
    /// Nothing was written: another object, with another UID, has this name now.
    Replaced,
}

impl Outcome {
    /// A short name such as `updated` or `not-visible`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Unchanged => "unchanged",
            Self::Deleted => "deleted",
            Self::Deleting => "deleting",
            Self::Gone => "gone",
            Self::NotVisible => "not-visible",
            Self::Changed => "changed",
            Self::Replaced => "replaced",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The result of a write: its [`Outcome`], where it went, and the server's reply.
#[derive(Clone)]
pub struct Written {
    pub(super) outcome: Outcome,
    pub(super) route: Route,
    pub(super) object: Option<Object>,
    pub(super) json: Option<Bytes>,
}

impl Written {
    /// What happened. In a dry run, what would have.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Where the last request went.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The object's metadata after the write, if the server answered with the object. Use it
    /// for a next write, or to [await an informer](crate::Informer::caught_up); but not after a
    /// dry run, whose object was never stored.
    pub fn object(&self) -> Option<&Object> {
        self.object.as_ref()
    }

    /// The whole object or subresource after the write, as `K`. Fails if the server sent none.
    pub fn parse<K: DeserializeOwned>(&self) -> Result<K> {
        match &self.json {
            Some(json) => parse(json),
            None => Err(Error::new(
                ErrorKind::NotFound,
                format!("the outcome \"{}\" comes without an object", self.outcome),
            )),
        }
    }
}

impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Written")
            .field("outcome", &self.outcome)
            .field("route", &self.route)
            .finish_non_exhaustive()
    }
}

/// The result of a live read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Lookup<T> {
    /// The object.
    Found(T),
    /// The server says that this object does not exist.
    Gone,
    /// A virtual workspace does not show this claimed object. It may still exist.
    NotVisible,
    /// Another object, with another UID, has this name now.
    Replaced,
}

impl<T> Lookup<T> {
    /// The object, if it was found.
    pub fn found(self) -> Option<T> {
        match self {
            Self::Found(object) => Some(object),
            _ => None,
        }
    }

    /// Whether this proves that the object no longer exists, which `NotVisible` does not.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Gone | Self::Replaced)
    }
}

/// Why there is no object to read or write.
#[derive(Clone, Copy, Debug)]
pub(super) enum Absence {
    Gone,
    NotVisible,
    Replaced,
}

impl From<Absence> for Outcome {
    fn from(absence: Absence) -> Self {
        match absence {
            Absence::Gone => Self::Gone,
            Absence::NotVisible => Self::NotVisible,
            Absence::Replaced => Self::Replaced,
        }
    }
}

impl<T> From<Absence> for Lookup<T> {
    fn from(absence: Absence) -> Self {
        match absence {
            Absence::Gone => Self::Gone,
            Absence::NotVisible => Self::NotVisible,
            Absence::Replaced => Self::Replaced,
        }
    }
}
