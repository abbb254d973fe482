//! Turns events into work for two controllers: one for dependents, and one for workspaces with
//! waiting owners. A slow census thus never delays collection in the background.

use super::{
    collect::{self, Progress, Task},
    context::Context,
    hold::Holds,
    node::Node,
    reference::Id,
    release, source,
};
use crate::{
    ClusterName, Event, Key, Object, Resource, Result,
    controller::{Action, Controller, Handle},
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Duration};

/// How long the first lists get before work begins without those that are slow.
const HEAD_START: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const EARLY_RETRY: Duration = Duration::from_secs(1);
/// Owners that are deleted within this time share a census.
const GATHER: Duration = Duration::from_millis(50);
const EVENTS_PER_TURN: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) concurrency: usize,
    pub(super) recheck: Duration,
}

struct Driver {
    context: Context,
    settings: Settings,
    holds: Holds,
    dependents: Handle,
    workspaces: Handle,
    /// With a cluster, makes the key of a workspace.
    logical_clusters: Resource,
    /// Waiting owners that live reads have found, and that the cache may lack.
    noticed: Mutex<HashMap<ClusterName, HashMap<Key, Object>>>,
}

/// Ends only with an error.
pub(super) async fn run(context: Context, settings: Settings, holds: Holds) -> Result<()> {
    let controller = |name| {
        let factory = context.factory.clone();
        let listed = async move { drop(tokio::time::timeout(HEAD_START, factory.settled()).await) };
        Controller::keyed(name)
            .concurrency(settings.concurrency)
            .start_after(listed)
    };
    let (dependents, workspaces) = (controller("gc-dependents"), controller("gc-owners"));
    let driver = Arc::new(Driver {
        dependents: dependents.handle(),
        workspaces: workspaces.handle(),
        logical_clusters: Resource::new("core.kcp.io", "logicalclusters")?,
        noticed: Mutex::default(),
        context,
        settings,
        holds,
    });
    let (first, second) = (driver.clone(), driver.clone());
    let dependents = dependents.run(move |key| {
        let driver = first.clone();
        async move { Ok(driver.reconcile_dependent(key).await) }
    });
    let workspaces = workspaces.run(move |key| {
        let driver = second.clone();
        async move { Ok(driver.reconcile_workspace(key.cluster()).await) }
    });
    tokio::select! {
        ended = dependents => ended,
        ended = workspaces => ended,
        ended = driver.follow_statuses() => ended,
        () = driver.follow_events() => Ok(()),
    }
}

impl Driver {
    async fn follow_events(&self) {
        let mut batches = (self.context.factory.subscribe()).ready_chunks(EVENTS_PER_TURN);
        while let Some(events) = batches.next().await {
            for event in events {
                match event {
                    Event::Added(object) | Event::Modified { new: object, .. } => {
                        self.absorb(&object, Some(self.context.node(object.clone())));
                    }
                    Event::Deleted(object) => self.absorb(&object, None),
                    Event::Synced => {
                        self.context.cache.write().has_settled = true;
                        tracing::info!("the first lists are in");
                    }
                    _ => {}
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// Puts `new` in the place of `object`, and queues whatever that concerns.
    fn absorb(&self, object: &Object, new: Option<Node>) {
        let mut cache = self.context.cache.write();
        let old = cache.remove(object, &self.context.allowed);
        new.iter().for_each(|new| cache.insert(new));
        let [old_phase, new_phase] = [&old, &new].map(|node| Some(node.as_ref()?.phase));
        let [old_owners, new_owners] =
            [&old, &new].map(|node| node.as_ref().map(|it| (&it.references, &it.refusal)));
        if old_phase == new_phase && old_owners == new_owners {
            return;
        }
        for node in old.iter().chain(&new) {
            if node.is_dependent() {
                self.dependents.enqueue(object.key());
            }
            let owners = node.references.iter().map(|reference| &reference.owner.id);
            for owner in owners.filter(|owner| cache.is_waiting(owner)) {
                self.enqueue_workspace(&owner.cluster);
            }
            if node.phase.is_waiting() {
                self.enqueue_workspace(object.cluster());
            }
        }
        if old_phase != new_phase {
            for dependent in cache.graph.dependents(&Id::of(object)) {
                self.dependents.enqueue(dependent.key());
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
                tracing::warn!(%resource, %endpoint, "cannot be watched; the others go on");
                let informer = self.context.factory.informer(resource);
                let owners = informer.map(|it| it.store().list()).unwrap_or_default();
                let cache = self.context.cache.read();
                for owner in owners.iter().filter(|owner| owner.endpoint() == endpoint) {
                    for dependent in cache.graph.dependents(&Id::of(owner)) {
                        self.dependents.enqueue(dependent.key());
                    }
                }
            }
        }
        std::future::pending().await
    }

    async fn reconcile_dependent(&self, key: Key) -> Action {
        let settled = match self.context.factory.get(&key) {
            Some(object) => collect::settle(&self.context, object, Task::Judge(None)).await,
            None => Ok(Progress::Idle),
        };
        let progress = match settled {
            Ok(progress) => progress,
            Err(hold) => return self.retry(self.holds.hold_dependent(hold)),
        };
        self.holds.clear_dependent(&key);
        match progress {
            Progress::Idle | Progress::Made => Action::await_change(),
            Progress::Early => Action::requeue(EARLY_RETRY),
            Progress::Unwatched => Action::requeue(self.settings.recheck),
            Progress::Awaited(owners) => {
                for owner in owners {
                    if !self.context.cache.read().is_waiting(&Id::of(&owner)) {
                        self.notice(owner.clone());
                        self.enqueue_workspace(owner.cluster());
                    }
                }
                Action::requeue(self.settings.recheck)
            }
        }
    }

    async fn reconcile_workspace(&self, cluster: &ClusterName) -> Action {
        tokio::time::sleep(GATHER).await;
        let mut known = Vec::from_iter(self.context.cache.read().graph.waiting(cluster).cloned());
        let noticed = self.noticed.lock().remove(cluster);
        known.extend(noticed.into_iter().flat_map(HashMap::into_values));

        let round = release::run(&self.context, cluster, known).await;
        let is_done = round.remaining.is_empty();
        round.remaining.into_iter().for_each(|it| self.notice(it));
        let age = self.holds.hold_owners(cluster, round.holds);
        match age {
            _ if is_done => Action::await_change(),
            Some(age) if !round.has_moved => self.retry(age),
            _ => Action::requeue(Duration::ZERO),
        }
    }

    fn notice(&self, owner: Object) {
        let mut noticed = self.noticed.lock();
        let owners = noticed.entry(owner.cluster().clone()).or_default();
        owners.insert(owner.key(), owner);
    }

    fn enqueue_workspace(&self, cluster: &ClusterName) {
        let key = Key::new(&self.logical_clusters, cluster, None, "cluster");
        self.workspaces.enqueue(key);
    }

    /// The longer a hold has lasted, the later it is looked at again.
    fn retry(&self, age: Duration) -> Action {
        Action::requeue((age / 2).max(FIRST_RETRY).min(self.settings.recheck))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.holds.clear();
    }
}
