//! What the informers have told the collector. It can keep an object, and never condemns one.

use super::{
    graph::Graph,
    node::{DeletionPhase, DeletionPhase::Orphaning, Node},
    reference::{AllowList, ObjectId},
};
use crate::{ClusterName, Endpoint, Key, Object, Resource};
use hashbrown::HashTable;
use lru::LruCache;
use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
};

const REMEMBERED_ORPHANINGS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Made from events and not from the informers' stores, which run ahead of them: whoever finds an
/// owner here is sure to hear when it leaves.
pub(super) struct GraphCache {
    pub(super) graph: Graph,
    /// Whether the events so far cover every informer's first attempt.
    pub(super) has_settled: bool,
    /// Where informers are failing, so that their objects may be long gone.
    pub(super) stale: HashSet<(Resource, Endpoint)>,
    /// Owners that have left the cache and still have dependents in it.
    departed: HashSet<ObjectId>,
    /// Objects whose CRD has gone. If it left them in storage, no event will tell of them again.
    stranded: HashSet<ObjectId>,
    by_uid: HashTable<Object>,
    hasher: RandomState,
    /// For each cluster on the allow list, its latest object, which knows the way there.
    known_objects: HashMap<ClusterName, Option<Object>>,
    /// kcp's own collector takes `orphan` off without a look at other workspaces.
    orphaned: LruCache<ObjectId, ()>,
}

impl GraphCache {
    pub(super) fn new(allowed: &AllowList) -> Self {
        Self {
            graph: Graph::default(),
            has_settled: false,
            stale: HashSet::new(),
            departed: HashSet::new(),
            stranded: HashSet::new(),
            by_uid: HashTable::new(),
            hasher: RandomState::new(),
            known_objects: allowed.clusters().map(|it| (it.clone(), None)).collect(),
            orphaned: LruCache::new(REMEMBERED_ORPHANINGS),
        }
    }

    pub(super) fn insert(&mut self, node: &Node) {
        let object = &node.object;
        let hash = |object: &Object| self.hasher.hash_one((object.cluster(), object.uid()));
        self.by_uid
            .entry(hash(object), |other| is_same(other, object), hash)
            .insert(object.clone());
        self.graph.insert(node);
        if let Some(known_object) = self.known_objects.get_mut(object.cluster()) {
            *known_object = Some(object.clone());
            self.orphaned.pop(&node.id());
        }
    }

    /// Puts `new` in the place of `object`, and returns what was there.
    pub(super) fn replace(
        &mut self,
        object: &Object,
        new: Option<&Node>,
        allowed: &AllowList,
    ) -> Option<Node> {
        let (old, id) = (self.remove(object, allowed), ObjectId::of(object));
        if new.is_none() {
            self.stranded.remove(&id);
        }
        match new {
            Some(new) => self.insert(new),
            None if self.graph.dependents(&id).next().is_some() => _ = self.departed.insert(id),
            None => {}
        }
        for reference in old.iter().flat_map(|old| &old.references) {
            if self.graph.dependents(&reference.owner.id).next().is_none() {
                self.departed.remove(&reference.owner.id);
            }
        }
        old
    }

    /// Takes out what is held of `object`, which a deletion's event may show in a later state.
    fn remove(&mut self, object: &Object, allowed: &AllowList) -> Option<Node> {
        let hash = self.hasher.hash_one((object.cluster(), object.uid()));
        let entry = self.by_uid.find_entry(hash, |other| is_same(other, object));
        let held = Node::new(entry.ok()?.remove().0, allowed);
        self.graph.remove(&held);
        if self.known_objects.contains_key(object.cluster())
            && [held.phase, DeletionPhase::of(object)].contains(&Orphaning)
        {
            self.orphaned.put(held.id(), ());
        }
        Some(held)
    }

    fn with_id(&self, id: &ObjectId) -> impl Iterator<Item = &Object> {
        let hash = self.hasher.hash_one((&id.cluster, id.uid.as_str()));
        let similar = self.by_uid.iter_hash(hash);
        similar.filter(move |object| object.uid() == id.uid && *object.cluster() == id.cluster)
    }

    /// The object, if its informer will tell when it goes.
    pub(super) fn watched(&self, key: &Key, id: &ObjectId) -> Option<&Object> {
        let object = self.with_id(id).find(|object| object.key() == *key)?;
        let place = (key.resource().clone(), object.endpoint().clone());
        (!self.stale.contains(&place) && !self.stranded.contains(id)).then_some(object)
    }

    pub(super) fn set_stranded(&mut self, id: &ObjectId, is_stranded: bool) {
        if is_stranded && self.contains(id) {
            self.stranded.insert(id.clone());
        } else {
            self.stranded.remove(id);
        }
    }

    pub(super) fn contains(&self, id: &ObjectId) -> bool {
        self.with_id(id).next().is_some()
    }

    pub(super) fn has_departed(&self, id: &ObjectId) -> bool {
        self.departed.contains(id)
    }

    pub(super) fn is_waiting(&self, id: &ObjectId) -> bool {
        (self.with_id(id)).any(|it| DeletionPhase::of(it).is_waiting())
    }

    pub(super) fn was_orphaning(&self, id: &ObjectId) -> bool {
        self.orphaned.contains(id)
            || self
                .with_id(id)
                .any(|it| DeletionPhase::of(it) == Orphaning)
    }

    pub(super) fn known_object(&self, cluster: &ClusterName) -> Option<&Object> {
        self.known_objects.get(cluster)?.as_ref()
    }
}

fn is_same(a: &Object, b: &Object) -> bool {
    a.uid() == b.uid() && a.key() == b.key()
}
