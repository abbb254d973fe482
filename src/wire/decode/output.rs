//! What the readers hand out.

use crate::model::{Error, ErrorKind, Key, Limits, Object};

#[derive(Debug)]
pub(crate) struct Undecodable {
    /// Present whenever the cluster, namespace and name could be read.
    pub(crate) key: Option<Key>,
    pub(crate) resource_version: Option<String>,
    /// Present if only the body could not be decoded.
    pub(crate) metadata: Option<Box<Object>>,
    pub(crate) error: Error,
}

pub(crate) struct Decoded<'a> {
    pub(crate) object: Object,
    /// The item's own bytes; empty for protobuf.
    pub(crate) json: &'a [u8],
}

pub(crate) type Item<'a> = Result<Decoded<'a>, Undecodable>;

/// A list's metadata. What is absent is empty.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ListEnd {
    pub(crate) resource_version: String,
    pub(crate) continue_token: String,
}

/// One event of a watch.
#[expect(
    clippy::large_enum_variant,
    reason = "a frame is passed on, never stored"
)]
pub(crate) enum Frame<'a> {
    /// `ADDED` or `MODIFIED`.
    Upsert(Item<'a>),
    Deleted(Item<'a>),
    Bookmark {
        resource_version: String,
        initial_events_end: bool,
    },
    Error(kube::core::Status),
}

#[cold]
pub(super) fn broken(why: &str) -> Error {
    Error::decode(why)
}

#[cold]
pub(super) fn too_large(limits: &Limits) -> Error {
    let message = format!("an object is larger than {} bytes", limits.object_bytes);
    Error::new(ErrorKind::LimitExceeded, message).hint("see Limits::object_bytes")
}

#[cold]
pub(super) fn too_deep(limits: &Limits) -> Error {
    let message = format!("an object is nested deeper than {} levels", limits.nesting);
    Error::new(ErrorKind::LimitExceeded, message).hint("see Limits::nesting")
}
