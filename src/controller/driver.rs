//! A running controller: one loop that fills the queue and hands its keys to tasks.

use super::{
    action::{Action, Failure},
    handle::Handle,
    plan::{ErrorHook, Plan, Reconciler, Settings},
    queue::Work,
    trigger::{Input, Signal},
};
use crate::{
    backoff,
    error::{Error, ErrorKind, Result},
    name::{ClusterName, Key},
};
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, FuturesUnordered},
};
use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};
use tracing::Instrument;

const SIGNALS_PER_TURN: usize = 1024;

struct Finished {
    key: Key,
    failures: u32,
    result: Result<Action, Failure>,
}

struct Driver {
    settings: Settings,
    handle: Handle,
    inputs: Vec<Arc<dyn Input>>,
    reconciler: Reconciler,
    on_error: Option<ErrorHook>,
    tasks: JoinSet<Finished>,
}

pub(super) async fn drive(mut plan: Plan, reconciler: Reconciler) -> Result<()> {
    let mut driver = Driver {
        settings: plan.settings.clone(),
        handle: plan.handle.clone(),
        inputs: plan.inputs.clone(),
        reconciler,
        on_error: plan.on_error.take(),
        tasks: JoinSet::new(),
    };
    let ended = AssertUnwindSafe(driver.run(plan)).catch_unwind().await;
    driver.tasks.shutdown().await;
    ended
        .unwrap_or_else(|_| {
            Err(Error::new(
                ErrorKind::Callback,
                "a mapper, predicate, stream or hook panicked",
            ))
        })
        .map_err(|error| error.context(format_args!("controller {}", driver.settings.name)))
}

impl Driver {
    async fn run(&mut self, plan: Plan) -> Result<()> {
        let signals = self
            .inputs
            .iter()
            .map(|input| input.signals())
            .chain(plan.streams);
        let mut signals = stream::select_all(signals).ready_chunks(SIGNALS_PER_TURN);
        let mut syncs: FuturesUnordered<_> =
            self.inputs.iter().map(|input| input.synced()).collect();
        let mut start_after = FuturesUnordered::from_iter(plan.start_after);
        let mut shutdown_on = FuturesUnordered::from_iter(plan.shutdown_on);
        loop {
            if start_after.is_empty() {
                self.dispatch();
            }
            let next_timer = self.handle.queue().next_timer();
            tokio::select! {
                Some(()) = shutdown_on.next() => break,
                Some(()) = start_after.next() => {}
                Some(synced) = syncs.next() => synced?,
                Some(batch) = signals.next() => {
                    batch.into_iter().for_each(|signal| self.absorb(signal));
                    // Informers' streams never yield by themselves.
                    tokio::task::yield_now().await;
                }
                Some(Ok(finished)) = self.tasks.join_next() => self.finish(finished),
                () = self.handle.pushed() => {}
                () = sleep_until(next_timer.unwrap_or_else(|| backoff::after(Duration::MAX))) => {}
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
        let mut queue = self.handle.queue();
        match signal {
            Signal::Present(key) => {
                queue.set_departed(&key, None);
                queue.push(key);
            }
            Signal::Departed(key, last) => {
                queue.push(key.clone());
                queue.set_departed(&key, Some(last));
            }
            Signal::Mapped(keys) | Signal::Streamed(keys) => {
                keys.into_iter().for_each(|key| queue.push(key))
            }
            Signal::Recheck => queue.unpark(),
        }
    }

    fn dispatch(&mut self) {
        self.handle.queue().fire_timers(Instant::now());
        while self.tasks.len() < self.settings.concurrency {
            let Some(cluster) = self.handle.queue().whose_turn() else {
                return;
            };
            if !self.has_listed(&cluster) {
                self.handle.queue().park(&cluster);
                continue;
            }
            let work = self.handle.queue().take(&cluster);
            work.into_iter().for_each(|work| self.spawn(work));
        }
    }

    fn has_listed(&self, cluster: &ClusterName) -> bool {
        let endpoint = self
            .inputs
            .iter()
            .find_map(|input| input.endpoint_of(cluster));
        self.inputs
            .iter()
            .all(|input| input.status().covers(endpoint.as_ref()))
    }

    fn spawn(&mut self, work: Work) {
        let Work {
            key,
            failures,
            departed,
            ready_since,
        } = work;
        let span = tracing::info_span!("reconcile", controller = &*self.settings.name, %key);
        crate::telemetry::observe!("kcp_kube_queue_latency_seconds", ready_since.elapsed(), "controller" => self.settings.name.clone());
        let (reconciler, deadline) = (
            self.reconciler.clone(),
            backoff::after(self.settings.timeout),
        );
        let task = async move {
            let run = AssertUnwindSafe(async { reconciler(key.clone(), departed).await });
            let result = match timeout_at(deadline, run.catch_unwind()).await {
                Ok(Ok(result)) => result,
                Ok(Err(_)) => {
                    Err(Error::new(ErrorKind::Callback, "the reconciler panicked").into())
                }
                Err(_) => {
                    Err(Error::new(ErrorKind::Timeout, "the reconciler ran out of time").into())
                }
            };
            Finished {
                key,
                failures,
                result,
            }
        };
        self.tasks.spawn(task.instrument(span));
    }

    fn finish(
        &mut self,
        Finished {
            key,
            failures,
            result,
        }: Finished,
    ) {
        let (failures, delay) = match &result {
            Ok(action) => (0, action.requeue_after),
            Err(failure) if failure.is_terminal() => (0, None),
            Err(failure) => (
                failures.saturating_add(1),
                Some(self.settings.retry_delay(failure, failures)),
            ),
        };
        if let Err(failure) = &result {
            tracing::warn!(controller = &*self.settings.name, %key, %failure, retry_in = ?delay, "a reconcile failed");
            self.on_error.iter().for_each(|hook| hook(&key, failure));
        }
        self.handle
            .queue()
            .finish(&key, failures, delay.map(backoff::after));
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.handle.close();
    }
}
