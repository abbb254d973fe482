//! Objects by cluster, namespace and name.

use crate::model::{ClusterName, Item, Object};
use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use std::hash::BuildHasher;

/// Which list last showed an object.
pub(super) type Epoch = u32;

pub(super) struct Slot<T> {
    pub(super) item: T,
    pub(super) seen: Epoch,
}

/// A table per cluster, so that a lookup by cluster costs what it returns. Keys are not stored:
/// they are read from the objects.
pub(super) struct Table<T> {
    clusters: HashMap<ClusterName, HashTable<Slot<T>>>,
    hasher: DefaultHashBuilder,
    len: usize,
}

type Name<'a> = (Option<&'a str>, &'a str);

fn name_of<T: Item>(item: &T) -> Name<'_> {
    let object: &Object = item.as_ref();
    (object.namespace(), object.name())
}

/// Whether a collection has shrunk enough to give its memory back.
pub(super) fn is_sparse(len: usize, capacity: usize) -> bool {
    len < capacity / 4
}

impl<T: Item> Table<T> {
    pub(super) fn new() -> Self {
        Self {
            clusters: HashMap::new(),
            hasher: DefaultHashBuilder::default(),
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn get(&self, cluster: &ClusterName, name: Name<'_>) -> Option<&T> {
        let slot = self
            .clusters
            .get(cluster)?
            .find(self.hasher.hash_one(name), |slot| {
                name_of(&slot.item) == name
            })?;
        Some(&slot.item)
    }

    pub(super) fn slot(&mut self, cluster: &ClusterName, name: Name<'_>) -> Option<&mut Slot<T>> {
        self.clusters
            .get_mut(cluster)?
            .find_mut(self.hasher.hash_one(name), |slot| {
                name_of(&slot.item) == name
            })
    }

    /// Brings the slots of these objects, and what they hold, into the CPU's cache. A lookup
    /// misses it three times in a row; taken step by step for many objects, the misses overlap.
    pub(super) fn read_ahead<'a>(&self, objects: impl Iterator<Item = &'a Object>) {
        let mut probes = Vec::with_capacity(objects.size_hint().1.unwrap_or_default());
        probes.extend(objects.filter_map(|object| {
            let hash = self.hasher.hash_one((object.namespace(), object.name()));
            Some((self.clusters.get(object.cluster())?, hash))
        }));
        let slots: Vec<_> = probes
            .into_iter()
            .filter_map(|(table, hash)| table.iter_hash(hash).next())
            .collect();
        slots
            .iter()
            .for_each(|slot| slot.item.as_ref().read_ahead());
    }

    /// Adds an object whose name is not taken.
    pub(super) fn insert(&mut self, slot: Slot<T>) {
        let hash = |slot: &Slot<T>| self.hasher.hash_one(name_of(&slot.item));
        let cluster = self
            .clusters
            .entry_ref(slot.item.as_ref().cluster())
            .or_default();
        cluster.insert_unique(hash(&slot), slot, hash);
        self.len += 1;
    }

    pub(super) fn remove(&mut self, cluster: &ClusterName, name: Name<'_>) -> Option<T> {
        let table = self.clusters.get_mut(cluster)?;
        let found = table.find_entry(self.hasher.hash_one(name), |slot| {
            name_of(&slot.item) == name
        });
        let (slot, _) = found.ok()?.remove();
        self.len -= 1;
        if table.is_empty() {
            self.clusters.remove(cluster);
            if is_sparse(self.clusters.len(), self.clusters.capacity()) {
                self.clusters.shrink_to_fit();
            }
        } else if table.len() * 32 <= table.num_buckets() * 13 {
            // These tables are an eighth of the store, so they shrink almost where they grew, at 14/32.
            table.shrink_to_fit(|slot| self.hasher.hash_one(name_of(&slot.item)));
        }
        Some(slot.item)
    }

    pub(super) fn clusters(&self) -> impl Iterator<Item = &ClusterName> {
        self.clusters.keys()
    }

    pub(super) fn in_cluster<'a>(
        &'a self,
        cluster: &ClusterName,
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.clusters
            .get(cluster)
            .into_iter()
            .flatten()
            .map(|slot| &slot.item)
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = &Slot<T>> {
        self.clusters.values().flatten()
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &T> {
        self.slots().map(|slot| &slot.item)
    }
}
