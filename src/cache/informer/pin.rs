//! Narrows a shard's metadata watch to one export. The shard itself ignores the identity there.

use super::registry::Registry;
use crate::{
    cache::watch::{FilterState, State},
    model::{ClusterName, Endpoint, Resource},
};
use futures_util::{FutureExt, StreamExt};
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
    let (store, mut events, mut statuses) =
        (bindings.store(), bindings.subscribe(), bindings.statuses());
    let bound = Arc::new(RwLock::new(HashSet::<ClusterName>::new()));
    let (mut next, mut was_known) = (None, false);
    loop {
        // Read first, so that it covers no event that is still unread.
        let report = bindings
            .status()
            .endpoints
            .remove(&endpoint)
            .unwrap_or_default();
        let mut has_changed = false;
        while let Some(event) = next.take().or_else(|| events.next().now_or_never()?) {
            let Some(cluster) = event.object().map(|it| it.object().cluster()) else {
                continue;
            };
            has_changed |= if store.in_cluster(cluster).iter().any(|it| it.binds(&pinned)) {
                bound.write().insert(cluster.clone())
            } else {
                bound.write().remove(cluster)
            };
        }
        let is_known = match &report.state {
            State::Failing(_) => false,
            State::Syncing => report.has_listed,
            State::Synced | State::Waiting(_) => true,
        };
        if !is_known {
            filter.send_replace(FilterState::Unknown(report.state.error().cloned()));
        } else if has_changed || !was_known {
            let bound = bound.clone();
            filter.send_replace(FilterState::Keep(Arc::new(move |cluster| {
                bound.read().contains(cluster)
            })));
        }
        was_known = is_known;
        tokio::select! {
            event = events.next() => next = event,
            _ = statuses.next() => {}
        }
    }
}
