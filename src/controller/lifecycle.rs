//! Stopping and health for a reconciler that is made of one or more controllers.

use super::{handle::Handle, health::Health};
use crate::{lease::Ownership, model::Error};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};

/// One ownership, shutdown and health for all controllers that are
/// [given it](super::Controller::lifecycle). Clones share their health.
///
/// ```
/// use kcp_kube::controller::{Controller, Lifecycle};
///
/// let lifecycle = Lifecycle::default().graceful_shutdown_on(async { _ = tokio::signal::ctrl_c().await });
/// let controllers = ["front", "back"].map(|name| Controller::keyed(name).lifecycle(&lifecycle));
/// assert!(!lifecycle.health().get().is_ready());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Lifecycle {
    pub(super) ownership: Option<Ownership>,
    pub(super) shutdown_on: Vec<Shared<BoxFuture<'static, ()>>>,
    pub(super) monitor: HealthMonitor,
}

impl Lifecycle {
    /// The [ownership](super::Controller::ownership) of each controller that has none of its own.
    pub fn ownership(mut self, ownership: Ownership) -> Self {
        self.ownership = Some(ownership);
        self
    }

    /// [Shuts down](super::Controller::graceful_shutdown_on) every controller on `signal`.
    pub fn graceful_shutdown_on(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.shutdown_on.push(signal.boxed().shared());
        self
    }

    /// The health of the controllers, also of those that are yet to be made.
    pub fn health(&self) -> HealthMonitor {
        self.monitor.clone()
    }

    /// Makes the health [`Failed`](Health::Failed), for an end that no controller saw.
    pub fn fail(&self, error: &Error) {
        let failed = Handle::default();
        failed.set_health(Health::Failed(error.clone()));
        self.monitor.insert("".into(), failed);
    }
}

/// The live health of the controllers of a [`Lifecycle`]. It keeps none of them running.
#[derive(Clone, Default)]
pub struct HealthMonitor(Arc<Mutex<BTreeMap<Arc<str>, Handle>>>);

impl HealthMonitor {
    /// The worst health among them; [`Starting`](Health::Starting) before there is one.
    pub fn get(&self) -> Health {
        let controllers = self.0.lock();
        let none = controllers.is_empty().then_some(Health::Starting);
        Health::worst(controllers.values().map(Handle::health).chain(none))
    }

    pub(super) fn insert(&self, name: Arc<str>, controller: Handle) {
        self.0.lock().insert(name, controller);
    }
}

debug_summary!(HealthMonitor, |it| health = it.get());
