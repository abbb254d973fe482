//! Everything that a controller was told before it runs, free of item types.

use super::{
    action::{Action, Failure},
    handle::Handle,
    health::Health,
    queue::LastState,
    trigger::{SourceEvent, TriggerSource},
};
use crate::{
    client::{Cluster, Clusters},
    lease::Ownership,
    model::Key,
    wire::backoff::Backoff,
};
use futures_util::{future::BoxFuture, stream::BoxStream};
use std::{sync::Arc, time::Duration};

pub(super) type Reconciler = Arc<
    dyn Fn(Key, Option<LastState>) -> BoxFuture<'static, Result<Action, Failure>> + Send + Sync,
>;
pub(super) type DisengageHook =
    Arc<dyn Fn(Cluster) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;
pub(super) type HealthCheck = Box<dyn Fn() -> Health + Send + Sync>;
pub(super) type ErrorHook = Box<dyn Fn(&Key, &Failure) + Send + Sync>;

#[derive(Default)]
pub(super) struct ControllerSpec {
    pub(super) options: ControllerOptions,
    pub(super) handle: Handle,
    /// The primary informer comes first.
    pub(super) sources: Vec<Arc<dyn TriggerSource>>,
    pub(super) streams: Vec<BoxStream<'static, SourceEvent>>,
    pub(super) start_after: Vec<BoxFuture<'static, ()>>,
    pub(super) shutdown_on: Vec<BoxFuture<'static, ()>>,
    pub(super) health_checks: Vec<HealthCheck>,
    pub(super) on_error: Option<ErrorHook>,
    pub(super) on_disengage: Option<DisengageHook>,
    pub(super) clusters: Option<Clusters>,
    pub(super) ownership: Option<Ownership>,
}

#[derive(Clone, Debug)]
pub(super) struct ControllerOptions {
    pub(super) name: Arc<str>,
    pub(super) concurrency: Option<usize>,
    pub(super) debounce: Duration,
    pub(super) stalled_after: Duration,
    pub(super) backoff: Backoff,
    pub(super) timeout: Duration,
    pub(super) shutdown_grace: Option<Duration>,
}

impl ControllerSpec {
    pub(super) fn shutdown_grace(&self) -> Duration {
        // A pod is killed after 30 s, and must have released its Leases by then.
        let default = if self.ownership.is_some() { 10 } else { 30 };
        self.options
            .shutdown_grace
            .unwrap_or(Duration::from_secs(default))
    }
}

impl Default for ControllerOptions {
    fn default() -> Self {
        Self {
            name: Arc::default(),
            concurrency: None,
            debounce: Duration::ZERO,
            stalled_after: Duration::from_secs(10),
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(300)),
            timeout: Duration::MAX,
            shutdown_grace: None,
        }
    }
}

impl ControllerOptions {
    /// How long to wait after `failure`, which follows `earlier` others in a row.
    pub(super) fn retry_delay(&self, failure: &Failure, earlier: u32) -> Option<Duration> {
        let asked = failure.error().retry_after().unwrap_or_default();
        (!failure.is_terminal()).then(|| self.backoff.delay(earlier).max(asked))
    }
}
