//! Everything that a controller was told before it runs, free of item types.

use super::{
    action::{Action, Failure},
    handle::Handle,
    health::Health,
    queue::Departed,
    trigger::{Input, Signal},
};
use crate::{
    client::{Cluster, Clusters},
    lease::Ownership,
    model::Key,
    wire::backoff::Backoff,
};
use futures_util::{future::BoxFuture, stream::BoxStream};
use std::{sync::Arc, time::Duration};

pub(super) type Reconciler =
    Arc<dyn Fn(Key, Option<Departed>) -> BoxFuture<'static, Result<Action, Failure>> + Send + Sync>;
pub(super) type DisengageHook =
    Arc<dyn Fn(Cluster) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;
pub(super) type HealthCheck = Box<dyn Fn() -> Health + Send + Sync>;
pub(super) type ErrorHook = Box<dyn Fn(&Key, &Failure) + Send + Sync>;

pub(super) struct Plan {
    pub(super) settings: Settings,
    pub(super) handle: Handle,
    /// The primary informer comes first.
    pub(super) inputs: Vec<Arc<dyn Input>>,
    pub(super) streams: Vec<BoxStream<'static, Signal>>,
    pub(super) start_after: Vec<BoxFuture<'static, ()>>,
    pub(super) shutdown_on: Vec<BoxFuture<'static, ()>>,
    pub(super) health_checks: Vec<HealthCheck>,
    pub(super) on_error: Option<ErrorHook>,
    pub(super) on_disengage: Option<DisengageHook>,
    pub(super) clusters: Option<Clusters>,
    pub(super) ownership: Option<Ownership>,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) concurrency: usize,
    pub(super) backoff: Backoff,
    pub(super) timeout: Duration,
    pub(super) shutdown_grace: Duration,
}

impl Plan {
    pub(super) fn new(name: &str) -> Self {
        Self {
            settings: Settings {
                name: name.into(),
                concurrency: 16,
                backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(300)),
                timeout: Duration::MAX,
                shutdown_grace: Duration::from_secs(30),
            },
            handle: Handle::default(),
            inputs: Vec::new(),
            streams: Vec::new(),
            start_after: Vec::new(),
            shutdown_on: Vec::new(),
            health_checks: Vec::new(),
            on_error: None,
            on_disengage: None,
            clusters: None,
            ownership: None,
        }
    }
}

impl Settings {
    /// How long to wait after `failure`, which follows `earlier` others in a row.
    pub(super) fn retry_delay(&self, failure: &Failure, earlier: u32) -> Option<Duration> {
        let asked = failure.error().retry_after().unwrap_or_default();
        (!failure.is_terminal()).then(|| self.backoff.delay(earlier).max(asked))
    }
}
