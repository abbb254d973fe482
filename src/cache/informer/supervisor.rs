//! Runs one reflector for each endpoint of a source, and sums up how they are doing.

use super::{
    conflicts::follow_conflict,
    definitions,
    endpoint_set::Endpoints,
    pin::follow_bindings,
    registry::Registry,
    status::{DefinitionCheck, Status},
};
use crate::{
    cache::{
        store::Cache,
        watch::{FilterState, Reflector, WatchSpec, WatchTarget},
    },
    model::{Endpoint, Item},
};
use futures_util::future::{FutureExt, OptionFuture, join3};
use std::{collections::HashMap, sync::Arc};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

#[derive(Clone)]
pub(super) struct Supervisor<T> {
    pub(super) registry: Arc<Registry>,
    pub(super) spec: WatchSpec,
    pub(super) cache: Arc<Cache<T>>,
    pub(super) status: watch::Sender<Status>,
}

impl<T: Item> Supervisor<T> {
    /// Runs until it is dropped.
    pub(super) async fn run(self, endpoints: Arc<Endpoints>) {
        let mut current = endpoints.current.clone();
        let mut reflectors: HashMap<Endpoint, AbortOnDropHandle<()>> = HashMap::new();
        loop {
            let set = current.borrow_and_update().clone();
            let is_wanted = |endpoint: &Endpoint| set.contains(endpoint);
            for (endpoint, reflector) in
                Vec::from_iter(reflectors.extract_if(|endpoint, _| !is_wanted(endpoint)))
            {
                // Once it has really stopped, nothing can put its objects back.
                reflector.abort();
                let _ = reflector.await;
                self.cache.detach(&endpoint);
            }
            self.update(|status| {
                status.source = set.state.clone();
                status.endpoints.retain(|endpoint, _| is_wanted(endpoint));
                status.definitions.retain(|endpoint, _| is_wanted(endpoint));
                status.knows_all_endpoints = set.is_complete;
                status.withdrawn.clone_from(&set.withdrawn);
                for target in &set.targets {
                    let endpoint = &target.scope.endpoint;
                    status.endpoints.entry(endpoint.clone()).or_default();
                    if self.may_conflict(target) {
                        status.definitions.entry(endpoint.clone()).or_default();
                    }
                }
            });
            for target in &set.targets {
                reflectors
                    .entry(target.scope.endpoint.clone())
                    .or_insert_with(|| self.spawn(target.clone()));
            }
            if current.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Only a shard's wildcard metadata mixes the objects of several definitions.
    fn may_conflict(&self, target: &WatchTarget) -> bool {
        !T::FULL && target.scope.is_shard_wildcard() && !self.spec.resource.group().is_empty()
    }

    fn spawn(&self, target: WatchTarget) -> AbortOnDropHandle<()> {
        let (registry, spec, cache) = (&self.registry, self.spec.clone(), self.cache.clone());
        let span = tracing::info_span!(parent: None, "informer", resource = %spec.resource, scope = %target.scope);
        let mut filters = Vec::from_iter(registry.cluster_filters.iter().map(|it| it.subscribe()));
        let pin = spec.is_pinned::<T>(&target.scope).then(|| {
            let (filter, receiver) = watch::channel(FilterState::Unknown(None));
            filters.push(receiver);
            let endpoint = target.scope.endpoint.clone();
            follow_bindings(registry.clone(), endpoint, spec.resource.clone(), filter)
        });
        let (supervisor, endpoint) = (self.clone(), target.scope.endpoint.clone());
        let publish = move |report| {
            supervisor.update(|status| drop(status.endpoints.insert(endpoint.clone(), report)))
        };
        let (supervisor, endpoint) = (self.clone(), target.scope.endpoint.clone());
        let publish_conflict = move |conflict| {
            let check = DefinitionCheck::Done(conflict);
            supervisor.update(|status| drop(status.definitions.insert(endpoint.clone(), check)))
        };
        let check = self.may_conflict(&target).then(|| {
            let resource = spec.resource.group_resource();
            follow_conflict(registry.clone(), target.clone(), resource, publish_conflict)
        });
        let context = registry.context.clone();
        let definitions = definitions::subscriber::<T>(registry, &target, &spec.resource);
        let reflector = Reflector::new(context, target, spec, cache, filters, definitions, publish);
        let run = join3(
            reflector.run(),
            OptionFuture::from(pin),
            OptionFuture::from(check),
        )
        .map(drop);
        AbortOnDropHandle::new(tokio::spawn(run.instrument(span)))
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_modify(|status| {
            change(status);
            if !status.has_synced
                && status.is_settled()
                && status.endpoints.values().any(|report| report.has_listed)
            {
                status.has_synced = true;
                self.cache.mark_synced();
            }
        });
    }
}
