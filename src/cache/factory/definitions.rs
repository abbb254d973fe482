//! Finds a shard's custom resources, which its wildcard discovery lacks, in the CRDs and
//! APIBindings of all its workspaces.

use super::{
    resources::{Rank, ResultSlot},
    selection::ResourceSelection,
};
use crate::{
    cache::{
        informer::Informer,
        store::Event,
        watch::{State, WatchContext},
    },
    model::{ClusterName, Full, GroupKey, Item, Resource, Result},
};
use futures_util::StreamExt;
use std::collections::{BTreeMap, HashMap, HashSet};

/// Those of every custom resource.
const VERBS: &str = "create delete deletecollection get list patch update watch";

/// Keeps `slot` at what the objects of `informer` define behind its endpoint. Runs until it is dropped.
pub(super) async fn follow<K>(
    context: &WatchContext,
    selection: &ResourceSelection,
    slot: ResultSlot,
    informer: Result<Informer<Full<K>>>,
    defines: fn(&K) -> Vec<Resource>,
) where
    Full<K>: Item,
{
    let informer = match informer {
        Ok(informer) => informer,
        Err(error) => {
            slot.write(|result| result.state = State::Failing(error));
            return std::future::pending().await;
        }
    };
    let (store, endpoint) = (informer.store(), slot.endpoint());
    let (mut batches, mut ranks, mut has_synced) = (informer.batches(), Ranks::default(), false);
    while let Some((status, events)) = batches.next().await {
        let mut clusters = HashSet::new();
        for event in events {
            has_synced |= matches!(event, Event::Synced);
            let old = match &event {
                Event::Modified { old, .. } => Some(old),
                _ => None,
            };
            for definition in old.into_iter().chain(event.object()) {
                clusters.insert(definition.object().cluster().clone());
                // The first list is no news, and would throw away a warm discovery map.
                for resource in defines(definition).iter().filter(|_| has_synced) {
                    let scope = definition.object().source().scope();
                    let key = GroupKey::new(&scope, resource.group());
                    context.discovery.invalidate(&key);
                }
            }
        }
        for cluster in clusters {
            let mut definitions = store.in_cluster(&cluster);
            definitions.retain(|it| it.object().endpoint() == endpoint);
            definitions.sort_by_cached_key(|it| {
                (
                    it.object().creation_timestamp(),
                    it.object().name().to_owned(),
                )
            });
            let mut resources = Vec::from_iter(definitions.iter().flat_map(|it| defines(it)));
            resources.retain(|it| selection.wants(it, |verb| VERBS.split(' ').any(|v| v == verb)));
            ranks.set(cluster, resources);
        }
        slot.write(|result| {
            result.resources = ranks.best();
            result.problems = status.undecodable_at(endpoint).cloned().collect();
            result.state = match status.state_at(endpoint) {
                // A server without this API defines nothing by it.
                Some(State::Waiting(_)) => State::Synced,
                state => state.cloned().unwrap_or_default(),
            };
        });
    }
}

/// Each workspace's oldest API ranks before any workspace's second, so that one tenant with a
/// thousand CRDs cannot use up the factory's informers.
#[derive(Default)]
struct Ranks {
    /// Oldest first.
    by_cluster: HashMap<ClusterName, Vec<Resource>>,
    /// How many clusters give a resource each rank.
    counts: BTreeMap<(Resource, Rank), usize>,
}

impl Ranks {
    fn set(&mut self, cluster: ClusterName, resources: Vec<Resource>) {
        let former = self.by_cluster.remove(&cluster).unwrap_or_default();
        for ranked in former.into_iter().zip(1..) {
            if let Some(count @ 2..) = self.counts.remove(&ranked) {
                self.counts.insert(ranked, count - 1);
            }
        }
        for ranked in resources.iter().cloned().zip(1..) {
            *self.counts.entry(ranked).or_default() += 1;
        }
        if !resources.is_empty() {
            self.by_cluster.insert(cluster, resources);
        }
    }

    fn best(&self) -> BTreeMap<Resource, Rank> {
        // Of equal keys the last one stays.
        self.counts.keys().rev().cloned().collect()
    }
}
