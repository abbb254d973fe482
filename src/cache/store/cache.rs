//! The writing side of a store. Each call is one atomic change, with its events.

use super::{
    contents::{Contents, is_same_incarnation, is_same_state},
    event::{Event, EventQueue},
    table::Epoch,
};
use crate::model::{ClusterName, Endpoint, Item, Key, Object, syntax};
use parking_lot::RwLock;
use std::sync::Arc;
use tokio::sync::Notify;

/// A relist that modifies no more objects than this, or than a 64th of the store, is one change.
const MAX_STAGED: usize = 1024;

pub(crate) struct Cache<T> {
    pub(super) contents: RwLock<Contents<T>>,
    changed: Notify,
    /// The metadata of objects whose bodies cannot be decoded. Only a store of full objects has it.
    pub(crate) undecodable: Option<Arc<Cache<Object>>>,
}

/// What a watch reports.
pub(crate) enum Change<T> {
    Upsert(T),
    Delete(T),
    /// A deletion whose final state could not be decoded.
    DeleteKey(Key),
}

impl<T: Item> Change<T> {
    fn object(&self) -> Option<&Object> {
        match self {
            Self::Upsert(item) | Self::Delete(item) => Some(item.as_ref()),
            Self::DeleteKey(_) => None,
        }
    }
}

/// A list in progress. It holds only what differs from the store, which readers do not see yet.
pub(crate) struct StagedList<T> {
    endpoint: Endpoint,
    epoch: Epoch,
    /// New states of objects that the store holds.
    modified: Vec<T>,
    added: Vec<T>,
}

