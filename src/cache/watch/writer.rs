//! Puts one endpoint's lists and events into the store.

use super::{cluster_filter::ClusterFilters, state::DecodeErrors};
use crate::{
    cache::store::{Cache, Change, StagedList},
    model::{ClusterName, Endpoint, Item, Key, Object},
    wire::{
        decode::Undecodable,
        list::{ItemSink, Listed},
    },
};
use hashbrown::{HashMap, HashSet};
use std::sync::Arc;

pub(super) struct StoreWriter<T> {
    pub(super) cache: Arc<Cache<T>>,
    pub(super) endpoint: Endpoint,
    pub(super) filters: ClusterFilters,
    pub(super) problems: DecodeErrors,
    /// The workspaces that are being read one by one, each with the keys that the watch has told of since.
    pub(super) backfilling: HashMap<ClusterName, HashSet<Key>>,
    /// What the events since the last [`apply`](Self::apply) do to the undecodable objects.
    undecodable: Vec<Change<Object>>,
    /// False only if the store has none of those from this endpoint.
    has_undecodable: bool,
}

fn cluster_of<T: Item>(item: &Listed<T>) -> Option<&ClusterName> {
    match item {
        Ok(item) => Some(item.as_ref().cluster()),
        Err(bad) => bad.key.as_ref().map(|key| key.cluster()),
    }
}

impl<T: Item> StoreWriter<T> {
    pub(super) fn new(cache: Arc<Cache<T>>, endpoint: Endpoint, filters: ClusterFilters) -> Self {
        Self {
            cache,
            endpoint,
            filters,
            problems: DecodeErrors::default(),
            backfilling: HashMap::new(),
            undecodable: Vec::new(),
            has_undecodable: false,
        }
    }

    pub(super) fn holds_objects(&self) -> bool {
        !self.cache.clusters_of(&self.endpoint).is_empty()
    }

    pub(super) fn apply(&mut self, changes: Vec<Change<T>>, resource_version: &str) {
        self.cache
            .apply(&self.endpoint, changes.into_iter(), resource_version);
        // Second, so that an object that has healed is never in neither store.
        if self.has_undecodable
            && let Some(cache) = &self.cache.undecodable
        {
            cache.apply(&self.endpoint, self.undecodable.drain(..), "");
            self.has_undecodable = !cache.is_empty();
        }
    }

