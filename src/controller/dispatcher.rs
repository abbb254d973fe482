//! A running controller: one loop that fills the queue and hands its keys to tasks.

use super::{
    action::Action,
    active::{ActiveClusters, WorkPermit},
    handle::Handle,
    health::Health,
    queue::WorkItem,
    reporter::StallReporter,
    scheduler::Scheduler,
    spec::{ControllerSpec, Reconciler},
    task::{ReconcileResult, guarded},
    trigger::{SourceEvent, StreamedChange},
};
use crate::{
    client::{Cluster, ClusterEvent},
    model::{ClusterName, Error, ErrorKind, Key, Result},
    wire::{
        backoff,
        telemetry::{count, gauge, observe},
    },
};
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, FuturesUnordered},
};
use std::{collections::HashMap, panic::AssertUnwindSafe, time::Duration};
use tokio::{
    task::{self, JoinSet},
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tracing::Instrument;

const EVENTS_PER_TURN: usize = 1024;
/// A permit can lapse, and a store catch up, without a signal.
const RECHECK: Duration = Duration::from_secs(1);
/// After this the process may exit, and leave its Leases to expire.
const RELEASE_WAIT: Duration = Duration::from_secs(10);

enum FinishedTask {
    /// With the number of failures before it.
    Reconcile(Key, u32, ReconcileResult<Action>),
    Cleanup(ClusterName, ReconcileResult<()>),
}

/// A clean-up hook that is owed. Until it is done, the cluster's keys wait.
struct PendingCleanup {
    cluster: Cluster,
    failures: u32,
    /// `None` while it runs.
    due: Option<Instant>,
}

struct Dispatcher {
    spec: ControllerSpec,
    handle: Handle,
    active: ActiveClusters,
    scheduler: Scheduler,
    reporter: StallReporter,
    reconciler: Reconciler,
    cleanups: HashMap<ClusterName, PendingCleanup>,
    tasks: JoinSet<FinishedTask>,
    next_recheck: Instant,
}

pub(super) async fn run_controller(spec: ControllerSpec, reconciler: Reconciler) -> Result<()> {
    let ownership = spec.ownership.clone();
    let ended = dispatch_until_stopped(spec, reconciler).await;
    // A release in the background would not outlive `main`.
    if let Some(ownership) = ownership {
        release_leases(ownership.release_if_last()).await;
    }
    ended
}

pub(super) async fn release_leases(release: impl Future<Output = Result<()>>) {
    if !matches!(timeout(RELEASE_WAIT, release).await, Ok(Ok(()))) {
        tracing::warn!("the Leases were not released; others take over when they expire");
    }
}

async fn dispatch_until_stopped(spec: ControllerSpec, reconciler: Reconciler) -> Result<()> {
    let mut dispatcher = Dispatcher {
        handle: spec.handle.clone(),
        active: ActiveClusters::new(&spec),
        scheduler: Scheduler::new(spec.options.concurrency),
        reporter: StallReporter::new(spec.options.name.clone()),
        spec,
        reconciler,
        cleanups: HashMap::new(),
        tasks: JoinSet::new(),
        next_recheck: Instant::now(),
    };
    let ended = AssertUnwindSafe(dispatcher.run()).catch_unwind().await;
    dispatcher.tasks.shutdown().await;
    let panicked = || {
        Error::new(
            ErrorKind::Callback,
            "a mapper, predicate, stream or error hook panicked",
        )
    };
    ended
        .unwrap_or_else(|_| Err(panicked()))
        .map_err(|error| error.context(format_args!("controller {}", dispatcher.spec.options.name)))
        .inspect_err(|error| dispatcher.handle.set_health(Health::Failed(error.clone())))
}

impl Dispatcher {
    async fn run(&mut self) -> Result<()> {
        let spec = &mut self.spec;
        if spec.on_disengage.is_some() && spec.clusters.is_none() {
            return Err(Error::invalid("on_disengage needs Controller::clusters"));
        }
        let mut events = stream::select_all(spec.streams.drain(..));
        events.extend(spec.sources.iter().map(|source| source.events()));
        events.extend(
            spec.ownership
                .iter()
                .map(|ours| ours.changes().map(|()| SourceEvent::Recheck).boxed()),
        );
        events.extend(
            spec.clusters
                .iter()
                .map(|all| all.subscribe().map(SourceEvent::Cluster).boxed()),
        );
        let mut events = events.ready_chunks(EVENTS_PER_TURN);
        let mut syncs =
            FuturesUnordered::from_iter(spec.sources.iter().map(|source| source.synced()));
        let mut start_after = FuturesUnordered::from_iter(spec.start_after.drain(..));
        let mut shutdown_on = FuturesUnordered::from_iter(spec.shutdown_on.drain(..));
        while !matches!(shutdown_on.next().now_or_never(), Some(Some(()))) {
            let now = Instant::now();
            self.handle.queue().fire_timers(now);
            if now >= self.next_recheck {
                self.recheck(start_after.is_empty());
            }
            if start_after.is_empty() {
                self.dispatch_cleanups(now);
                self.dispatch();
            }
            self.publish_load();
            let timer = self.handle.queue().next_timer();
            let room = self.scheduler.next_room(now);
            let wake = timer
                .into_iter()
                .chain(room)
                .fold(self.next_recheck, Instant::min);
            tokio::select! {
                Some(()) = shutdown_on.next() => break,
                Some(()) = start_after.next() => self.next_recheck = now,
                Some(synced) = syncs.next() => synced?,
                Some(batch) = events.next() => {
                    batch.into_iter().for_each(|event| self.on_event(event));
                    // Informers' streams never yield by themselves.
                    tokio::task::yield_now().await;
                }
                Some(Ok((id, finished))) = self.tasks.join_next_with_id() => self.finish(id, finished),
                () = self.handle.pushed() => {}
                () = sleep_until(wake) => {}
            }
        }
        let deadline = backoff::after(self.spec.shutdown_grace());
        while let Ok(Some(joined)) = timeout_at(deadline, self.tasks.join_next_with_id()).await {
            if let Ok((id, finished)) = joined {
                self.finish(id, finished);
            }
        }
        Ok(())
    }

    fn on_event(&mut self, event: SourceEvent) {
        let queue = || self.handle.queue();
        let changed = |key| queue().push_change(key, self.spec.options.debounce);
        match event {
            SourceEvent::Present(key) => {
                queue().set_departed(&key, None);
                if self.active.admit(key.cluster()) {
                    changed(key);
                }
            }
            SourceEvent::Departed(key, _)
                if !self.active.admit(key.cluster()) || self.active.is_eviction(key.cluster()) =>
            {
                queue().forget(&key);
            }
            SourceEvent::Departed(key, last) => {
                changed(key.clone());
                queue().set_departed(&key, Some(last));
            }
            SourceEvent::Mapped(mut keys) => {
                keys.retain(|key| self.active.admit(key.cluster()));
                keys.into_iter().for_each(changed);
            }
            SourceEvent::Streamed(keys, change) => {
                self.active.observe(&change);
                let deleted = match change {
                    StreamedChange::Deleted(key) => Some(key),
                    _ => None,
                };
                for key in keys {
                    if deleted.is_none() || self.active.contains(key.cluster()) {
                        changed(key);
                    } else if deleted.as_ref() == Some(&key) {
                        queue().forget(&key);
                    }
                }
            }
            SourceEvent::Cluster(event) => self.on_cluster_event(event),
            SourceEvent::Recheck => self.next_recheck = Instant::now(),
        }
    }

    fn on_cluster_event(&mut self, event: ClusterEvent) {
        let name = event.cluster().name().clone();
        let engaged = self.active.engaged.get_or_insert_default();
        self.next_recheck = Instant::now();
        match event {
            ClusterEvent::Engaged(_) | ClusterEvent::Changed(_) => drop(engaged.insert(name)),
            ClusterEvent::Released(_) => drop(engaged.remove(&name)),
            ClusterEvent::Disengaged(cluster) => {
                engaged.remove(&name);
                self.handle.queue().forget_cluster(&name);
                // Claimed objects may outlast the binding, and count again if it comes back.
                self.active.admit(&name);
                if self.spec.on_disengage.is_some() && self.active.owns(&name) {
                    let due = Some(Instant::now());
                    self.cleanups.entry(name).or_insert(PendingCleanup {
                        cluster,
                        failures: 0,
                        due,
                    });
                }
            }
        }
    }

    fn recheck(&mut self, has_started: bool) {
        self.next_recheck = backoff::after(RECHECK);
        let recovered = self.active.recover();
        let held = (!has_started).then_some(Health::Starting);
        let checks = self.spec.health_checks.iter().map(|check| check());
        let unserved = self.active.unserved(self.handle.queue().parked());
        let held_back = self.reporter.held_back(unserved);
        let stalled = self
            .reporter
            .stalled(self.scheduler.stalled(self.spec.options.stalled_after));
        let all = checks
            .chain(held)
            .chain(stalled)
            .chain([self.active.health()])
            .chain(held_back);
        let mut health = Health::worst(all);
        if self.active.is_refused() {
            // A manager would take anything else for a recovery, and call the process alive.
            health = Health::Starting;
        }
        self.handle.set_health(health);
        let mut queue = self.handle.queue();
        recovered.into_iter().for_each(|key| queue.push(key));
        queue.unpark();
    }

    fn dispatch(&mut self) {
        loop {
            while let Some(cluster) = { self.handle.queue().next_turn() } {
                self.scheduler
                    .push(self.active.endpoint_of(&cluster), cluster);
            }
            let Some((endpoint, cluster)) = self.scheduler.pop() else {
                return;
            };
            let permit = self.active.permit_to_reconcile(&cluster);
            let Some(permit) = permit.filter(|_| !self.cleanups.contains_key(&cluster)) else {
                self.handle.queue().park(&cluster);
                continue;
            };
            let work = self.handle.queue().take(&cluster);
            if let Some(work) = work {
                let key = work.key.clone();
                let id = self.spawn(work, permit);
                self.scheduler.start(id, endpoint, cluster, Some(key));
            }
        }
    }

    fn spawn(&mut self, work: WorkItem, permit: WorkPermit) -> task::Id {
        let WorkItem {
            key,
            failures,
            departed,
            ready_since,
        } = work;
        let (name, timeout) = (self.spec.options.name.clone(), self.spec.options.timeout);
        let span = tracing::info_span!("reconcile", controller = &*name, %key);
        let reconciler = self.reconciler.clone();
        let task = async move {
            let started = Instant::now();
            observe!("kcp_kube_queue_latency_seconds", started - ready_since, "controller" => name.clone());
            let result = guarded(permit, timeout, async {
                reconciler(key.clone(), departed).await
            })
            .await;
            observe!("kcp_kube_reconcile_duration_seconds", started.elapsed(), "controller" => name.clone());
            count!("kcp_kube_reconciles_total", "controller" => name, "result" => result.label());
            FinishedTask::Reconcile(key, failures, result)
        };
        self.tasks.spawn(task.instrument(span)).id()
    }

    fn dispatch_cleanups(&mut self, now: Instant) {
        let Some(hook) = &self.spec.on_disengage else {
            return;
        };
        for (name, cleanup) in &mut self.cleanups {
            if !self.scheduler.has_room_for_cleanup() {
                break;
            }
            if cleanup.due.is_none_or(|due| due > now) || self.handle.queue().is_running_in(name) {
                continue;
            }
            let Some(permit) = self.active.permit(name) else {
                continue;
            };
            cleanup.due = None;
            let (hook, cluster, timeout) = (
                hook.clone(),
                cleanup.cluster.clone(),
                self.spec.options.timeout,
            );
            let task = self.tasks.spawn(async move {
                let name = cluster.name().clone();
                FinishedTask::Cleanup(
                    name,
                    guarded(permit, timeout, async { hook(cluster).await }).await,
                )
            });
            self.scheduler.start(task.id(), None, name.clone(), None);
        }
        // No retry, and no run after a change of owner, may undo what a later binding has built.
        self.cleanups.retain(|name, cleanup| {
            cleanup.due.is_none()
                || (self.active.owns(name)
                    && (cleanup.failures == 0 || !self.active.contains(name)))
        });
    }

    fn finish(&mut self, id: task::Id, finished: FinishedTask) {
        self.scheduler.finish(id);
        let controller = &*self.spec.options.name;
        match finished {
            FinishedTask::Reconcile(key, failures, result) => {
                let retry = result
                    .failure()
                    .and_then(|failure| self.spec.options.retry_delay(failure, failures));
                if let Some(failure) = result.failure() {
                    tracing::warn!(controller, %key, %failure, ?retry, "a reconcile failed");
                    if let Some(hook) = &self.spec.on_error {
                        hook(&key, failure);
                    }
                }
                let (failures, delay) = match result {
                    ReconcileResult::Done(action) => (0, action.requeue_after),
                    ReconcileResult::Revoked => (failures, Some(Duration::ZERO)),
                    ReconcileResult::Failed(_) | ReconcileResult::Panicked(_) => {
                        (failures.saturating_add(1), retry)
                    }
                };
                self.handle
                    .queue()
                    .finish(&key, failures, delay.map(backoff::after));
            }
            FinishedTask::Cleanup(cluster, result) => {
                count!("kcp_kube_cleanups_total", "controller" => self.spec.options.name.clone(), "result" => result.label());
                self.next_recheck = Instant::now();
                if let Some((mut cleanup, failure)) =
                    self.cleanups.remove(&cluster).zip(result.failure())
                {
                    let retry = self.spec.options.retry_delay(failure, cleanup.failures);
                    tracing::warn!(controller, %cluster, %failure, ?retry, "a clean-up failed");
                    cleanup.failures = cleanup.failures.saturating_add(1);
                    cleanup.due = retry.map(backoff::after);
                    self.cleanups.extend(retry.map(|_| (cluster, cleanup)));
                }
            }
        }
    }

    fn publish_load(&self) {
        let (queue, name) = (self.handle.queue(), &self.spec.options.name);
        gauge!("kcp_kube_queue_depth", queue.ready(), "controller" => name.clone());
        gauge!("kcp_kube_active_reconciles", queue.running(), "controller" => name.clone());
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.handle.close();
        self.publish_load();
    }
}
