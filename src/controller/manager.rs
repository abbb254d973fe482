//! Controllers that come and go while a process runs.

use super::{handle::Handle, health::Health, run::Run};
use crate::{
    lease::Ownership,
    model::{BoxError, Error, ErrorKind, Result},
    wire::{backoff::Backoff, telemetry::count},
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use std::{collections::BTreeMap, fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// This many failures in a row make a controller count as [`Health::Failed`].
const PATIENCE: u32 = 5;
/// A controller that has run for this long has recovered.
const STABLE: Duration = Duration::from_secs(60);

type ErrorHook = Arc<dyn Fn(&str, &Error) + Send + Sync>;

/// Runs named controllers, and restarts with backoff each one that fails to start or dies.
///
/// A new controller begins with the objects and clusters that its informers hold already. It is
/// [`Health::Waiting`], and reconciles nothing, until its APIs are served. Clones share their
/// controllers, which shut down when the last clone is dropped. Settings apply to controllers
/// that are added afterwards.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// use kcp_kube::controller::{Action, Controller, Manager};
///
/// let manager = Manager::new().on_error(|name, error| eprintln!("{name}: {error}"));
/// manager.add("widgets", move || {
///     let widgets = client.informer("widgets.example.io").start();
///     async move { Ok(Controller::new(widgets?).run(|_| async { Ok(Action::await_change()) })) }
/// });
/// assert!(manager.health().is_alive());
/// assert!(manager.stop("widgets").await);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Manager {
    slots: Arc<Slots>,
    policy: Policy,
}

#[derive(Default)]
struct Slots(Mutex<BTreeMap<String, Arc<Slot>>>);

#[derive(Clone)]
struct Policy {
    backoff: Backoff,
    ownership: Option<Ownership>,
    on_error: Option<ErrorHook>,
}

#[derive(Default)]
struct Slot {
    stop: CancellationToken,
    /// Set once this controller and all its predecessors have ended.
    stopped: CancellationToken,
    /// The running controller, and what the last one ended in.
    state: Mutex<(Option<Handle>, Health)>,
}

impl Manager {
    /// A manager without controllers.
    pub fn new() -> Self {
        let backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
        Self {
            slots: Arc::default(),
            policy: Policy {
                backoff,
                ownership: None,
                on_error: None,
            },
        }
    }

    /// The [ownership](super::Controller::ownership) of each controller that has none of its own.
    #[must_use]
    pub fn ownership(mut self, ownership: Ownership) -> Self {
        self.policy.ownership = Some(ownership);
        self
    }

    /// The jittered delay before a restart doubles from `first` to `max`. Default 500 ms to 1 min.
    #[must_use]
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        let first = first.max(Duration::from_millis(1));
        self.policy.backoff = Backoff::new(first, max.max(first));
        self
    }

    /// Calls `hook` with a controller's name whenever it fails to start or dies.
    #[must_use]
    pub fn on_error(mut self, hook: impl Fn(&str, &Error) + Send + Sync + 'static) -> Self {
        self.policy.on_error = Some(Arc::new(hook));
        self
    }

    /// Runs the controller that `build` makes, under this name; each restart calls `build` again.
    /// One that has the name already is shut down, and has ended before `build` is called.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn add<F>(&self, name: &str, build: impl FnMut() -> F + Send + 'static)
    where
        F: Future<Output = Result<Run, BoxError>> + Send + 'static,
    {
        let (name, slot, policy) = (name.to_owned(), Arc::<Slot>::default(), self.policy.clone());
        let predecessor = self.slots.0.lock().insert(name.clone(), slot.clone());
        predecessor.iter().for_each(|old| old.stop.cancel());
        let stopped = slot.stopped.clone().drop_guard();
        let slots = Arc::downgrade(&self.slots);
        tokio::spawn(async move {
            if let Some(old) = predecessor {
                old.stopped.cancelled().await;
            }
            slot.supervise(&name, policy, build).await;
            *slot.state.lock() = (None, Health::Stopped);
            if let Some(slots) = slots.upgrade().filter(|_| slot.stop.is_cancelled()) {
                slots.remove(&slot);
            }
            drop(stopped);
        });
    }

    /// Shuts a controller down gracefully, waits for its end and forgets it. Returns whether there
    /// was one of this name.
    pub async fn stop(&self, name: &str) -> bool {
        let slot = self.slots.0.lock().get(name).cloned();
        self.stop_all(slot.as_slice()).await;
        slot.is_some()
    }

    /// [Stops](Self::stop) all controllers, at the same time.
    pub async fn shutdown(&self) {
        let slots = Vec::from_iter(self.slots.0.lock().values().cloned());
        self.stop_all(&slots).await;
    }

    /// Each controller's health, by name.
    pub fn states(&self) -> BTreeMap<String, Health> {
        let slots = self.slots.0.lock();
        slots
            .iter()
            .map(|(name, slot)| (name.clone(), slot.health()))
            .collect()
    }

    /// The worst of the [`states`](Self::states), leaving out controllers that have stopped.
    pub fn health(&self) -> Health {
        Health::worst(
            self.states()
                .into_values()
                .filter(|health| !matches!(health, Health::Stopped)),
        )
    }

    async fn stop_all(&self, slots: &[Arc<Slot>]) {
        slots.iter().for_each(|slot| slot.stop.cancel());
        for slot in slots {
            slot.stopped.cancelled().await;
            self.slots.remove(slot);
        }
    }
}