impl<T: Item> Cache<T> {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            contents: RwLock::new(Contents::new()),
            changed: Notify::new(),
            undecodable: T::FULL.then(Cache::new),
        })
    }

    fn change(&self, change: impl FnOnce(&mut Contents<T>)) {
        let mut contents = self.contents.write();
        change(&mut contents);
        contents.publish();
        drop(contents);
        self.changed.notify_waiters();
    }

    /// Returns what tells the endpoint's watch to list again.
    pub(crate) fn attach(&self, endpoint: &Endpoint) -> Arc<Notify> {
        let parts = &mut self.contents.write().parts;
        parts.entry(endpoint.clone()).or_default().relist.clone()
    }

    /// Forgets an endpoint and its objects.
    pub(crate) fn detach(&self, endpoint: &Endpoint) {
        self.change(|contents| {
            contents.remove_where(endpoint, |_, _| true);
            contents.parts.remove(endpoint);
        });
        if let Some(undecodable) = &self.undecodable {
            undecodable.detach(endpoint);
        }
    }

    pub(crate) fn evict(&self, endpoint: &Endpoint, is_evicted: &dyn Fn(&ClusterName) -> bool) {
        self.change(|contents| contents.remove_where(endpoint, |cluster, _| is_evicted(cluster)));
        if let Some(undecodable) = &self.undecodable {
            undecodable.evict(endpoint, is_evicted);
        }
    }

    /// Edits the set of clusters whose objects a filter keeps out of the endpoint's part.
    pub(crate) fn edit_filtered_out(
        &self,
        endpoint: &Endpoint,
        edit: impl FnOnce(&mut hashbrown::HashSet<ClusterName>),
    ) {
        if let Some(part) = self.contents.write().parts.get_mut(endpoint) {
            edit(&mut part.filtered_out);
        }
    }

    /// Whether the store lacks objects of `cluster` because of a filter, now or until the next list.
    pub(crate) fn filters_out(&self, cluster: &ClusterName) -> bool {
        let contents = self.contents.read();
        contents
            .parts
            .values()
            .any(|part| part.filtered_out.contains(cluster))
    }

    /// The clusters of which `endpoint` holds objects.
    pub(crate) fn clusters_of(&self, endpoint: &Endpoint) -> Vec<ClusterName> {
        let contents = self.contents.read();
        let is_ours = |item: &T| item.as_ref().endpoint() == endpoint;
        let holds = |cluster: &&ClusterName| contents.table.in_cluster(cluster).any(is_ours);
        let mut clusters = Vec::from_iter(contents.table.clusters().filter(holds).cloned());
        if let Some(undecodable) = &self.undecodable {
            clusters.extend(undecodable.clusters_of(endpoint));
        }
        clusters
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.contents.read().table.len() == 0
    }

    pub(crate) fn apply(
        &self,
        endpoint: &Endpoint,
        changes: impl Iterator<Item = Change<T>>,
        resource_version: &str,
    ) {
        let changes = Vec::from_iter(changes);
        self.change(|contents| {
            if changes.len() > 1 {
                contents
                    .table
                    .read_ahead(changes.iter().filter_map(Change::object));
            }
            contents.expect_events(changes.len());
            for change in changes {
                match change {
                    Change::Upsert(item) => contents.upsert(item, contents.epoch),
                    Change::Delete(item) => {
                        let object = item.as_ref();
                        let name = (object.namespace(), object.name());
                        contents.remove(endpoint, object.cluster(), name, Some(&item));
                    }
                    Change::DeleteKey(key) => {
                        let name = (key.namespace(), key.name());
                        contents.remove(endpoint, key.cluster(), name, None);
                    }
                }
            }
            advance(contents, endpoint, resource_version);
        });
    }

    pub(crate) fn begin_list(&self, endpoint: &Endpoint) -> StagedList<T> {
        let mut contents = self.contents.write();
        contents.epoch = contents.epoch.wrapping_add(1);
        StagedList {
            endpoint: endpoint.clone(),
            epoch: contents.epoch,
            modified: Vec::new(),
            added: Vec::new(),
        }
    }

    /// Takes listed objects. Those that the store has already are dropped at once, so a relist
    /// needs memory only for what changed. Many modifications are applied before the list ends.
    pub(crate) fn stage(&self, staged: &mut StagedList<T>, items: impl Iterator<Item = T>) {
        let mut contents = self.contents.write();
        for item in items {
            let object = item.as_ref();
            match contents
                .table
                .slot(object.cluster(), (object.namespace(), object.name()))
            {
                Some(slot) if is_same_state(&slot.item, &item) => slot.seen = staged.epoch,
                Some(slot) if is_same_incarnation(&slot.item, &item) => staged.modified.push(item),
                _ => staged.added.push(item),
            }
        }
        let are_many = staged.modified.len() > MAX_STAGED.max(contents.table.len() / 64);
        drop(contents);
        // Nothing comes or goes yet, so readers find the same objects, each in a true state.
        if are_many {
            self.change(|contents| {
                contents.expect_events(staged.modified.len());
                for item in staged.modified.drain(..) {
                    contents.upsert(item, staged.epoch);
                }
            });
        }
    }

    /// Keeps the last known state of an object that was listed but could not be decoded.
    pub(crate) fn keep(&self, staged: &StagedList<T>, key: &Key) {
        let mut contents = self.contents.write();
        let slot = contents
            .table
            .slot(key.cluster(), (key.namespace(), key.name()));
        if let Some(slot) = slot.filter(|slot| *slot.item.as_ref().endpoint() == staged.endpoint) {
            slot.seen = staged.epoch;
        }
    }

    /// Makes the endpoint's part of the store equal to the list.
    pub(crate) fn commit(&self, staged: StagedList<T>, resource_version: &str) {
        let StagedList {
            endpoint,
            epoch,
            modified,
            added,
        } = staged;
        self.change(|contents| {
            contents.expect_events(modified.len() + added.len() + 1);
            (modified.into_iter().chain(added)).for_each(|item| contents.upsert(item, epoch));
            contents.remove_where(&endpoint, |_, seen| seen != epoch);
            advance(contents, &endpoint, resource_version);
        });
    }

    pub(crate) fn mark_synced(&self) {
        let mut contents = self.contents.write();
        contents.has_synced = true;
        std::mem::take(&mut contents.awaiting_sync).send(vec![Event::Synced]);
    }

    /// A new subscriber's queue, which begins with the current state.
    pub(crate) fn subscribe(&self) -> Arc<EventQueue<T>> {
        let queue = EventQueue::new();
        let mut contents = self.contents.write();
        join(&mut contents, &queue);
        if contents.has_synced {
            queue.send([Event::Synced]);
        } else {
            contents.awaiting_sync.add(&queue);
        }
        queue
    }

    /// Sends the current state and all changes, but no `Synced`, to a queue of several stores.
    pub(crate) fn join(&self, queue: &Arc<EventQueue<T>>) {
        join(&mut self.contents.write(), queue);
    }

    /// Ends a [`join`](Self::join). To that subscriber, all objects leave the view.
    pub(crate) fn leave(&self, queue: &Arc<EventQueue<T>>) {
        let mut contents = self.contents.write();
        contents.subscribers.remove(queue);
        queue.send(contents.table.items().cloned().map(Event::Deleted));
    }

    pub(crate) fn resync(&self, queue: &EventQueue<T>) {
        let contents = self.contents.read();
        queue.send(contents.table.items().cloned().map(Event::Resync));
    }

    /// Whether the store has all that `endpoint` had at `resource_version`; `None` if the store
    /// has no such endpoint.
    pub(crate) fn has_reached(&self, endpoint: &Endpoint, resource_version: &str) -> Option<bool> {
        let contents = self.contents.read();
        let progress = contents.parts.get(endpoint)?.progress.as_str();
        Some(!syntax::is_older(progress, resource_version))
    }

    /// Runs `check` now and after each change, until it gives a value.
    pub(crate) async fn until<R>(&self, mut check: impl FnMut() -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check() {
                return found;
            }
            changed.await;
        }
    }
}

