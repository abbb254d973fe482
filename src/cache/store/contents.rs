//! What a store holds, and each single change to it.

use super::{
    event::Event,
    index::{IndexEntries, IndexId},
    queue::Subscribers,
    table::{Epoch, Slot, Table},
};
use crate::model::{ClusterName, Endpoint, Item, Key};
use hashbrown::HashMap;
use std::sync::Arc;
use tokio::sync::Notify;

/// What is known of one endpoint's part of the store.
#[derive(Default)]
pub(super) struct EndpointPart {
    /// The newest resourceVersion whose changes are all in the store.
    pub(super) progress: String,
    /// Objects that this endpoint still shows, but that have since appeared behind another.
    pub(super) displaced: HashMap<Key, Epoch>,
    /// Clusters with objects that a cluster filter has kept out since the last list.
    pub(super) filtered_out: hashbrown::HashSet<ClusterName>,
    /// Asks the endpoint's watch to list again.
    pub(super) relist: Arc<Notify>,
}

pub(super) struct Contents<T> {
    pub(super) table: Table<T>,
    pub(super) indexes: HashMap<IndexId, IndexEntries<T>>,
    pub(super) parts: HashMap<Endpoint, EndpointPart>,
    pub(super) subscribers: Subscribers<Event<T>>,
    /// Those of `subscribers` who are still to be told of the first sync.
    pub(super) awaiting_sync: Subscribers<Event<T>>,
    pub(super) has_synced: bool,
    pub(super) epoch: Epoch,
    /// The events of the change in progress.
    events: Vec<Event<T>>,
}

impl<T: Item> Contents<T> {
    pub(super) fn new() -> Self {
        Self {
            table: Table::new(),
            indexes: HashMap::new(),
            parts: HashMap::new(),
            subscribers: Subscribers::default(),
            awaiting_sync: Subscribers::default(),
            has_synced: false,
            epoch: 0,
            events: Vec::new(),
        }
    }

    pub(super) fn upsert(&mut self, item: T, seen: Epoch) {
        let object = item.as_ref();
        let name = (object.namespace(), object.name());
        let Some(slot) = self.table.slot(object.cluster(), name) else {
            self.indexes.values_mut().for_each(|index| index.add(&item));
            self.emit(|| Event::Added(item.clone()));
            return self.table.insert(Slot { item, seen });
        };
        let owner = slot.item.as_ref().endpoint();
        if owner != object.endpoint() {
            // The cluster has moved. Late news from where it was must not take it back.
            let key = object.key();
            if let Some(was_seen) = self
                .parts
                .get_mut(object.endpoint())
                .and_then(|own| own.displaced.get_mut(&key))
            {
                return *was_seen = seen;
            }
            self.parts
                .entry(owner.clone())
                .or_default()
                .displaced
                .insert(key, slot.seen);
        } else if is_same_state(&slot.item, &item) {
            return slot.seen = seen;
        }
        slot.seen = seen;
        let old = std::mem::replace(&mut slot.item, item.clone());
        for index in self.indexes.values_mut() {
            index.remove(&old);
            index.add(&item);
        }
        if old.as_ref().uid() == object.uid() {
            self.emit(|| Event::Modified { old, new: item });
        } else {
            self.emit(|| Event::Deleted(old));
            self.emit(|| Event::Added(item));
        }
    }

    /// Removes an object, if `endpoint` holds it. `last` is its final state, where that is known.
    pub(super) fn remove(
        &mut self,
        endpoint: &Endpoint,
        cluster: &ClusterName,
        name: (Option<&str>, &str),
        last: Option<&T>,
    ) {
        let Some(held) = self.table.get(cluster, name).map(AsRef::as_ref) else {
            return;
        };
        if self.parts.values().any(|part| !part.displaced.is_empty()) {
            let (key, is_owner) = (held.key(), held.endpoint() == endpoint);
            for (other, part) in &mut self.parts {
                if other == endpoint {
                    part.displaced.remove(&key);
                } else if is_owner && part.displaced.remove(&key).is_some() {
                    // The owner lets go, so whoever else showed the object may be its real home.
                    part.relist.notify_one();
                }
            }
        }
        if held.endpoint() != endpoint {
            return;
        }
        let Some(old) = self.table.remove(cluster, name) else {
            return;
        };
        self.indexes
            .values_mut()
            .for_each(|index| index.remove(&old));
        let last = last.filter(|last| last.as_ref().uid() == old.as_ref().uid());
        self.emit(|| Event::Deleted(last.cloned().unwrap_or(old)));
    }

    /// Removes the objects that `endpoint` holds and `is_gone` picks.
    pub(super) fn remove_where(
        &mut self,
        endpoint: &Endpoint,
        is_gone: impl Fn(&ClusterName, Epoch) -> bool,
    ) {
        if let Some(part) = self.parts.get_mut(endpoint) {
            part.displaced
                .retain(|key, seen| !is_gone(key.cluster(), *seen));
            part.displaced.shrink_to_fit();
        }
        let gone = self
            .table
            .slots()
            .map(|slot| (slot.item.as_ref(), slot.seen));
        let gone = gone.filter(|(object, seen)| {
            is_gone(object.cluster(), *seen) && object.endpoint() == endpoint
        });
        for object in Vec::from_iter(gone.map(|(object, _)| object.clone())) {
            let name = (object.namespace(), object.name());
            self.remove(endpoint, object.cluster(), name, None);
        }
    }

    pub(super) fn expect_events(&mut self, count: usize) {
        if !self.subscribers.is_empty() {
            self.events.reserve_exact(count);
        }
    }

    fn emit(&mut self, event: impl FnOnce() -> Event<T>) {
        if !self.subscribers.is_empty() {
            self.events.push(event());
        }
    }

    /// Hands the events of a finished change to the subscribers.
    pub(super) fn publish(&mut self) {
        let events = std::mem::take(&mut self.events);
        if !events.is_empty() {
            self.subscribers.send(events);
        }
    }
}

/// Whether two objects of one key have the same UID, and were seen through the same endpoint.
pub(super) fn is_same_incarnation<T: Item>(a: &T, b: &T) -> bool {
    let (a, b) = (a.as_ref(), b.as_ref());
    a.uid() == b.uid() && a.endpoint() == b.endpoint()
}

/// Whether they are also in the same state.
pub(super) fn is_same_state<T: Item>(a: &T, b: &T) -> bool {
    let (first, second) = (a.as_ref(), b.as_ref());
    first.resource_version() == second.resource_version()
        && !first.resource_version().is_empty()
        && is_same_incarnation(a, b)
        // A body reads differently at another version; metadata does not.
        && (!T::FULL || first.resource() == second.resource())
}
