//! What the collector leaves alone, and why.

use crate::{ClusterName, Key, Resource};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
    time::Duration,
};
use tokio::time::Instant;

/// How many things one message names.
const MAX_NAMED: usize = 10;

/// Why an object is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HoldKind {
    /// Nothing proves whether one of its owners exists.
    UnprovenOwner,
    /// A reference is malformed, breaks the scope rules or is not on the allow list.
    RefusedReference,
    /// It keeps `orphan` or `foregroundDeletion` because not all of its workspace can be seen.
    UnseenDependents,
    /// It keeps `orphan` or `foregroundDeletion` because dependents remain.
    RemainingDependents,
    /// A write to it failed.
    FailedWrite,
}

/// An object that the collector cannot finish with for now. It prints as the key and the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    key: Key,
    kind: HoldKind,
    reason: String,
    resources: Vec<Resource>,
}

impl Hold {
    pub(super) fn new(key: Key, kind: HoldKind, reason: impl Into<String>) -> Self {
        Self {
            key,
            kind,
            reason: reason.into(),
            resources: Vec::new(),
        }
    }

    pub(super) fn unseen(key: Key, finalizer: &str, gaps: &[Gap]) -> Self {
        let reason = format!(
            "{finalizer} stays, as dependents may be unseen: {}",
            enumerate(gaps.iter())
        );
        Self {
            resources: gaps.iter().filter_map(|gap| gap.resource.clone()).collect(),
            ..Self::new(key, HoldKind::UnseenDependents, reason)
        }
    }

    pub(super) fn remaining(key: Key, finalizer: &str, dependents: &[impl fmt::Display]) -> Self {
        let reason = format!("{finalizer} waits for {}", enumerate(dependents.iter()));
        Self::new(key, HoldKind::RemainingDependents, reason)
    }

    /// The object.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The kind of reason.
    pub fn kind(&self) -> HoldKind {
        self.kind
    }

    /// The reason, in one line for an operator.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// For [`HoldKind::UnseenDependents`], the resources that cannot be seen.
    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.reason)
    }
}

/// A place in which objects may be unseen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gap {
    pub(super) resource: Option<Resource>,
    pub(super) why: String,
}

impl Gap {
    pub(super) fn new(resource: Option<&Resource>, why: impl fmt::Display) -> Self {
        Self {
            resource: resource.map(Resource::group_resource),
            why: why.to_string(),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.resource {
            Some(resource) => write!(f, "{resource} ({})", self.why),
            None => f.write_str(&self.why),
        }
    }
}

pub(super) fn enumerate(items: impl ExactSizeIterator<Item = impl fmt::Display>) -> String {
    let more = items.len().saturating_sub(MAX_NAMED);
    let mut names = Vec::from_iter(items.take(MAX_NAMED).map(|item| item.to_string()));
    names.extend((more > 0).then(|| format!("and {more} more")));
    names.join(", ")
}

/// A live view of a [`Collector`](super::Collector)'s holds. Each is also logged when it begins
/// and when its reason changes.
#[derive(Clone, Debug, Default)]
pub struct Holds(Arc<Mutex<Book>>);

#[derive(Debug, Default)]
struct Book {
    dependents: HashMap<Key, Entry>,
    owners: HashMap<ClusterName, BTreeMap<Key, Entry>>,
}

#[derive(Debug)]
struct Entry {
    hold: Hold,
    since: Instant,
}

impl Entry {
    fn new(hold: Hold, earlier: Option<Self>) -> Self {
        match (&earlier, hold.kind) {
            (Some(earlier), _) if earlier.hold == hold => {}
            // An ordinary stage of a deletion.
            (_, HoldKind::RemainingDependents) => tracing::info!("holding {hold}"),
            _ => tracing::warn!("holding {hold}"),
        }
        Self {
            since: earlier.map_or_else(Instant::now, |earlier| earlier.since),
            hold,
        }
    }
}

impl Holds {
    /// The holds now, ordered by key.
    pub fn list(&self) -> Vec<Hold> {
        let book = self.0.lock();
        let owners = book.owners.values().flat_map(BTreeMap::values);
        let entries = book.dependents.values().chain(owners);
        let mut holds = Vec::from_iter(entries.map(|entry| entry.hold.clone()));
        holds.sort_by(|a, b| a.key.cmp(&b.key));
        holds
    }

    /// Returns for how long the dependent has been held.
    pub(super) fn hold_dependent(&self, hold: Hold) -> Duration {
        let (mut book, key) = (self.0.lock(), hold.key.clone());
        let entry = Entry::new(hold, book.dependents.remove(&key));
        let age = entry.since.elapsed();
        book.dependents.insert(key, entry);
        age
    }

    pub(super) fn clear_dependent(&self, key: &Key) {
        self.0.lock().dependents.remove(key);
    }

    /// Replaces the holds on a workspace's owners, and returns the age of the youngest.
    pub(super) fn hold_owners(&self, cluster: &ClusterName, holds: Vec<Hold>) -> Option<Duration> {
        let mut book = self.0.lock();
        let mut earlier = book.owners.remove(cluster).unwrap_or_default();
        let entries = BTreeMap::from_iter(holds.into_iter().map(|hold| {
            let earlier = earlier.remove(&hold.key);
            (hold.key.clone(), Entry::new(hold, earlier))
        }));
        let age = entries.values().map(|entry| entry.since.elapsed()).min()?;
        book.owners.insert(cluster.clone(), entries);
        Some(age)
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = Book::default();
    }
}
