//! Who depends on whom, and who waits for the collector.

use super::{node::Node, reference::ObjectId};
use crate::{ClusterName, Key, Object};
use std::collections::{BTreeMap, HashMap};
use tokio::time::Instant;

type Members = BTreeMap<Key, Object>;

#[derive(Default)]
pub(super) struct Graph {
    /// With the time since which the owner has been named.
    dependents: HashMap<ObjectId, (Members, Instant)>,
    waiting: HashMap<ClusterName, Members>,
}

impl Graph {
    pub(super) fn insert(&mut self, node: &Node) {
        let object = &node.object;
        for reference in &node.references {
            let members = self.dependents.entry(reference.owner.id.clone());
            let (members, _) = members.or_insert_with(|| (Members::new(), Instant::now()));
            members.insert(object.key(), object.clone());
        }
        if node.phase.is_waiting() {
            let members = self.waiting.entry(object.cluster().clone());
            members.or_default().insert(object.key(), object.clone());
        }
    }

    /// `node` is as it was inserted.
    pub(super) fn remove(&mut self, node: &Node) {
        let (key, cluster) = (node.object.key(), node.object.cluster());
        let leave = |members: &mut Members| members.remove(&key).is_some() && members.is_empty();
        for owner in node.references.iter().map(|it| &it.owner.id) {
            if self
                .dependents
                .get_mut(owner)
                .is_some_and(|it| leave(&mut it.0))
            {
                self.dependents.remove(owner);
            }
        }
        if node.phase.is_waiting() && self.waiting.get_mut(cluster).is_some_and(leave) {
            self.waiting.remove(cluster);
        }
    }

    /// A time by which the owner had been created, if it ever was.
    pub(super) fn named_since(&self, owner: &ObjectId) -> Instant {
        self.dependents
            .get(owner)
            .map_or_else(Instant::now, |it| it.1)
    }

    /// Whatever names this UID. An object that is served under two names comes twice.
    pub(super) fn dependents(&self, owner: &ObjectId) -> impl Iterator<Item = &Object> {
        let members = self.dependents.get(owner);
        members.into_iter().flat_map(|it| it.0.values())
    }

    /// The objects that are being deleted and have `orphan` or `foregroundDeletion`.
    pub(super) fn waiting(&self, cluster: &ClusterName) -> impl Iterator<Item = &Object> {
        let members = self.waiting.get(cluster);
        members.into_iter().flat_map(Members::values)
    }

    /// Every dependent and waiting owner, some more than once.
    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        let members = self.dependents.values().map(|it| &it.0);
        members
            .chain(self.waiting.values())
            .flat_map(Members::values)
    }
}

/// Each object once. Events are served in two groups, of which the core group validates less.
pub(super) fn distinct(objects: impl IntoIterator<Item = Object>) -> Vec<Object> {
    let mut objects = Vec::from_iter(objects);
    objects
        .sort_by_cached_key(|object| (ObjectId::of(object), !object.resource().group().is_empty()));
    objects.dedup_by(|a, b| a.uid() == b.uid() && a.cluster() == b.cluster());
    objects
}
