//! What reads and writes return.

use crate::{
    model::{Error, ErrorKind, Key, Object, Result, parse},
    routing::{
        absence::{Gone, Presence},
        route::Route,
    },
};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use std::fmt;

/// What a write did, or why there was nothing to write to.
///
/// It takes a read to tell `Changed` from `Replaced`, so grant `get` along with a write verb.
/// Without it, the conflict is an error.
///
/// A patch from an outdated object is `Updated` even if it changed nothing. So is an apply that
/// makes a new object through a virtual workspace, where kcp turns an apply into an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The object was created.
    Created,
    /// The write was accepted.
    Updated,
    /// The object already was as wanted.
    Unchanged,
    /// The object was deleted: by a delete, or by a write that removed its last finalizer.
    Deleted,
    /// The deletion has begun, and waits for finalizers or a grace period.
    Deleting,
    /// The object is proven not to exist. Its workspace may be gone too.
    Gone,
    /// The endpoint does not show the object, which may still exist: it is outside a virtual
    /// workspace's claim, or its workspace is not on this shard.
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
    /// What the write was about, if the server sent no object.
    pub(super) key: Option<Key>,
}

impl Written {
    /// What happened. In a dry run, what would have.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Whether the object is now as the write wanted it, or on its way there. False if nothing was
    /// written because the object is gone, not visible, changed or replaced.
    pub fn is_applied(&self) -> bool {
        use Outcome::{Created, Deleted, Deleting, Unchanged, Updated};
        matches!(
            self.outcome,
            Created | Updated | Unchanged | Deleted | Deleting
        )
    }

    /// Makes an error of a write that was not [applied](Self::is_applied):
    /// [`Conflict`](ErrorKind::Conflict) if the object was changed or replaced, and otherwise
    /// [`NotFound`](ErrorKind::NotFound).
    ///
    /// ```
    /// # async fn mark(client: kcp_kube::Client, widget: kcp_kube::Object) -> kcp_kube::Result<()> {
    /// client.edit_metadata(&widget).label("seen", "yes").await?.or_error()?;
    /// # Ok(()) }
    /// ```
    pub fn or_error(self) -> Result<Self> {
        let (kind, why) = match self.outcome {
            Outcome::Gone => (ErrorKind::NotFound, "is gone"),
            Outcome::NotVisible => (ErrorKind::NotFound, "is not visible through its endpoint"),
            Outcome::Changed => (ErrorKind::Conflict, "has changed since it was observed"),
            Outcome::Replaced => (ErrorKind::Conflict, "has been replaced by a namesake"),
            _ => return Ok(self),
        };
        let object_ref = match &self.key {
            Some(key) => key.to_string(),
            None => "the object".to_owned(),
        };
        Err(Error::new(
            kind,
            format!("nothing was written: {object_ref} {why}"),
        ))
    }

    pub(super) fn without_object(outcome: Outcome, route: Route, key: Key) -> Self {
        tracing::debug!(%outcome, "done");
        Self {
            outcome,
            route,
            object: None,
            json: None,
            key: Some(key),
        }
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

debug_summary!(Written, |it| outcome = it.outcome, route = it.route);

/// The result of a live read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Lookup<T> {
    /// The object.
    Found(T),
    /// The object is proven not to exist. Its workspace may be gone too.
    Gone,
    /// The endpoint does not show the object, which may still exist: it is outside a virtual
    /// workspace's claim, or its workspace is not on this shard.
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
#[derive(Clone, Debug)]
pub(super) enum Absence {
    Gone(Gone),
    NotVisible(Error),
    Replaced,
}

impl From<Absence> for Outcome {
    fn from(absence: Absence) -> Self {
        match absence {
            Absence::Gone(_) => Self::Gone,
            Absence::NotVisible(_) => Self::NotVisible,
            Absence::Replaced => Self::Replaced,
        }
    }
}

impl<T> From<Absence> for Lookup<T> {
    fn from(absence: Absence) -> Self {
        match absence {
            Absence::Gone(_) => Self::Gone,
            Absence::NotVisible(_) => Self::NotVisible,
            Absence::Replaced => Self::Replaced,
        }
    }
}

impl<T> From<Absence> for Presence<T> {
    fn from(absence: Absence) -> Self {
        match absence {
            Absence::Gone(gone) => Self::Gone(gone),
            Absence::NotVisible(why) => Self::Unknown(why),
            Absence::Replaced => Self::Gone(Gone::Object),
        }
    }
}
