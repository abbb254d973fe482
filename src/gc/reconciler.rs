//! Turns events into work for two controllers: one for dependents, and one for workspaces with
//! waiting owners. A slow scan thus never delays collection in the background.

use super::{
    collect::{self, Attempt, AttemptResult},
    context::GcContext,
    hold::Holds,
    node::DeletionPhase,
    reader::defined_by,
    reference::ObjectId,
    release::WaitingOwners,
    source,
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
    pub(super) concurrency: Option<usize>,
    pub(super) lifecycle: Lifecycle,
}

struct GcReconciler {
    context: GcContext,
    holds: Holds,
    dependents: Handle,
    workspaces: Handle,
    /// With a cluster, makes the key of a workspace.
    logical_clusters: Resource,
    /// Waiting owners that live reads have found, and that the cache may lack.
    uncached_owners: Mutex<HashMap<ClusterName, HashMap<Key, Object>>>,
    /// Taken out for the length of a round.
    waiting_owners: Mutex<HashMap<ClusterName, WaitingOwners>>,
}

pub(super) async fn run(
    context: GcContext,
    options: &CollectorOptions,
    holds: Holds,
) -> Result<()> {
    let controller = |name| {
        let (listed, checked) = (context.factory.clone(), context.factory.clone());
        let controller = Controller::keyed(name)
            .lifecycle(&options.lifecycle)
            .health_check(move || Health::from(&checked.status()))
            .start_after(async move { _ = timeout(SYNC_TIMEOUT, listed.settled()).await });
        match options.concurrency {
            Some(total) => controller.concurrency(total),
            None => controller,
        }
    };
    let (dependents, workspaces) = (controller("gc-dependents"), controller("gc-owners"));
    let gc = Arc::new(GcReconciler {
        dependents: dependents.handle(),
        workspaces: workspaces.handle(),
        logical_clusters: Resource::new("core.kcp.io", "logicalclusters")?,
        uncached_owners: Mutex::default(),
        waiting_owners: Mutex::default(),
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
    // This tells the controller which shard a workspace is on, so that no shard starves another.
    let owners = gc.context.factory.subscribe().filter(|event| {
        ready(
            matches!(event, Event::Deleted(_))
                || event
                    .object()
                    .is_some_and(|it| DeletionPhase::of(it).is_waiting()),
        )
    });
    let workspaces = workspaces.watches_stream(owners, |_: &Object| None);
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
        let resource = object.resource();
        if (resource.group(), resource.plural())
            == ("apiextensions.k8s.io", "customresourcedefinitions")
            && matches!(event, Event::Added(_) | Event::Deleted(_))
        {
            self.follow_crd(object, new.is_none());
        }
        let mut cache = self.context.cache.write();
        let old = cache.replace(object, new.as_ref(), &self.context.allowed);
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
            self.context.reader.forget(object);
            for dependent in cache.graph.dependents(&ObjectId::of(object)) {
                self.dependents.enqueue(dependent.key());
            }
        }
        true
    }

    /// kcp empties a workspace with a deletecollection, which skips a CRD's finalizer. Its objects
    /// then stay in storage and in the shard's wildcard, and are back if the CRD is made again.
    /// They get no event for either, so the CRD's has to do.
    fn follow_crd(&self, crd: &Object, is_gone: bool) {
        let informer = defined_by(crd).and_then(|it| self.context.factory.informer(&it));
        let objects = informer.map(|it| it.store().in_cluster(crd.cluster()));
        let mut cache = self.context.cache.write();
        for node in objects
            .into_iter()
            .flatten()
            .map(|it| self.context.node(it))
        {
            cache.set_stranded(&node.id(), is_gone);
            let itself = node.is_dependent().then_some(&node.object);
            for dependent in cache.graph.dependents(&node.id()).chain(itself) {
                self.dependents.enqueue(dependent.key());
            }
            if node.phase.is_waiting() {
                self.enqueue_workspace(crd.cluster());
            }
        }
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
                // No warning: the informer gives its own, and when a shard returns, every
                // informer that has yet to reconnect is stale for a moment.
                tracing::debug!(%resource, %endpoint, "cannot be watched; the others go on");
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
        let mut object = self.context.factory.get(&key);
        let mut settled = collect::attempt(&self.context, &mut object, Attempt::Delete).await;
        if let (Err(_), Some(object)) = (&settled, &object)
            && self.context.is_stranded(object).await
        {
            tracing::info!(%key, "left alone: it is still listed, but its API is gone");
            settled = Ok(AttemptResult::Idle);
        }
        if settled.is_ok() {
            self.holds.clear_dependent(&key);
        }
        match settled {
            Err(hold) => Action::requeue(self.retry_delay(self.holds.hold_dependent(hold))),
            Ok(AttemptResult::Idle | AttemptResult::Written) => Action::await_change(),
            Ok(AttemptResult::Syncing) => Action::requeue(SYNCING_RETRY),
            Ok(AttemptResult::Unwatched) => Action::requeue(self.context.recheck),
            Ok(AttemptResult::Awaited(owners)) => {
                for owner in owners {
                    if !self.context.cache.read().is_waiting(&ObjectId::of(&owner)) {
                        self.add_uncached_owner(owner.clone());
                        self.enqueue_workspace(owner.cluster());
                    }
                }
                Action::requeue(self.context.recheck)
            }
        }
    }

    async fn reconcile_workspace(self: Arc<Self>, key: Key) -> Action {
        let cluster = key.cluster();
        sleep(BATCH_DELAY).await;
        let uncached = self.uncached_owners.lock().remove(cluster);
        let uncached = uncached
            .into_iter()
            .flat_map(HashMap::into_values)
            .collect();
        let mut owners = self
            .waiting_owners
            .lock()
            .remove(cluster)
            .unwrap_or_default();

        let result = owners.run_round(&self.context, cluster, uncached).await;
        let retries = self.holds.hold_owners(cluster, result.holds).unwrap_or(0);
        let delays = [
            result.has_moved.then_some(Duration::ZERO),
            result.needs_retry.then(|| self.retry_delay(retries)),
            owners.until_probe(),
        ];
        if !owners.is_empty() {
            self.waiting_owners.lock().insert(cluster.clone(), owners);
        }
        delays
            .into_iter()
            .flatten()
            .min()
            .map_or_else(Action::await_change, Action::requeue)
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

    fn retry_delay(&self, retries: u32) -> Duration {
        Backoff::new(FIRST_RETRY, self.context.recheck).delay(retries)
    }
}

impl Drop for GcReconciler {
    fn drop(&mut self) {
        self.holds.clear();
    }
}