fn join<T: Item>(contents: &mut Contents<T>, queue: &Arc<EventQueue<T>>) {
    queue.send(contents.table.items().cloned().map(Event::Added));
    contents.subscribers.add(queue);
}

fn advance<T>(contents: &mut Contents<T>, endpoint: &Endpoint, resource_version: &str) {
    if let Some(part) = contents.parts.get_mut(endpoint) {
        resource_version.clone_into(&mut part.progress);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ObjectSource;
    use kube::core::ObjectMeta;

    fn widgets(names: std::ops::Range<usize>, version: &str) -> impl Iterator<Item = Object> {
        names.map(move |number| {
            let resource = "widgets.example.io".parse().unwrap();
            let source = ObjectSource::new(Endpoint::opaque(), ClusterName::implicit(), resource);
            let meta = ObjectMeta {
                name: Some(number.to_string()),
                resource_version: Some(version.into()),
                ..ObjectMeta::default()
            };
            Object::from_meta(source, &meta).unwrap()
        })
    }

    #[test]
    fn a_large_relist_modifies_early_and_adds_and_removes_only_at_its_end() {
        let (cache, endpoint) = (Cache::new(), Endpoint::opaque());
        let held_at = |version: &str| {
            let contents = cache.contents.read();
            contents
                .table
                .items()
                .filter(|object: &&Object| object.resource_version() == version)
                .count()
        };
        cache.attach(&endpoint);
        let mut first = cache.begin_list(&endpoint);
        cache.stage(&mut first, widgets(0..3000, "1"));
        assert_eq!(held_at("1"), 0);
        cache.commit(first, "1");

        let mut second = cache.begin_list(&endpoint);
        cache.stage(&mut second, widgets(1000..5000, "2"));
        assert_eq!((held_at("1"), held_at("2")), (1000, 2000));
        assert_eq!(cache.has_reached(&endpoint, "2"), Some(false));
        cache.commit(second, "2");
        assert_eq!((held_at("1"), held_at("2")), (0, 4000));
    }
}
