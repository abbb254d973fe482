//! Watches a shard's CRDs for [`DefinitionConflict`]s. Bound schemas are CRDs too.

use super::{handle::Informer, registry::Registry, status::Status};
use crate::{
    cache::{
        store::Index,
        watch::{ByResource, DefinitionConflict, State, WatchTarget},
    },
    model::{
        Binding, ClusterName, ClusterScope, Crd, Error, ErrorKind, Full, Item, Resource, Result,
    },
};
use futures_util::StreamExt;
use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};
use tokio::sync::watch;

/// Holds a CRD for each bound schema, named by the schema's UID.
const BOUND_CRDS: &str = "system:bound-crds";
/// Changes are gathered for this long, since each look goes over all definitions.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// How long a server that refuses or lacks the definitions is left alone.
const REFUSED_PAUSE: Duration = Duration::from_secs(300);

/// Calls `publish` with the conflict over `resource` after the first look, and after each change.
/// Runs until it is dropped.
pub(super) async fn follow_conflict(
    registry: Arc<Registry>,
    target: WatchTarget,
    resource: Resource,
    publish: impl Fn(Option<DefinitionConflict>),
) {
    let (registry, scope) = (registry.unfiltered().clone(), target.scope.clone());
    let mut conflicts = target.conflicts.subscribe(|sender| async move {
        loop {
            let Err(error) = check(&registry, &scope, &sender).await;
            tracing::debug!(%error, "definitions are not checked for conflicts");
            sender.send_replace(Some(ByResource::new()));
            tokio::time::sleep(REFUSED_PAUSE).await;
        }
    });
    let (found, mut told) = (&mut conflicts.value, None);
    loop {
        let now = (found.borrow_and_update().as_ref()).map(|all| all.get(&resource).cloned());
        if let Some(conflict) = now.filter(|now| told.as_ref() != Some(now)) {
            if let Some(conflict) = &conflict {
                tracing::warn!(%conflict, "the informer lacks objects");
            }
            publish(told.insert(conflict).clone());
        }
        if found.changed().await.is_err() {
            return;
        }
    }
}

/// Runs until the definitions prove unreadable.
async fn check(
    registry: &Arc<Registry>,
    scope: &ClusterScope,
    found: &watch::Sender<Option<ByResource>>,
) -> Result<Infallible> {
    let crds = registry.crds(scope)?;
    let mut crd_changes = crds.batches();
    // Most shards have no conflict, and then nobody needs to know who has bound what.
    let mut bindings = None;
    loop {
        expect_readable(&crds).await?;
        let contested = contested(crds.store().list());
        if !contested.iter().any(is_bound) {
            bindings = None;
        } else if bindings.is_none() {
            let informer = registry.bindings()?;
            expect_readable(&informer).await?;
            let by_schema = informer
                .store()
                .index(|it| Vec::from_iter(it.schema_uids().map(str::to_owned)));
            bindings = Some((by_schema, informer.batches()));
        }
        let now = Some(conflicts(
            scope,
            &contested,
            bindings.as_ref().map(|it| &it.0),
        ));
        found.send_if_modified(|before| std::mem::replace(before, now) != *before);
        tokio::time::sleep(DEBOUNCE).await;
        tokio::select! {
            _ = crd_changes.next() => {}
            Some(_) = async { bindings.as_mut()?.1.next().await } => {}
        }
    }
}

/// Waits for the first attempt to list. Fails if no list will come.
async fn expect_readable<T: Item>(informer: &Informer<T>) -> Result<()> {
    let status = informer.status_when(Status::is_settled).await;
    match status.state() {
        State::Waiting(why) if !status.has_synced() => Err(Error::new(ErrorKind::NotServed, why)),
        _ => status.total_refusal().cloned().map_or(Ok(()), Err),
    }
}

fn is_bound(crd: &Full<Crd>) -> bool {
    *crd.object().cluster() == BOUND_CRDS
}

/// The CRDs of the resources that have more than one kind or scope.
fn contested(mut crds: Vec<Full<Crd>>) -> Vec<Full<Crd>> {
    fn resource(crd: &Crd) -> (&str, &str) {
        (&crd.spec.group, &crd.spec.names.plural)
    }
    let differ =
        |a: &Crd, b: &Crd| a.spec.names.kind != b.spec.names.kind || a.spec.scope != b.spec.scope;
    crds.sort_by(|a, b| resource(a).cmp(&resource(b)));
    crds.chunk_by(|a, b| resource(a) == resource(b))
        .filter(|all| all.iter().any(|crd| differ(crd, &all[0])))
        .flatten()
        .cloned()
        .collect()
}

fn conflicts(
    scope: &ClusterScope,
    contested: &[Full<Crd>],
    by_schema: Option<&Index<Full<Binding>>>,
) -> ByResource {
    let mut all: BTreeMap<Resource, BTreeMap<_, BTreeSet<ClusterName>>> = BTreeMap::new();
    for crd in contested {
        let mut users = vec![crd.object().clone()];
        if let Some(by_schema) = by_schema.filter(|_| is_bound(crd)) {
            users = Vec::from_iter(
                by_schema
                    .get(crd.object().name())
                    .iter()
                    .map(|it| it.object().clone()),
            );
            users.retain(|binding| *binding.endpoint() == scope.endpoint);
        }
        if let Some(resource) = crd.resource().filter(|_| !users.is_empty()) {
            let shape = (crd.spec.names.kind.clone(), crd.spec.scope.clone());
            let clusters = all.entry(resource).or_default().entry(shape).or_default();
            clusters.extend(users.iter().map(|user| user.cluster().clone()));
        }
    }
    all.retain(|_, shapes| shapes.len() > 1);
    let conflict = |(resource, shapes): (Resource, _)| {
        let conflict = DefinitionConflict {
            resource: resource.clone(),
            endpoint: scope.endpoint.clone(),
            shapes: Arc::new(shapes),
        };
        (resource, conflict)
    };
    all.into_iter().map(conflict).collect()
}