    pub(super) fn begin_list(&mut self) -> PendingList<'_, T> {
        self.filters.forget_skipped();
        PendingList {
            staged: self.cache.begin_list(&self.endpoint),
            problems: DecodeErrors::default(),
            undecodable: Vec::new(),
            is_empty: true,
            writer: self,
        }
    }

    /// The change for a watch event, if it makes one. Sets `problems_changed` if it does that.
    pub(super) fn event(
        &mut self,
        item: Listed<T>,
        deleted: bool,
        problems_changed: &mut bool,
    ) -> Option<Change<T>> {
        if !self.backfilling.is_empty()
            && let Some(told) = cluster_of(&item).and_then(|it| self.backfilling.get_mut(it))
        {
            told.extend(
                item.as_ref()
                    .map_or_else(|bad| bad.key.clone(), |it| Some(it.as_ref().key())),
            );
        }
        let skipped = self.filters.skipped().len();
        if let Some(cluster) = cluster_of(&item).filter(|cluster| !self.filters.admit(cluster)) {
            if self.filters.skipped().len() > skipped {
                self.cache
                    .edit_filtered_out(&self.endpoint, |filtered_out| {
                        filtered_out.extend([cluster.clone()])
                    });
            }
            return None;
        }
        match item {
            Ok(item) => {
                *problems_changed |= self.problems.resolve(|| item.as_ref().key());
                if self.has_undecodable {
                    self.undecodable
                        .push(Change::DeleteKey(item.as_ref().key()));
                }
                Some(if deleted {
                    Change::Delete(item)
                } else {
                    Change::Upsert(item)
                })
            }
            Err(Undecodable { key: Some(key), .. }) if deleted => {
                *problems_changed |= self.problems.resolve(|| key.clone());
                if self.has_undecodable {
                    self.undecodable.push(Change::DeleteKey(key.clone()));
                }
                Some(Change::DeleteKey(key))
            }
            Err(mut bad) => {
                if let Some(metadata) = bad.metadata.take() {
                    self.undecodable.push(Change::Upsert(*metadata));
                    self.has_undecodable = true;
                }
                self.problems.add(bad);
                *problems_changed = true;
                None
            }
        }
    }

    /// Returns false if the workspace is being read already.
    pub(super) fn begin_backfill(&mut self, cluster: &ClusterName) -> bool {
        let is_new = self
            .backfilling
            .try_insert(cluster.clone(), HashSet::new())
            .is_ok();
        if is_new {
            self.filters.forget(cluster);
        }
        is_new
    }

    pub(super) fn end_backfill(
        &mut self,
        cluster: &ClusterName,
        mut items: Vec<T>,
        resource_version: &str,
    ) {
        let told = self.backfilling.remove(cluster).unwrap_or_default();
        items.retain(|item| !told.contains(&item.as_ref().key()));
        let changes = items
            .into_iter()
            .filter_map(|it| self.event(Ok(it), false, &mut false))
            .collect();
        self.apply(changes, resource_version);
        if !self.filters.skipped().contains(cluster) {
            self.cache.edit_filtered_out(&self.endpoint, |clusters| {
                clusters.remove(cluster);
            });
        }
    }

    /// Comes before their objects leave the store, so that subscribers can tell why they did.
    fn record_filtered_out(&self) {
        let skipped = self.filters.skipped().iter().cloned();
        self.cache
            .edit_filtered_out(&self.endpoint, |filtered_out| filtered_out.extend(skipped));
    }

    /// Follows a change of the cluster filters. Returns whether the store lacks objects that they keep.
    pub(super) fn refilter(&mut self) -> bool {
        if !self.filters.has_filters() {
            return false;
        }
        if self.filters.refresh() {
            self.evict();
        }
        self.filters
            .missed()
            .is_none_or(|missed| !missed.is_empty())
    }

    fn evict(&mut self) {
        let mut evicted = HashSet::<_>::from_iter(self.cache.clusters_of(&self.endpoint));
        evicted.retain(|cluster| !self.filters.admit(cluster));
        if !evicted.is_empty() {
            self.record_filtered_out();
            self.cache
                .evict(&self.endpoint, &|cluster| evicted.contains(cluster));
        }
        self.problems.0.retain(|key, _| {
            key.as_ref()
                .is_none_or(|key| self.filters.admit(key.cluster()))
        });
    }
}

/// A list on its way in. Dropping it leaves the store as it was.
pub(super) struct PendingList<'a, T> {
    writer: &'a mut StoreWriter<T>,
    staged: StagedList<T>,
    problems: DecodeErrors,
    undecodable: Vec<Object>,
    is_empty: bool,
}

impl<T: Item> PendingList<'_, T> {
    pub(super) fn empties_the_store(&self) -> bool {
        self.is_empty && self.writer.holds_objects()
    }

    pub(super) fn commit(self, resource_version: &str) {
        self.writer.record_filtered_out();
        self.writer.cache.commit(self.staged, resource_version);
        let StoreWriter {
            cache,
            endpoint,
            filters,
            ..
        } = &*self.writer;
        cache.edit_filtered_out(endpoint, |filtered_out| {
            filtered_out.clone_from(filters.skipped())
        });
        if let Some(cache) = &cache.undecodable {
            let mut staged = cache.begin_list(endpoint);
            cache.stage(&mut staged, self.undecodable.into_iter());
            cache.commit(staged, "");
            self.writer.has_undecodable = !cache.is_empty();
        }
        self.writer.problems = self.problems;
    }
}

impl<T: Item> ItemSink<T> for PendingList<'_, T> {
    fn restart(&mut self) {
        self.staged = self.writer.cache.begin_list(&self.writer.endpoint);
        self.problems = DecodeErrors::default();
        self.undecodable.clear();
        self.is_empty = true;
    }

    fn take(&mut self, items: impl Iterator<Item = Listed<T>>) {
        let StoreWriter { cache, filters, .. } = &mut *self.writer;
        let mut good = Vec::with_capacity(items.size_hint().0);
        for item in
            items.filter(|item| cluster_of(item).is_none_or(|cluster| filters.admit(cluster)))
        {
            self.is_empty = false;
            match item {
                Ok(item) => good.push(item),
                Err(mut bad) => {
                    self.undecodable.extend(bad.metadata.take().map(|it| *it));
                    if let Some(key) = &bad.key {
                        cache.keep(&self.staged, key);
                    }
                    self.problems.add(bad);
                }
            }
        }
        cache.stage(&mut self.staged, good.into_iter());
    }
}
