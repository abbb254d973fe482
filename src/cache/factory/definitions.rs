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
        watch::{Context, State},
    },
    model::{ClusterName, Full, GroupKey, Item, Resource, Result},
};
use futures_util::{FutureExt, StreamExt};
use std::collections::{BTreeMap, HashMap, HashSet};

const CUSTOM_RESOURCE_VERBS: [&str; 8] = [
    "create",
    "delete",
    "deletecollection",
    "get",
    "list",
    "patch",
    "update",
    "watch",
];

/// Keeps `slot` at what the objects of `informer` define behind its endpoint. Runs until it is dropped.
pub(super) async fn follow<K>(
    context: &Context,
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
    let (mut events, mut statuses) = (informer.subscribe(), informer.statuses());
    let (mut next, mut ranks, mut has_synced) = (None, Ranks::default(), false);
    loop {
        // Read first, so that it covers no event that is still unread.
        let (status, mut clusters) = (informer.status(), HashSet::new());
        while let Some(event) = next.take().or_else(|| events.next().now_or_never()?) {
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
                    context
                        .discovery
                        .invalidate(&GroupKey::new(&scope, resource.group()));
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
            resources
                .retain(|it| selection.wants(it, |verb| CUSTOM_RESOURCE_VERBS.contains(&verb)));
            ranks.set(cluster, resources);
        }
        slot.write(|result| {
            result.resources = ranks.best();
            result.problems = status.undecodable_at(endpoint).cloned().collect();
            result.state = match status.endpoints().find(|(other, _)| *other == endpoint) {
                // A server without this API defines nothing by it.
                Some((_, State::Waiting(_))) => State::Synced,
                Some((_, state)) => state.clone(),
                None => State::Syncing,
            };
        });
        tokio::select! {
            event = events.next() => next = event,
            _ = statuses.next() => {}
        }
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
        for ranked in self
            .by_cluster
            .remove(&cluster)
            .into_iter()
            .flatten()
            .zip(1..)
        {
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
