//! How a watch is doing.

use crate::{
    model::{Error, Key},
    wire::decode::Undecodable,
};
use std::{collections::BTreeMap, fmt};

/// Undecodable objects that are remembered per endpoint. Each is logged all the same.
const MAX_UNDECODABLE: usize = 100;

/// How an informer, or one endpoint of it, is doing. In every state it keeps trying.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum State {
    /// It is listing.
    #[default]
    Syncing,
    /// It has listed, and follows the changes.
    Synced,
    /// There is nothing to watch yet, for this reason: typically no CRD or APIBinding exists.
    Waiting(String),
    /// The latest attempt failed.
    Failing(Error),
}

impl State {
    /// Whether this is [`Synced`](Self::Synced).
    pub fn is_synced(&self) -> bool {
        matches!(self, Self::Synced)
    }

    /// Whether this is [`Waiting`](Self::Waiting).
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    /// The error, if this is [`Failing`](Self::Failing).
    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Failing(error) => Some(error),
            _ => None,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syncing => f.write_str("syncing"),
            Self::Synced => f.write_str("synced"),
            Self::Waiting(reason) => write!(f, "waiting: {reason}"),
            Self::Failing(error) => write!(f, "failing: {error}"),
        }
    }
}

/// Everything that one endpoint's watch tells its informer.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReflectorStatus {
    pub(crate) state: State,
    /// Whether the store holds a list of this endpoint's.
    pub(crate) has_listed: bool,
    /// Whether the API is proven not to exist there, so that there is nothing to list.
    pub(crate) is_absent: bool,
    pub(crate) undecodable: DecodeErrors,
}

/// Objects that could not be decoded; under `None`, one whose very key could not.
#[derive(Clone, Debug, Default)]
pub(crate) struct DecodeErrors(pub(crate) BTreeMap<Option<Key>, Error>);

impl DecodeErrors {
    pub(super) fn add(&mut self, bad: Undecodable) {
        let key = bad.key.clone();
        let error = bad.into_error();
        tracing::warn!(%error, "an object cannot be decoded, and keeps its last known state");
        crate::wire::telemetry::count!("kcp_kube_undecodable_objects_total");
        if self.0.len() < MAX_UNDECODABLE || self.0.contains_key(&key) {
            self.0.insert(key, error);
        }
    }

    /// Returns whether the object had a problem.
    pub(super) fn resolve(&mut self, key: impl FnOnce() -> Key) -> bool {
        !self.0.is_empty() && self.0.remove(&Some(key())).is_some()
    }
}
