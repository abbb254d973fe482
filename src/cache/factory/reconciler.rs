//! Looks for resources behind each endpoint, and keeps the informers equal to what is found.

use super::{
    definitions,
    discoverer::Discoverer,
    informer_set::InformerSet,
    resources::{DiscoveredResources, DiscoveryMethod, Rank, ResultSlot},
    selection::ResourceSelection,
    status::FactoryStatus,
};
use crate::{
    cache::{
        informer::{EndpointSet, Endpoints, Registry},
        watch::{State, WatchSpec},
    },
    model::{ClusterScope, Resource},
};
use futures_util::StreamExt;
use parking_lot::RwLock;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

/// Changes are gathered for this long, since each round goes over all informers.
const DEBOUNCE: Duration = Duration::from_millis(20);

pub(super) struct FactoryReconciler {
    registry: Arc<Registry>,
    selection: Arc<ResourceSelection>,
    informers: Arc<RwLock<InformerSet>>,
    status: watch::Sender<FactoryStatus>,
    discovered: watch::Sender<DiscoveredResources>,
    discoverers: HashMap<ClusterScope, AbortOnDropHandle<()>>,
    /// One task per informer, which rings `informer_changed`.
    observers: HashMap<Resource, AbortOnDropHandle<()>>,
    informer_changed: Arc<Notify>,
}

impl FactoryReconciler {
    pub(super) fn new(
        registry: Arc<Registry>,
        selection: ResourceSelection,
        informers: Arc<RwLock<InformerSet>>,
        status: watch::Sender<FactoryStatus>,
    ) -> Self {
        Self {
            registry,
            selection: selection.into(),
            informers,
            status,
            discovered: watch::Sender::default(),
            discoverers: HashMap::new(),
            observers: HashMap::new(),
            informer_changed: Arc::default(),
        }
    }

    /// Runs until it is dropped.
    pub(super) async fn run(mut self, endpoints: Arc<Endpoints>) {
        let (mut current, mut discovered) =
            (endpoints.current.clone(), self.discovered.subscribe());
        loop {
            let set = current.borrow_and_update().clone();
            self.reconcile_discoverers(&set).await;
            let found = discovered.borrow_and_update().clone();
            let left_out = self.reconcile_informers(&found);
            self.report(&set, &found, left_out);
            tokio::time::sleep(DEBOUNCE).await;
            tokio::select! {
                Ok(()) = current.changed() => {}
                Ok(()) = discovered.changed() => {}
                () = self.informer_changed.notified() => {}
            }
        }
    }

    async fn reconcile_discoverers(&mut self, set: &EndpointSet) {
        let withdrawn = self
            .discoverers
            .extract_if(|scope, _| !set.targets.iter().any(|target| target.scope == *scope));
        for (_, task) in Vec::from_iter(withdrawn) {
            // Once it has really stopped, its results are gone.
            task.abort();
            let _ = task.await;
        }
        for scope in set.targets.iter().map(|target| &target.scope) {
            if !self.discoverers.contains_key(scope) {
                self.discoverers
                    .insert(scope.clone(), self.spawn_discoverer(scope.clone()));
            }
        }
    }

    fn spawn_discoverer(&self, scope: ClusterScope) -> AbortOnDropHandle<()> {
        let (registry, selection) = (self.registry.unfiltered().clone(), self.selection.clone());
        let slot = |method| ResultSlot::new(&self.discovered, &scope.endpoint, method);
        let discovery = slot(DiscoveryMethod::Discovery);
        let slots = scope
            .is_shard_wildcard()
            .then(|| (slot(DiscoveryMethod::Crds), slot(DiscoveryMethod::Bindings)));
        AbortOnDropHandle::new(tokio::spawn(async move {
            let context = &registry.context;
            let discovered = Discoverer::new(&registry, &scope, &selection, discovery).run();
            let Some((crds, bindings)) = slots else {
                return discovered.await;
            };
            tokio::join!(
                discovered,
                definitions::follow(context, &selection, crds, registry.crds(&scope), |crd| {
                    Vec::from_iter(crd.resource())
                }),
                definitions::follow(
                    context,
                    &selection,
                    bindings,
                    registry.bindings(),
                    |binding| binding.resources().collect()
                ),
            );
        }))
    }

    /// Returns the resources that got no informer.
    fn reconcile_informers(&mut self, found: &DiscoveredResources) -> Vec<Resource> {
        let mut ranks: BTreeMap<&Resource, Rank> = BTreeMap::new();
        for (resource, rank) in found.values().flat_map(|result| &result.resources) {
            ranks
                .entry(resource)
                .and_modify(|best| *best = (*best).min(*rank))
                .or_insert(*rank);
        }
        let mut order = Vec::from_iter(ranks.keys().copied());
        order.sort_by_key(|resource| (ranks[resource], !self.observers.contains_key(*resource)));
        let limit = self.selection.max_informers.min(order.len());
        let mut left_out = Vec::from_iter(order.drain(limit..).cloned());
        let wanted = BTreeSet::from_iter(order);

        for (resource, _) in self
            .observers
            .extract_if(|resource, _| !wanted.contains(resource))
        {
            tracing::debug!(%resource, "stopping an informer");
            self.informers.write().remove(&resource);
        }
        for resource in wanted {
            if self.observers.contains_key(resource) {
                continue;
            }
            let spec = WatchSpec::new(
                self.selection.spelling(resource),
                self.selection.filter.clone(),
            );
            let Ok(informer) = self.registry.informer(spec) else {
                left_out.push(resource.clone());
                continue;
            };
            let changed = self.informer_changed.clone();
            let observer = informer.statuses().map(move |_| changed.notify_one());
            let observer = AbortOnDropHandle::new(tokio::spawn(observer.collect::<()>()));
            self.observers.insert(resource.clone(), observer);
            self.informers.write().add(informer);
        }
        left_out.sort();
        left_out
    }

    fn report(&self, set: &EndpointSet, found: &DiscoveredResources, left_out: Vec<Resource>) {
        let states = || found.values().map(|result| &result.state);
        let is_syncing = |state: &&State| matches!(state, State::Syncing);
        let state = (states()
            .chain([&set.state])
            .find(|state| state.error().is_some()))
        .or_else(|| states().find(is_syncing))
        .or_else(|| states().find(|state| state.is_synced()))
        .or_else(|| states().next())
        .unwrap_or(&set.state);
        let informers = BTreeMap::from_iter(
            self.informers
                .read()
                .by_resource
                .iter()
                .map(|(resource, informer)| (resource.clone(), informer.status())),
        );

        let before = self.status.borrow().clone();
        if left_out.len() > before.left_out.len() {
            tracing::warn!(
                count = left_out.len(),
                "the factory is at its limit of informers, and leaves resources out"
            );
        }
        let has_settled = before.has_settled
            || (!states().chain([state]).any(|state| is_syncing(&state))
                && informers.values().all(|status| status.is_at_rest()));
        let problems = found
            .values()
            .flat_map(|result| &result.problems)
            .cloned()
            .collect();
        // Under the status's lock, so that whoever gets `Synced` reads the status that goes with it.
        self.status.send_modify(|status| {
            *status = FactoryStatus {
                state: state.clone(),
                problems,
                left_out,
                informers,
                has_settled,
            };
            if has_settled {
                self.informers.write().mark_settled();
            }
        });
    }
}
