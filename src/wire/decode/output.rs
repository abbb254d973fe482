//! What the readers hand out.

use crate::model::{Error, ErrorKind, Key, Limits, Members, Object};
use std::{borrow::Cow, ops::Range};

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
    pub(super) members: Members,
}

impl<'a> Decoded<'a> {
    pub(crate) fn without_metadata(&self) -> Cow<'a, [u8]> {
        without(self.json, &self.members.metadata)
    }

    pub(crate) fn without_managed_fields(&self) -> Cow<'a, [u8]> {
        without(self.json, &self.members.managed_fields)
    }
}

/// Cuts out a member, and the comma on one of its sides.
fn without<'a>(json: &'a [u8], member: &Range<usize>) -> Cow<'a, [u8]> {
    let sides = json.get(..member.start).zip(json.get(member.end..));
    let Some((before, after)) = sides.filter(|_| !member.is_empty()) else {
        return json.into();
    };
    let (before, after) = (before.trim_ascii_end(), after.trim_ascii_start());
    let sides = match before.strip_suffix(b",") {
        Some(before) => [before, after],
        None => [before, after.strip_prefix(b",").unwrap_or(after)],
    };
    sides.concat().into()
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
