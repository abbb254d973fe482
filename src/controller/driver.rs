//! A running controller: one loop that fills the queue and hands its keys to tasks.

use super::{
    action::Action,
    handle::Handle,
    health::Health,
    plan::{DisengageHook, ErrorHook, HealthCheck, Plan, Reconciler, Settings},
    queue::Work,
    scope::{Pass, Scope},
    task::{Ending, guarded},
    trigger::Signal,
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
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};
use tracing::Instrument;

const SIGNALS_PER_TURN: usize = 1024;
/// A permit can lapse, and a store catch up, without a signal.
const RECHECK: Duration = Duration::from_secs(1);

enum Finished {
    /// With the number of failures before it.
    Reconcile(Key, u32, Ending<Action>),
    Cleanup(ClusterName, Ending<()>),
}

/// A clean-up hook that is owed. Until it is done, the cluster's keys wait.
struct Cleanup {
    cluster: Cluster,
    failures: u32,
    /// `None` while it runs.
    due: Option<Instant>,
}

struct Driver {
    settings: Settings,
    handle: Handle,
    scope: Scope,
    reconciler: Reconciler,
    health_checks: Vec<HealthCheck>,
    on_error: Option<ErrorHook>,
    on_disengage: Option<DisengageHook>,
    cleanups: HashMap<ClusterName, Cleanup>,
    tasks: JoinSet<Finished>,
    next_recheck: Instant,
}

pub(super) async fn drive(mut plan: Plan, reconciler: Reconciler) -> Result<()> {
    let mut driver = Driver {
        settings: plan.settings.clone(),
        handle: plan.handle.clone(),
        scope: Scope::new(
            plan.inputs.clone(),
            plan.ownership.clone(),
            plan.clusters.is_some(),
        ),
        reconciler,
        health_checks: std::mem::take(&mut plan.health_checks),
        on_error: plan.on_error.take(),
        on_disengage: plan.on_disengage.take(),
        cleanups: HashMap::new(),
        tasks: JoinSet::new(),
        next_recheck: Instant::now(),
    };
    let ended = AssertUnwindSafe(driver.run(plan)).catch_unwind().await;
    driver.tasks.shutdown().await;
    let panicked = || {
        Error::new(
            ErrorKind::Callback,
            "a mapper, predicate, stream or error hook panicked",
        )
    };
    ended
        .unwrap_or_else(|_| Err(panicked()))
        .map_err(|error| error.context(format_args!("controller {}", driver.settings.name)))
        .inspect_err(|error| driver.handle.set_health(Health::Failed(error.clone())))
}

