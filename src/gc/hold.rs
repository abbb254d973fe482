//! What the collector leaves alone, and why.

use crate::{ClusterName, Key, Resource};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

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
    pub(super) fn new(key: Key, kind: HoldKind, reason: impl fmt::Display) -> Self {
        Self {
            key,
            kind,
            reason: reason.to_string(),
            resources: Vec::new(),
        }
    }

    pub(super) fn unseen(key: Key, finalizer: &str, gaps: &[Gap]) -> Self {
        let named = enumerate(gaps.iter());
        let reason = format!("{finalizer} stays, as dependents may be unseen: {named}");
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
pub struct Holds(Arc<Mutex<HoldTable>>);

#[derive(Debug, Default)]
struct HoldTable {
    dependents: HashMap<Key, HoldEntry>,
    owners: HashMap<ClusterName, BTreeMap<Key, HoldEntry>>,
}

#[derive(Debug)]
struct HoldEntry {
    hold: Hold,
    retries: u32,
}

impl HoldEntry {
    fn new(hold: Hold, earlier: Option<Self>) -> Self {
        match (&earlier, hold.kind) {
            (Some(earlier), _) if earlier.hold == hold => {}
            // An ordinary stage of a deletion.
            (_, HoldKind::RemainingDependents) => tracing::info!("holding {hold}"),
            _ => tracing::warn!("holding {hold}"),
        }
        Self {
            retries: earlier.map_or(0, |earlier| earlier.retries.saturating_add(1)),
            hold,
        }
    }
}

impl Holds {
    /// The holds now, ordered by key.
    pub fn list(&self) -> Vec<Hold> {
        let table = self.0.lock();
        let owners = table.owners.values().flat_map(BTreeMap::values);
        let entries = table.dependents.values().chain(owners);
        let mut holds = Vec::from_iter(entries.map(|entry| entry.hold.clone()));
        holds.sort_by(|a, b| a.key.cmp(&b.key));
        holds
    }

    /// Returns how often the dependent has been held before.
    pub(super) fn hold_dependent(&self, hold: Hold) -> u32 {
        let (mut table, key) = (self.0.lock(), hold.key.clone());
        let entry = HoldEntry::new(hold, table.dependents.remove(&key));
        table
            .dependents
            .entry(key)
            .insert_entry(entry)
            .get()
            .retries
    }

    pub(super) fn clear_dependent(&self, key: &Key) {
        self.0.lock().dependents.remove(key);
    }

    /// Replaces the holds on a workspace's owners, and returns the fewest retries among them.
    pub(super) fn hold_owners(&self, cluster: &ClusterName, holds: Vec<Hold>) -> Option<u32> {
        let mut table = self.0.lock();
        let mut earlier = table.owners.remove(cluster).unwrap_or_default();
        let entries = BTreeMap::from_iter(holds.into_iter().map(|hold| {
            let earlier = earlier.remove(&hold.key);
            (hold.key.clone(), HoldEntry::new(hold, earlier))
        }));
        let retries = entries.values().map(|entry| entry.retries).min()?;
        table.owners.insert(cluster.clone(), entries);
        Some(retries)
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = HoldTable::default();
    }
}