impl Slots {
    fn remove(&self, slot: &Arc<Slot>) {
        self.0.lock().retain(|_, other| !Arc::ptr_eq(other, slot));
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.0
            .get_mut()
            .values()
            .for_each(|slot| slot.stop.cancel());
    }
}

impl Slot {
    fn health(&self) -> Health {
        let (running, last) = self.state.lock().clone();
        match running.map(|handle| handle.health()) {
            None | Some(Health::Starting | Health::Failed(_)) => last,
            Some(health) => health,
        }
    }

    async fn supervise<F>(&self, name: &str, policy: Policy, mut build: impl FnMut() -> F)
    where
        F: Future<Output = Result<Run, BoxError>>,
    {
        let mut failures = 0_u32;
        while !self.stop.is_cancelled() {
            let started = Instant::now();
            let attempt =
                AssertUnwindSafe(self.attempt(name, policy.ownership.clone(), &mut build));
            let error = match attempt.catch_unwind().await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error,
                Err(_) => Error::new(ErrorKind::Callback, "building the controller panicked"),
            };
            if started.elapsed() >= STABLE && self.state.lock().0.is_some() {
                failures = 0;
            }
            failures = failures.saturating_add(1);
            let health = if failures < PATIENCE {
                Health::Restarting
            } else {
                Health::Failed
            };
            *self.state.lock() = (None, health(error.clone()));
            tracing::error!(controller = name, %error, "a controller failed, and will be restarted");
            count!("kcp_kube_controller_restarts_total", "controller" => name.to_owned());
            if let Some(hook) = &policy.on_error {
                // The panic is printed; it must not end the restarts.
                let _ = std::panic::catch_unwind(AssertUnwindSafe(|| hook(name, &error)));
            }
            self.stop
                .run_until_cancelled(sleep(policy.backoff.delay(failures - 1)))
                .await;
        }
    }

    async fn attempt<F>(
        &self,
        name: &str,
        ownership: Option<Ownership>,
        build: &mut impl FnMut() -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Run, BoxError>>,
    {
        let Some(built) = self.stop.run_until_cancelled(build()).await else {
            return Ok(());
        };
        let mut run = built.map_err(Error::callback)?;
        let Some((plan, _)) = &mut run.unstarted else {
            return Err(Error::invalid(
                "a manager cannot take a controller that has been polled",
            ));
        };
        plan.settings.name = name.into();
        plan.ownership = plan.ownership.take().or(ownership);
        plan.shutdown_on
            .push(self.stop.clone().cancelled_owned().boxed());
        self.state.lock().0 = Some(plan.handle.clone());
        run.await
    }
}

impl Default for Manager {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Manager").field(&self.states()).finish()
    }
}
