//! Narrows a shard's metadata watch to one export. The shard itself ignores the identity there.

use super::registry::Registry;
use crate::{
    cache::{
        store::Event,
        watch::{FilterState, Predicate, State},
    },
    model::{ClusterName, Endpoint, Resource},
};
use futures_util::StreamExt;
use hashbrown::HashSet;
use parking_lot::RwLock;
use std::sync::Arc;
use tokio::sync::watch;

/// Keeps `filter` at the clusters whose APIBindings provide `pinned`. Runs until it is dropped.
pub(super) async fn follow_bindings(
    registry: Arc<Registry>,
    endpoint: Endpoint,
    pinned: Resource,
    filter: watch::Sender<FilterState>,
) {
    let bindings = match registry.unfiltered().bindings() {
        Ok(bindings) => bindings,
        Err(error) => return drop(filter.send_replace(FilterState::Unknown(Some(error)))),
    };
    let (store, mut batches, mut was_known) = (bindings.store(), bindings.batches(), false);
    let bound = Arc::new(RwLock::new(HashSet::<ClusterName>::new()));
    let predicate = || -> Predicate {
        let bound = bound.clone();
        Arc::new(move |cluster| bound.read().contains(cluster))
    };
    let mut keep = predicate();
    while let Some((mut status, events)) = batches.next().await {
        let report = status.endpoints.remove(&endpoint).unwrap_or_default();
        let mut has_changed = false;
        for binding in events.iter().filter_map(Event::object) {
            let cluster = binding.object().cluster();
            if store.in_cluster(cluster).iter().any(|it| it.binds(&pinned)) {
                has_changed |= bound.write().insert(cluster.clone());
            } else if bound.write().remove(cluster) {
                // A new predicate makes the reflector look for objects to evict.
                (keep, has_changed) = (predicate(), true);
            }
        }
        let is_known = match &report.state {
            State::Failing(_) => false,
            State::Syncing => report.has_listed,
            State::Synced | State::Waiting(_) => true,
        };
        if !is_known {
            filter.send_replace(FilterState::Unknown(report.state.error().cloned()));
        } else if has_changed || !was_known {
            filter.send_replace(FilterState::Keep(keep.clone()));
        }
        was_known = is_known;
    }
}
