//! Turns events into work for two controllers: one for dependents, and one for workspaces with
//! waiting owners. A slow scan thus never delays collection in the background.

use super::{
    collect::{self, Attempt, AttemptResult},
    context::GcContext,
    hold::Holds,
    reference::ObjectId,
    release, source,
};
use crate::{
    ClusterName, Event, Key, Object, Resource, Result,
    controller::{Action, Backoff, Controller, Handle, Health, Lifecycle},
};
use futures_util::{FutureExt, StreamExt, future::try_join};
use parking_lot::Mutex;
use std::{collections::HashMap, future::ready, sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};

/// How long the first lists get before work begins without those that are slow.
const SYNC_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const SYNCING_RETRY: Duration = Duration::from_secs(1);
/// Owners that are deleted within this time share a scan.
const BATCH_DELAY: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct CollectorOptions {
    pub(super) concurrency: usize,
    pub(super) recheck: Duration,
    pub(super) lifecycle: Lifecycle,
}

struct GcReconciler {
    context: GcContext,
    recheck: Duration,
    holds: Holds,
    dependents: Handle,
    workspaces: Handle,
    /// With a cluster, makes the key of a workspace.
    logical_clusters: Resource,
    /// Waiting owners that live reads have found, and that the cache may lack.
    uncached_owners: Mutex<HashMap<ClusterName, HashMap<Key, Object>>>,
}

pub(super) async fn run(
    context: GcContext,
    options: &CollectorOptions,
    holds: Holds,
) -> Result<()> {
    let controller = |name| {
        let (listed, checked) = (context.factory.clone(), context.factory.clone());
        Controller::keyed(name)
            .lifecycle(&options.lifecycle)
            .concurrency(options.concurrency)
            .health_check(move || Health::from(&checked.status()))
            .start_after(async move { _ = timeout(SYNC_TIMEOUT, listed.settled()).await })
    };
    let (dependents, workspaces) = (controller("gc-dependents"), controller("gc-owners"));
    let gc = Arc::new(GcReconciler {
        dependents: dependents.handle(),
        workspaces: workspaces.handle(),
        logical_clusters: Resource::new("core.kcp.io", "logicalclusters")?,
        uncached_owners: Mutex::default(),
        recheck: options.recheck,
        context,
        holds,
    });
    let [filter, mapper, first, second] = [(); 4].map(|()| gc.clone());
    let changes = gc.context.factory.subscribe();
    let changes = changes.filter(move |event| ready(filter.process_event(event)));
    // A key that comes by a stream is forgotten with its object, so a standby's queue is bounded.
    let dependents = dependents.watches_stream(changes, move |it: &Object| {
        let node = mapper.context.node(it.clone());
        node.is_dependent().then(|| it.key())
    });
    let dependents = dependents.run(move |key| first.clone().reconcile_dependent(key).map(Ok));
    let workspaces = workspaces.run(move |key| second.clone().reconcile_workspace(key).map(Ok));
    tokio::select! {
        ended = try_join(dependents, workspaces) => ended.map(drop),
        ended = gc.follow_statuses() => ended,
    }
}

impl GcReconciler {
    /// Updates the cache and queues the object's relatives. Returns whether the change matters.
    fn process_event(&self, event: &Event) -> bool {
        let Some(object) = event.object() else {
            self.context.cache.write().has_settled = true;
            tracing::info!("the first lists are in");
            return false;
        };
        let new = (!matches!(event, Event::Deleted(_))).then(|| self.context.node(object.clone()));
        let mut cache = self.context.cache.write();
        let old = cache.remove(object, &self.context.allowed);
        if let Some(new) = &new {
            cache.insert(new);
        }
        let [old_phase, new_phase] = [&old, &new].map(|node| Some(node.as_ref()?.phase));
        let [old_owners, new_owners] =
            [&old, &new].map(|node| node.as_ref().map(|it| (&it.references, &it.refusal)));
        if old_phase == new_phase && old_owners == new_owners {
            return false;
        }
        for node in old.iter().chain(&new) {
            let owners = node.references.iter().map(|reference| &reference.owner.id);
            for owner in owners.filter(|owner| cache.is_waiting(owner)) {
                self.enqueue_workspace(&owner.cluster);
            }
            if node.phase.is_waiting() {
                self.enqueue_workspace(object.cluster());
            }
        }
        if old_phase != new_phase {
            for dependent in cache.graph.dependents(&ObjectId::of(object)) {
                self.dependents.enqueue(dependent.key());
            }
        }
        true
    }

