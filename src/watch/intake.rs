//! Puts one endpoint's lists and events into the store.

use super::{gate::Gate, state::Problems};
use crate::{
    decode::Undecodable,
    item::Item,
    list::{Collector, Listed},
    name::{ClusterName, Endpoint},
    store::{Cache, Change, Staged},
};
use std::sync::Arc;

pub(super) struct Intake<T> {
    pub(super) cache: Arc<Cache<T>>,
    pub(super) endpoint: Endpoint,
    pub(super) gate: Gate,
    pub(super) problems: Problems,
}

fn cluster_of<T: Item>(item: &Listed<T>) -> Option<&ClusterName> {
    match item {
        Ok(item) => Some(item.as_ref().cluster()),
        Err(bad) => bad.key.as_ref().map(|key| key.cluster()),
    }
}

impl<T: Item> Intake<T> {
    pub(super) fn begin_list(&mut self) -> Listing<'_, T> {
        self.gate.forget_skipped();
        Listing {
            staged: self.cache.begin_list(&self.endpoint),
            problems: Problems::default(),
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
                Some(if deleted {
                    Change::Delete(item)
                } else {
                    Change::Upsert(item)
                })
            }
            Err(Undecodable { key: Some(key), .. }) if deleted => {
                *problems_changed |= self.problems.resolve(|| key.clone());
                Some(Change::DeleteKey(key))
            }
            Err(bad) => {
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
                .evict(&self.endpoint, |cluster| !self.gate.allows(cluster));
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
}

impl<T: Item> Listing<'_, T> {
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
        self.intake.problems = self.problems;
    }
}

impl<T: Item> Collector<T> for Listing<'_, T> {
    fn restart(&mut self) {
        self.staged = self.intake.cache.begin_list(&self.intake.endpoint);
        self.problems = Problems::default();
    }

    fn take(&mut self, items: impl Iterator<Item = Listed<T>>) {
        let Intake { cache, gate, .. } = &mut *self.intake;
        let mut good = Vec::with_capacity(items.size_hint().0);
        for item in items.filter(|item| cluster_of(item).is_none_or(|cluster| gate.admit(cluster)))
        {
            match item {
                Ok(item) => good.push(item),
                Err(bad) => {
                    bad.key.iter().for_each(|key| cache.keep(&self.staged, key));
                    self.problems.add(bad);
                }
            }
        }
        cache.stage(&mut self.staged, good.into_iter());
    }
}
