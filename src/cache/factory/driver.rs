//! Surveys each endpoint, and keeps the fleet equal to what they find.

use super::{
    catalog::{Catalog, Method, Page, Rank},
    defined::{self, Crd},
    discovered::Survey,
    fleet::Fleet,
    selection::Selection,
    status::FactoryStatus,
};
use crate::{
    cache::{
        informer::{EndpointSet, Endpoints, Registry},
        watch::{Spec, State},
    },
    model::{Binding, ClusterScope, Resource},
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
const PACE: Duration = Duration::from_millis(20);

pub(super) struct Driver {
    registry: Arc<Registry>,
    selection: Arc<Selection>,
    fleet: Arc<RwLock<Fleet>>,
    status: watch::Sender<FactoryStatus>,
    catalog: watch::Sender<Catalog>,
    surveys: HashMap<ClusterScope, AbortOnDropHandle<()>>,
    /// One task per informer, which rings `informer_changed`.
    observers: HashMap<Resource, AbortOnDropHandle<()>>,
    informer_changed: Arc<Notify>,
}

impl Driver {
    pub(super) fn new(
        registry: Arc<Registry>,
        selection: Selection,
        fleet: Arc<RwLock<Fleet>>,
        status: watch::Sender<FactoryStatus>,
    ) -> Self {
        Self {
            registry,
            selection: selection.into(),
            fleet,
            status,
            catalog: watch::Sender::default(),
            surveys: HashMap::new(),
            observers: HashMap::new(),
            informer_changed: Arc::default(),
        }
    }

    /// Runs until it is dropped.
    pub(super) async fn run(mut self, lanes: Arc<Endpoints>) {
        let (mut current, mut catalog) = (lanes.current.clone(), self.catalog.subscribe());
        loop {
            let set = current.borrow_and_update().clone();
            self.survey(&set).await;
            let found = catalog.borrow_and_update().clone();
            let left_out = self.adjust_fleet(&found);
            self.report(&set, &found, left_out);
            tokio::time::sleep(PACE).await;
            tokio::select! {
                Ok(()) = current.changed() => {}
                Ok(()) = catalog.changed() => {}
                () = self.informer_changed.notified() => {}
            }
        }
    }

    async fn survey(&mut self, set: &EndpointSet) {
        let withdrawn = self
            .surveys
            .extract_if(|scope, _| !set.lanes.iter().any(|lane| lane.scope == *scope));
        for (_, survey) in Vec::from_iter(withdrawn) {
            // Once it has really stopped, its pages have left the catalog.
            survey.abort();
            let _ = survey.await;
        }
        for scope in set.lanes.iter().map(|lane| &lane.scope) {
            if !self.surveys.contains_key(scope) {
                self.surveys
                    .insert(scope.clone(), self.spawn_survey(scope.clone()));
            }
        }
    }

    fn spawn_survey(&self, scope: ClusterScope) -> AbortOnDropHandle<()> {
        let (context, selection) = (self.registry.context.clone(), self.selection.clone());
        let page = |method| Page::new(&self.catalog, &scope.endpoint, method);
        let discovery = page(Method::Discovery);
        let definitions = scope
            .is_shard_wildcard()
            .then(|| (page(Method::Crds), page(Method::Bindings)));
        AbortOnDropHandle::new(tokio::spawn(async move {
            let discovered = Survey::new(&context, &scope, &selection, discovery).run();
            let Some((crds, bindings)) = definitions else {
                return discovered.await;
            };
            tokio::join!(
                discovered,
                defined::survey::<Crd>(&context, &scope, &selection, crds),
                defined::survey::<Binding>(&context, &scope, &selection, bindings),
            );
        }))
    }

    /// Returns the resources that got no informer.
    fn adjust_fleet(&mut self, found: &Catalog) -> Vec<Resource> {
        let mut ranks: BTreeMap<&Resource, Rank> = BTreeMap::new();
        for (resource, rank) in found.values().flat_map(|findings| &findings.resources) {
            ranks
                .entry(resource)
                .and_modify(|best| *best = (*best).min(*rank))
                .or_insert(*rank);
        }
        let mut order = Vec::from_iter(ranks.keys().copied());
        order.sort_by_key(|resource| (ranks[resource], !self.observers.contains_key(*resource)));
        let mut left_out = Vec::from_iter(
            order
                .split_off(self.selection.max_informers.min(order.len()))
                .into_iter()
                .cloned(),
        );
        let wanted = BTreeSet::from_iter(order);

        for (resource, _) in self
            .observers
            .extract_if(|resource, _| !wanted.contains(resource))
        {
            tracing::debug!(%resource, "stopping an informer");
            self.fleet.write().remove(&resource);
        }
        for resource in wanted {
            if self.observers.contains_key(resource) {
                continue;
            }
            let spec = Spec {
                resource: self.selection.spelling(resource),
                filter: self.selection.filter.clone(),
            };
            let Ok(informer) = self.registry.informer(spec) else {
                left_out.push(resource.clone());
                continue;
            };
            let changed = self.informer_changed.clone();
            let observer = informer
                .statuses()
                .map(move |_| changed.notify_one())
                .collect::<()>();
            self.observers.insert(
                resource.clone(),
                AbortOnDropHandle::new(tokio::spawn(observer)),
            );
            self.fleet.write().add(informer);
        }
        left_out.sort();
        left_out
    }

    fn report(&self, set: &EndpointSet, found: &Catalog, left_out: Vec<Resource>) {
        let states = || found.values().map(|findings| &findings.state);
        let is_syncing = |state: &&State| matches!(state, State::Syncing);
        let state = (states()
            .chain([&set.state])
            .find(|state| state.error().is_some()))
        .or_else(|| states().find(is_syncing))
        .or_else(|| states().find(|state| state.is_synced()))
        .or_else(|| states().next())
        .unwrap_or(&set.state);
        let fleet = self.fleet.read();
        let informers = BTreeMap::from_iter(
            fleet
                .informers
                .iter()
                .map(|(resource, informer)| (resource.clone(), informer.status())),
        );
        drop(fleet);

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
            .flat_map(|findings| &findings.problems)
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
                self.fleet.write().mark_settled();
            }
        });
    }
}
