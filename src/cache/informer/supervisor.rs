//! Runs one reflector for each endpoint of a source, and sums up how they are doing.

use super::{
    lanes::Endpoints,
    status::{DefinitionCheck, Status},
};
use crate::{
    cache::{
        store::Cache,
        watch::{
            ClusterFilter, Context, Reflector, Rule, Spec, WatchTarget, follow_bindings,
            follow_conflict,
        },
    },
    model::{Endpoint, Item},
};
use futures_util::future::OptionFuture;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

#[derive(Clone)]
pub(super) struct Supervisor<T> {
    pub(super) context: Context,
    pub(super) spec: Spec,
    pub(super) cluster_filters: Vec<ClusterFilter>,
    pub(super) cache: Arc<Cache<T>>,
    pub(super) status: watch::Sender<Status>,
}

impl<T: Item> Supervisor<T> {
    /// Runs until it is dropped.
    pub(super) async fn run(self, lanes: Arc<Endpoints>) {
        let mut current = lanes.current.clone();
        let mut reflectors: HashMap<Endpoint, AbortOnDropHandle<()>> = HashMap::new();
        loop {
            let set = current.borrow_and_update().clone();
            let is_wanted = |endpoint: &Endpoint| {
                set.lanes
                    .iter()
                    .any(|lane| lane.scope.endpoint == *endpoint)
            };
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
                for lane in &set.lanes {
                    let endpoint = &lane.scope.endpoint;
                    status.endpoints.entry(endpoint.clone()).or_default();
                    if self.may_conflict(lane) {
                        status.definitions.entry(endpoint.clone()).or_default();
                    }
                }
            });
            for lane in &set.lanes {
                reflectors
                    .entry(lane.scope.endpoint.clone())
                    .or_insert_with(|| self.spawn(lane.clone()));
            }
            if current.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Only a shard's wildcard metadata mixes the objects of several definitions.
    fn may_conflict(&self, lane: &WatchTarget) -> bool {
        !T::FULL && lane.scope.is_shard_wildcard() && !self.spec.resource.group().is_empty()
    }

    fn spawn(&self, lane: WatchTarget) -> AbortOnDropHandle<()> {
        let Self {
            context,
            spec,
            cache,
            ..
        } = self.clone();
        let span = tracing::info_span!(parent: None, "informer", resource = %spec.resource, scope = %lane.scope);
        let mut rules: Vec<_> = self
            .cluster_filters
            .iter()
            .map(ClusterFilter::subscribe)
            .collect();
        let pin =
            (!T::FULL && spec.resource.identity().is_some() && lane.scope.is_shard_wildcard())
                .then(|| {
                    let (rule, receiver) = watch::channel(Rule::Unknown(None));
                    rules.push(receiver);
                    follow_bindings(context.clone(), lane.clone(), spec.resource.clone(), rule)
                });
        let (supervisor, endpoint) = (self.clone(), lane.scope.endpoint.clone());
        let tell = move |report| {
            supervisor.update(|status| drop(status.endpoints.insert(endpoint.clone(), report)))
        };
        let (supervisor, endpoint) = (self.clone(), lane.scope.endpoint.clone());
        let tell_conflict = move |conflict| {
            let check = DefinitionCheck::Done(conflict);
            supervisor.update(|status| drop(status.definitions.insert(endpoint.clone(), check)))
        };
        let check = self.may_conflict(&lane).then(|| {
            let resource = spec.resource.group_resource();
            follow_conflict(context.clone(), lane.clone(), resource, tell_conflict)
        });
        let reflector = Reflector::new(context, lane, spec, cache, rules, tell);
        let run = async move {
            tokio::join!(
                reflector.run(),
                OptionFuture::from(pin),
                OptionFuture::from(check)
            );
        };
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