impl Driver {
    async fn run(&mut self, plan: Plan) -> Result<()> {
        if self.on_disengage.is_some() && plan.clusters.is_none() {
            return Err(Error::invalid("on_disengage needs Controller::clusters"));
        }
        let mut signals = stream::select_all(plan.streams);
        signals.extend(plan.inputs.iter().map(|input| input.signals()));
        signals.extend(
            plan.ownership
                .iter()
                .map(|ours| ours.changes().map(|()| Signal::Recheck).boxed()),
        );
        signals.extend(
            plan.clusters
                .iter()
                .map(|all| all.subscribe().map(Signal::Cluster).boxed()),
        );
        let mut signals = signals.ready_chunks(SIGNALS_PER_TURN);
        let mut syncs = FuturesUnordered::from_iter(plan.inputs.iter().map(|input| input.synced()));
        let mut start_after = FuturesUnordered::from_iter(plan.start_after);
        let mut shutdown_on = FuturesUnordered::from_iter(plan.shutdown_on);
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
            let wake = timer.map_or(self.next_recheck, |due| due.min(self.next_recheck));
            tokio::select! {
                Some(()) = shutdown_on.next() => break,
                Some(()) = start_after.next() => self.next_recheck = now,
                Some(synced) = syncs.next() => synced?,
                Some(batch) = signals.next() => {
                    batch.into_iter().for_each(|signal| self.absorb(signal));
                    // Informers' streams never yield by themselves.
                    tokio::task::yield_now().await;
                }
                Some(Ok(finished)) = self.tasks.join_next() => self.finish(finished),
                () = self.handle.pushed() => {}
                () = sleep_until(wake) => {}
            }
        }
        let deadline = backoff::after(self.settings.shutdown_grace);
        while let Ok(Some(finished)) = timeout_at(deadline, self.tasks.join_next()).await {
            finished
                .into_iter()
                .for_each(|finished| self.finish(finished));
        }
        Ok(())
    }

    fn absorb(&mut self, signal: Signal) {
        let queue = || self.handle.queue();
        match signal {
            Signal::Present(key) => {
                queue().set_departed(&key, None);
                if self.scope.admit(key.cluster()) {
                    queue().push(key);
                }
            }
            Signal::Departed(key, _)
                if !self.scope.admit(key.cluster()) || self.scope.is_eviction(key.cluster()) =>
            {
                queue().forget(&key);
            }
            Signal::Departed(key, last) => {
                queue().push(key.clone());
                queue().set_departed(&key, Some(last));
            }
            Signal::Mapped(mut keys) => {
                keys.retain(|key| self.scope.admit(key.cluster()));
                keys.into_iter().for_each(|key| queue().push(key));
            }
            Signal::Streamed(keys, deleted) => {
                for key in keys {
                    if deleted.is_none() || self.scope.contains(key.cluster()) {
                        queue().push(key);
                    } else if deleted.as_ref() == Some(&key) {
                        queue().forget(&key);
                    }
                }
            }
            Signal::Cluster(event) => self.absorb_cluster(event),
            Signal::Recheck => self.next_recheck = Instant::now(),
        }
    }

    fn absorb_cluster(&mut self, event: ClusterEvent) {
        let name = event.cluster().name().clone();
        let engaged = self.scope.engaged.get_or_insert_default();
        self.next_recheck = Instant::now();
        match event {
            ClusterEvent::Engaged(_) | ClusterEvent::Changed(_) => drop(engaged.insert(name)),
            ClusterEvent::Released(_) => drop(engaged.remove(&name)),
            ClusterEvent::Disengaged(cluster) => {
                engaged.remove(&name);
                self.handle.queue().forget_cluster(&name);
                // Claimed objects may outlast the binding, and count again if it comes back.
                self.scope.admit(&name);
                if self.on_disengage.is_some() && self.scope.owns(&name) {
                    let due = Some(Instant::now());
                    self.cleanups.entry(name).or_insert(Cleanup {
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
        let recovered = self.scope.recover();
        let held = (!has_started).then_some(Health::Starting);
        let checks = self.health_checks.iter().map(|check| check());
        let all = checks.chain(held).chain([self.scope.health()]);
        self.handle.set_health(Health::worst(all));
        let mut queue = self.handle.queue();
        recovered.into_iter().for_each(|key| queue.push(key));
        queue.unpark();
    }

    fn dispatch(&mut self) {
        while self.tasks.len() < self.settings.concurrency {
            let Some(cluster) = self.handle.queue().whose_turn() else {
                return;
            };
            let pass = self.scope.pass_to_reconcile(&cluster);
            let Some(pass) = pass.filter(|_| !self.cleanups.contains_key(&cluster)) else {
                self.handle.queue().park(&cluster);
                continue;
            };
            let work = self.handle.queue().take(&cluster);
            if let Some(work) = work {
                self.spawn(work, pass);
            }
        }
    }

    fn spawn(&mut self, work: Work, pass: Pass) {
        let Work {
            key,
            failures,
            departed,
            ready_since,
        } = work;
        let (name, timeout) = (self.settings.name.clone(), self.settings.timeout);
        let span = tracing::info_span!("reconcile", controller = &*name, %key);
        let reconciler = self.reconciler.clone();
        let task = async move {
            let started = Instant::now();
            observe!("kcp_kube_queue_latency_seconds", started - ready_since, "controller" => name.clone());
            let ending = guarded(pass, timeout, async {
                reconciler(key.clone(), departed).await
            })
            .await;
            observe!("kcp_kube_reconcile_duration_seconds", started.elapsed(), "controller" => name.clone());
            count!("kcp_kube_reconciles_total", "controller" => name, "result" => ending.label());
            Finished::Reconcile(key, failures, ending)
        };
        self.tasks.spawn(task.instrument(span));
    }

    fn dispatch_cleanups(&mut self, now: Instant) {
        let Some(hook) = &self.on_disengage else {
            return;
        };
        for (name, cleanup) in &mut self.cleanups {
            if self.tasks.len() >= self.settings.concurrency {
                return;
            }
            if cleanup.due.is_none_or(|due| due > now) || self.handle.queue().is_running_in(name) {
                continue;
            }
            let Some(pass) = self.scope.pass(name) else {
                continue;
            };
            cleanup.due = None;
            let (hook, cluster, timeout) =
                (hook.clone(), cleanup.cluster.clone(), self.settings.timeout);
            self.tasks.spawn(async move {
                let name = cluster.name().clone();
                Finished::Cleanup(
                    name,
                    guarded(pass, timeout, async { hook(cluster).await }).await,
                )
            });
        }
        // No retry, and no run after a change of owner, may undo what a later binding has built.
        self.cleanups.retain(|name, cleanup| {
            cleanup.due.is_none()
                || (self.scope.owns(name) && (cleanup.failures == 0 || !self.scope.contains(name)))
        });
    }

    fn finish(&mut self, finished: Finished) {
        let controller = &*self.settings.name;
        match finished {
            Finished::Reconcile(key, failures, ending) => {
                let retry = ending
                    .failure()
                    .and_then(|failure| self.settings.retry_delay(failure, failures));
                if let Some(failure) = ending.failure() {
                    tracing::warn!(controller, %key, %failure, ?retry, "a reconcile failed");
                    self.on_error.iter().for_each(|hook| hook(&key, failure));
                }
                let (failures, delay) = match ending {
                    Ending::Done(action) => (0, action.requeue_after),
                    Ending::Revoked => (failures, Some(Duration::ZERO)),
                    Ending::Failed(_) | Ending::Panicked(_) => (failures.saturating_add(1), retry),
                };
                self.handle
                    .queue()
                    .finish(&key, failures, delay.map(backoff::after));
            }
            Finished::Cleanup(cluster, ending) => {
                count!("kcp_kube_cleanups_total", "controller" => self.settings.name.clone(), "result" => ending.label());
                self.next_recheck = Instant::now();
                if let Some((mut cleanup, failure)) =
                    self.cleanups.remove(&cluster).zip(ending.failure())
                {
                    let retry = self.settings.retry_delay(failure, cleanup.failures);
                    tracing::warn!(controller, %cluster, %failure, ?retry, "a clean-up failed");
                    cleanup.failures = cleanup.failures.saturating_add(1);
                    cleanup.due = retry.map(backoff::after);
                    self.cleanups.extend(retry.map(|_| (cluster, cleanup)));
                }
            }
        }
    }

    fn publish_load(&self) {
        let (queue, name) = (self.handle.queue(), &self.settings.name);
        gauge!("kcp_kube_queue_depth", queue.ready(), "controller" => name.clone());
        gauge!("kcp_kube_active_reconciles", queue.running(), "controller" => name.clone());
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.handle.close();
        self.publish_load();
    }
}
