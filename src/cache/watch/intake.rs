//! Puts one endpoint's lists and events into the store.

use super::{gate::Gate, state::Problems};
use crate::{
    cache::store::{Cache, Change, Staged},
    model::{ClusterName, Endpoint, Item, Object},
    wire::{
        decode::Undecodable,
        list::{Collector, Listed},
    },
};
use std::sync::Arc;

pub(super) struct Intake<T> {
    pub(super) cache: Arc<Cache<T>>,
    pub(super) endpoint: Endpoint,
    pub(super) gate: Gate,
    pub(super) problems: Problems,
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

impl<T: Item> Intake<T> {
    pub(super) fn new(cache: Arc<Cache<T>>, endpoint: Endpoint, gate: Gate) -> Self {
        Self {
            cache,
            endpoint,
            gate,
            problems: Problems::default(),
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

    pub(super) fn begin_list(&mut self) -> Listing<'_, T> {
        self.gate.forget_skipped();
        Listing {
            staged: self.cache.begin_list(&self.endpoint),
            problems: Problems::default(),
            undecodable: Vec::new(),
            is_empty: true,
            intake: self,
        }
    }

    /// The change for a watch event, if it makes one. Sets `problems_changed` if it does that.
    pub(super) fn event(
        &mut self,
        item: Listed<T>,
        deleted: bool,
        problems_changed: &mut bool,
    ) -> Option<Change<T>> {
        let skipped = self.gate.skipped().len();
        if let Some(cluster) = cluster_of(&item).filter(|cluster| !self.gate.admit(cluster)) {
            if self.gate.skipped().len() > skipped {
                self.cache.edit_withheld(&self.endpoint, |withheld| {
                    withheld.extend([cluster.clone()])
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

    /// Comes before their objects leave the store, so that subscribers can tell why they did.
    fn withhold_skipped(&self) {
        let skipped = self.gate.skipped().iter().cloned();
        self.cache
            .edit_withheld(&self.endpoint, |withheld| withheld.extend(skipped));
    }

    /// Follows a change of the cluster rules. Returns whether that takes a new list.
    pub(super) fn regate(&mut self) -> bool {
        if !self.gate.has_rules() {
            return false;
        }
        self.gate.refresh();
        let held = self.cache.clusters_of(&self.endpoint);
        if held
            .iter()
            .filter(|cluster| !self.gate.admit(cluster))
            .count()
            > 0
        {
            self.withhold_skipped();
            self.cache
                .evict(&self.endpoint, &|cluster| !self.gate.allows(cluster));
        }
        self.problems.0.retain(|key, _| {
            key.as_ref()
                .is_none_or(|key| self.gate.admit(key.cluster()))
        });
        self.gate.has_missed_objects()
    }
}

/// A list on its way in. Dropping it leaves the store as it was.
pub(super) struct Listing<'a, T> {
    intake: &'a mut Intake<T>,
    staged: Staged<T>,
    problems: Problems,
    undecodable: Vec<Object>,
    is_empty: bool,
}

impl<T: Item> Listing<'_, T> {
    pub(super) fn empties_the_store(&self) -> bool {
        self.is_empty && self.intake.holds_objects()
    }

    pub(super) fn commit(self, resource_version: &str) {
        self.intake.withhold_skipped();
        self.intake.cache.commit(self.staged, resource_version);
        let Intake {
            cache,
            endpoint,
            gate,
            ..
        } = &*self.intake;
        cache.edit_withheld(endpoint, |withheld| withheld.clone_from(gate.skipped()));
        if let Some(cache) = &cache.undecodable {
            let mut staged = cache.begin_list(endpoint);
            cache.stage(&mut staged, self.undecodable.into_iter());
            cache.commit(staged, "");
            self.intake.has_undecodable = !cache.is_empty();
        }
        self.intake.problems = self.problems;
    }
}

impl<T: Item> Collector<T> for Listing<'_, T> {
    fn restart(&mut self) {
        self.staged = self.intake.cache.begin_list(&self.intake.endpoint);
        self.problems = Problems::default();
        self.undecodable.clear();
        self.is_empty = true;
    }

    fn take(&mut self, items: impl Iterator<Item = Listed<T>>) {
        let Intake { cache, gate, .. } = &mut *self.intake;
        let mut good = Vec::with_capacity(items.size_hint().0);
        for item in items.filter(|item| cluster_of(item).is_none_or(|cluster| gate.admit(cluster)))
        {
            self.is_empty = false;
            match item {
                Ok(item) => good.push(item),
                Err(mut bad) => {
                    self.undecodable.extend(bad.metadata.take().map(|it| *it));
                    bad.key.iter().for_each(|key| cache.keep(&self.staged, key));
                    self.problems.add(bad);
                }
            }
        }
        cache.stage(&mut self.staged, good.into_iter());
    }
}
