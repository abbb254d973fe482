//! Who depends on whom, and who waits for the collector.

use super::{node::Node, reference::ObjectId};
use crate::{ClusterName, Key, Object};
use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

type Members = BTreeMap<Key, Object>;

#[derive(Default)]
pub(super) struct Graph {
    dependents: HashMap<ObjectId, Members>,
    waiting: HashMap<ClusterName, Members>,
}

impl Graph {
    pub(super) fn insert(&mut self, node: &Node) {
        let object = &node.object;
        for reference in &node.references {
            let members = self.dependents.entry(reference.owner.id.clone());
            members.or_default().insert(object.key(), object.clone());
        }
        if node.phase.is_waiting() {
            let members = self.waiting.entry(object.cluster().clone());
            members.or_default().insert(object.key(), object.clone());
        }
    }

    /// `node` is as it was inserted.
    pub(super) fn remove(&mut self, node: &Node) {
        for reference in &node.references {
            leave(&mut self.dependents, &reference.owner.id, &node.object);
        }
        if node.phase.is_waiting() {
            leave(&mut self.waiting, node.object.cluster(), &node.object);
        }
    }

    /// Whatever names this UID. An object that is served under two names comes twice.
    pub(super) fn dependents(&self, owner: &ObjectId) -> impl Iterator<Item = &Object> {
        let members = self.dependents.get(owner);
        members.into_iter().flat_map(Members::values)
    }

    /// The objects that are being deleted and have `orphan` or `foregroundDeletion`.
    pub(super) fn waiting(&self, cluster: &ClusterName) -> impl Iterator<Item = &Object> {
        let members = self.waiting.get(cluster);
        members.into_iter().flat_map(Members::values)
    }

    /// Every dependent and waiting owner, some more than once.
    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        let members = self.dependents.values().chain(self.waiting.values());
        members.flat_map(Members::values)
    }
}

fn leave<K: Eq + Hash>(groups: &mut HashMap<K, Members>, group: &K, object: &Object) {
    if let Some(members) = groups.get_mut(group) {
        members.remove(&object.key());
        if members.is_empty() {
            groups.remove(group);
        }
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
