//! Controllers that come and go while a process runs.

use super::{handle::Handle, health::Health, run::Run};
use crate::{
    lease::Ownership,
    model::{BoxError, Error, ErrorKind, Result},
    wire::{backoff::Backoff, telemetry::count},
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// This many failures in a row make a controller count as [`Health::Failed`].
const MAX_FAILURES: u32 = 5;
/// A controller that has run for this long has recovered.
const STABLE: Duration = Duration::from_secs(60);

type RestartHook = Arc<dyn Fn(&str, &Error) + Send + Sync>;

/// Runs named controllers, and restarts with backoff each one that fails to start or dies.
///
/// Two controllers of one name never run at once. It never gives up: a controller that keeps
/// failing shows in [`health`](Self::health), and ending the process is up to you.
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
    controllers: Arc<ManagedControllers>,
    options: ManagerOptions,
}

#[derive(Default)]
struct ManagedControllers(Mutex<BTreeMap<String, Arc<ManagedController>>>);

#[derive(Clone)]
struct ManagerOptions {
    backoff: Backoff,
    ownership: Option<Ownership>,
    on_error: Option<RestartHook>,
}

#[derive(Default)]
struct ManagedController {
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
            controllers: Arc::default(),
            options: ManagerOptions {
                backoff,
                ownership: None,
                on_error: None,
            },
        }
    }

    /// The [ownership](super::Controller::ownership) of each controller that has none of its own.
    #[must_use]
    pub fn ownership(mut self, ownership: Ownership) -> Self {
        self.options.ownership = Some(ownership);
        self
    }

    /// The jittered delay before a restart doubles from `first` to `max`. Default 500 ms to 1 min.
    #[must_use]
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        let first = first.max(Duration::from_millis(1));
        self.options.backoff = Backoff::new(first, max.max(first));
        self
    }

    /// Calls `hook` with a controller's name whenever it fails to start or dies.
    #[must_use]
    pub fn on_error(mut self, hook: impl Fn(&str, &Error) + Send + Sync + 'static) -> Self {
        self.options.on_error = Some(Arc::new(hook));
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
        let (name, options) = (name.to_owned(), self.options.clone());
        let (all, managed) = (&self.controllers, Arc::<ManagedController>::default());
        let predecessor = all.0.lock().insert(name.clone(), managed.clone());
        if let Some(old) = &predecessor {
            old.stop.cancel();
        }
        let stopped = managed.stopped.clone().drop_guard();
        let controllers = Arc::downgrade(&self.controllers);
        tokio::spawn(async move {
            if let Some(old) = predecessor {
                old.stopped.cancelled().await;
            }
            managed.supervise(&name, options, build).await;
            *managed.state.lock() = (None, Health::Stopped);
            if let Some(controllers) = controllers
                .upgrade()
                .filter(|_| managed.stop.is_cancelled())
            {
                controllers.remove(&managed);
            }
            drop(stopped);
        });
    }

    /// Shuts a controller down gracefully, waits for its end and forgets it. Returns whether there
    /// was one of this name.
    pub async fn stop(&self, name: &str) -> bool {
        let managed = self.controllers.0.lock().get(name).cloned();
        self.stop_all(managed.as_slice()).await;
        managed.is_some()
    }

    /// [Stops](Self::stop) all controllers, at the same time.
    pub async fn shutdown(&self) {
        let controllers = Vec::from_iter(self.controllers.0.lock().values().cloned());
        self.stop_all(&controllers).await;
    }

    /// Each controller's health, by name.
    pub fn states(&self) -> BTreeMap<String, Health> {
        let controllers = self.controllers.0.lock();
        controllers
            .iter()
            .map(|(name, managed)| (name.clone(), managed.health()))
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

    async fn stop_all(&self, controllers: &[Arc<ManagedController>]) {
        controllers.iter().for_each(|managed| managed.stop.cancel());
        for managed in controllers {
            managed.stopped.cancelled().await;
            self.controllers.remove(managed);
        }
    }
}

impl ManagedControllers {
    fn remove(&self, managed: &Arc<ManagedController>) {
        self.0
            .lock()
            .retain(|_, other| !Arc::ptr_eq(other, managed));
    }
}

impl Drop for ManagedControllers {
    fn drop(&mut self) {
        self.0
            .get_mut()
            .values()
            .for_each(|managed| managed.stop.cancel());
    }
}

impl ManagedController {
    fn health(&self) -> Health {
        let (running, last) = self.state.lock().clone();
        match running.map(|handle| handle.health()) {
            None | Some(Health::Starting | Health::Failed(_)) => last,
            Some(health) => health,
        }
    }

    async fn supervise<F>(&self, name: &str, options: ManagerOptions, mut build: impl FnMut() -> F)
    where
        F: Future<Output = Result<Run, BoxError>>,
    {
        let mut failures = 0_u32;
        while !self.stop.is_cancelled() {
            let started = Instant::now();
            let attempt =
                AssertUnwindSafe(self.attempt(name, options.ownership.clone(), &mut build));
            let error = match attempt.catch_unwind().await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error,
                Err(_) => Error::new(ErrorKind::Callback, "building the controller panicked"),
            };
            if started.elapsed() >= STABLE && self.state.lock().0.is_some() {
                failures = 0;
            }
            failures = failures.saturating_add(1);
            let health = if failures < MAX_FAILURES {
                Health::Restarting
            } else {
                Health::Failed
            };
            *self.state.lock() = (None, health(error.clone()));
            tracing::error!(controller = name, %error, "a controller failed, and will be restarted");
            count!("kcp_kube_controller_restarts_total", "controller" => name.to_owned());
            if let Some(hook) = &options.on_error {
                // The panic is printed; it must not end the restarts.
                let _ = std::panic::catch_unwind(AssertUnwindSafe(|| hook(name, &error)));
            }
            self.stop
                .run_until_cancelled(sleep(options.backoff.delay(failures - 1)))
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
        let Some((spec, _)) = &mut run.unstarted else {
            return Err(Error::invalid(
                "a manager cannot take a controller that has been polled",
            ));
        };
        spec.options.name = name.into();
        spec.ownership = spec.ownership.take().or(ownership);
        spec.shutdown_on
            .push(self.stop.clone().cancelled_owned().boxed());
        self.state.lock().0 = Some(spec.handle.clone());
        run.await
    }
}

impl Default for Manager {
    fn default() -> Self {
        Self::new()
    }
}

debug_summary!(Manager, |it| states = it.states());