    /// Fails if nothing can be listed at the start, for a reason that waiting does not cure.
    async fn follow_statuses(&self) -> Result<()> {
        let (mut statuses, mut has_listed) = (self.context.factory.statuses(), false);
        while let Some(status) = statuses.next().await {
            has_listed |= status.informers().any(|(_, status)| status.has_synced());
            if let Some(error) = source::failure(&status)
                && !has_listed
                && status.has_settled()
                && !error.is_retryable()
            {
                return Err(error.clone());
            }
            let stale = source::stale(&status);
            let before = std::mem::replace(&mut self.context.cache.write().stale, stale.clone());
            for (resource, endpoint) in stale.difference(&before) {
                tracing::warn!(%resource, %endpoint, "cannot be watched; the others go on");
                let informer = self.context.factory.informer(resource);
                let owners = informer.map(|it| it.store().list()).unwrap_or_default();
                let cache = self.context.cache.read();
                for owner in owners.iter().filter(|owner| owner.endpoint() == endpoint) {
                    for dependent in cache.graph.dependents(&ObjectId::of(owner)) {
                        self.dependents.enqueue(dependent.key());
                    }
                }
            }
        }
        std::future::pending().await
    }

    async fn reconcile_dependent(self: Arc<Self>, key: Key) -> Action {
        let settled = match self.context.factory.get(&key) {
            Some(object) => collect::attempt(&self.context, object, Attempt::Delete(None)).await,
            None => Ok(AttemptResult::Idle),
        };
        if settled.is_ok() {
            self.holds.clear_dependent(&key);
        }
        match settled {
            Err(hold) => self.retry(self.holds.hold_dependent(hold)),
            Ok(AttemptResult::Idle | AttemptResult::Written) => Action::await_change(),
            Ok(AttemptResult::Syncing) => Action::requeue(SYNCING_RETRY),
            Ok(AttemptResult::Unwatched) => Action::requeue(self.recheck),
            Ok(AttemptResult::Awaited(owners)) => {
                for owner in owners {
                    if !self.context.cache.read().is_waiting(&ObjectId::of(&owner)) {
                        self.add_uncached_owner(owner.clone());
                        self.enqueue_workspace(owner.cluster());
                    }
                }
                Action::requeue(self.recheck)
            }
        }
    }

    async fn reconcile_workspace(self: Arc<Self>, key: Key) -> Action {
        let cluster = key.cluster();
        sleep(BATCH_DELAY).await;
        let mut known = Vec::from_iter(self.context.cache.read().graph.waiting(cluster).cloned());
        let uncached_owners = self.uncached_owners.lock().remove(cluster);
        known.extend(uncached_owners.into_iter().flat_map(HashMap::into_values));

        let result = release::run(&self.context, cluster, known).await;
        let is_done = result.remaining.is_empty();
        for owner in result.remaining {
            self.add_uncached_owner(owner);
        }
        match self.holds.hold_owners(cluster, result.holds) {
            _ if is_done => Action::await_change(),
            Some(retries) if !result.has_moved => self.retry(retries),
            _ => Action::requeue(Duration::ZERO),
        }
    }

    fn add_uncached_owner(&self, owner: Object) {
        let mut uncached_owners = self.uncached_owners.lock();
        let owners = uncached_owners.entry(owner.cluster().clone()).or_default();
        owners.insert(owner.key(), owner);
    }

    fn enqueue_workspace(&self, cluster: &ClusterName) {
        let key = Key::new(&self.logical_clusters, cluster, None, "cluster");
        self.workspaces.enqueue(key);
    }

    fn retry(&self, retries: u32) -> Action {
        Action::requeue(Backoff::new(FIRST_RETRY, self.recheck).delay(retries))
    }
}

impl Drop for GcReconciler {
    fn drop(&mut self) {
        self.holds.clear();
    }
}
