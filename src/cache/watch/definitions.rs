//! Watches a shard's CRDs for [`DefinitionConflict`]s. Bound schemas are CRDs too.

use super::{
    conflicts::{ByResource, Conflicts, DefinitionConflict, Shape},
    lane::WatchTarget,
    reflector::Reflector,
    settings::{Context, Spec},
    state::{Report, State},
};
use crate::{
    cache::store::{Cache, Store},
    model::{Binding, ClusterName, ClusterScope, Error, ErrorKind, Full, Resource, Result},
    wire::list::Filter,
};
use serde::{Deserialize, de::DeserializeOwned};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const CRDS: &str = "customresourcedefinitions.v1.apiextensions.k8s.io";
/// Holds a CRD for each bound schema, named by the schema's UID.
const BOUND_CRDS: &str = "system:bound-crds";
/// Changes are gathered for this long, since each look goes over all definitions.
const PACE: Duration = Duration::from_millis(100);
/// How long a server that refuses or lacks the definitions is left alone.
const REFUSED_PAUSE: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
struct Crd {
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    #[serde(default)]
    group: String,
    scope: String,
    names: CrdNames,
}

#[derive(Deserialize)]
struct CrdNames {
    plural: String,
    kind: String,
}

/// Calls `tell` with the conflict over `resource` after the first look, and after each change.
/// Runs until it is dropped.
pub(crate) async fn follow_conflict(
    context: Context,
    lane: WatchTarget,
    resource: Resource,
    tell: impl Fn(Option<DefinitionConflict>),
) {
    let conflicts = shared(&context, &lane);
    let (mut found, mut told) = (conflicts.found.clone(), None);
    loop {
        let now = (found.borrow_and_update().as_ref()).map(|all| all.get(&resource).cloned());
        if let Some(conflict) = now.filter(|now| told.as_ref() != Some(now)) {
            if let Some(conflict) = &conflict {
                tracing::warn!(%conflict, "the informer lacks objects");
            }
            tell(told.insert(conflict).clone());
        }
        if found.changed().await.is_err() {
            return;
        }
    }
}

fn shared(context: &Context, lane: &WatchTarget) -> Arc<Conflicts> {
    let mut running = lane.conflicts.lock();
    running.upgrade().unwrap_or_else(|| {
        let (sender, found) = watch::channel(None);
        let (context, scope) = (context.clone(), lane.scope.clone());
        let watcher = tokio::spawn(async move {
            loop {
                let Err(error) = publish(&context, &scope, &sender).await;
                tracing::debug!(%error, "definitions are not checked for conflicts");
                sender.send_replace(Some(ByResource::new()));
                tokio::time::sleep(REFUSED_PAUSE).await;
            }
        });
        let _watcher = AbortOnDropHandle::new(watcher);
        let conflicts = Arc::new(Conflicts { found, _watcher });
        *running = Arc::downgrade(&conflicts);
        conflicts
    })
}

/// Runs until the definitions prove unreadable.
async fn publish(
    context: &Context,
    scope: &ClusterScope,
    found: &watch::Sender<Option<ByResource>>,
) -> Result<Infallible> {
    let mut crds = Mirror::<Crd>::start(context, scope, CRDS.parse()?);
    // Most shards have no conflict, and then nobody needs to know who has bound what.
    let mut bindings: Option<Mirror<Binding>> = None;
    loop {
        let contested = contested(crds.list().await?);
        let mut bound = Vec::new();
        if contested.iter().any(is_bound) {
            let resource = Binding::resource()?;
            let start = || Mirror::start(context, scope, resource);
            bound = bindings.get_or_insert_with(start).list().await?;
        } else {
            bindings = None;
        }
        let now = Some(conflicts(scope, &contested, &bound));
        found.send_if_modified(|before| std::mem::replace(before, now) != *before);
        tokio::time::sleep(PACE).await;
        match &mut bindings {
            Some(bindings) => tokio::select! {
                () = crds.changed() => {}
                () = bindings.changed() => {}
            },
            None => crds.changed().await,
        }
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
    bindings: &[Full<Binding>],
) -> ByResource {
    let mut binders: HashMap<&str, Vec<&ClusterName>> = HashMap::new();
    for binding in bindings {
        for uid in binding.schema_uids() {
            binders
                .entry(uid)
                .or_default()
                .push(binding.object().cluster());
        }
    }
    let mut all: BTreeMap<Resource, BTreeMap<Shape, BTreeSet<ClusterName>>> = BTreeMap::new();
    for crd in contested {
        let CrdSpec {
            group,
            scope,
            names,
        } = &crd.spec;
        let users = if is_bound(crd) {
            binders.remove(crd.object().name())
        } else {
            Some(vec![crd.object().cluster()])
        };
        if let (Some(users), Ok(resource)) = (users, Resource::new(group, &names.plural)) {
            let shape = (names.kind.clone(), scope.clone());
            let clusters = all.entry(resource).or_default().entry(shape).or_default();
            clusters.extend(users.into_iter().cloned());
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

/// A reflector with a store of its own.
struct Mirror<K> {
    store: Store<Full<K>>,
    /// Rings for each change of the store or the report.
    reports: watch::Receiver<Report>,
    _reflector: AbortOnDropHandle<()>,
}

impl<K: DeserializeOwned + Send + Sync + 'static> Mirror<K> {
    fn start(context: &Context, scope: &ClusterScope, resource: Resource) -> Self {
        let mut filter = Filter::default();
        filter.add_dropped_annotations(["*"]);
        let (cache, (sender, reports)) = (Cache::new(), watch::channel(Report::default()));
        let store = Store::new(cache.clone(), Arc::new(()));
        let reported = sender.clone();
        let reflector = Reflector::new(
            context.clone(),
            WatchTarget::new(scope.clone(), 1),
            Spec { resource, filter },
            cache.clone(),
            Vec::new(),
            move |report| drop(reported.send_replace(report)),
        );
        let task = tokio::spawn(async move {
            let ring = cache.until(|| {
                sender.send_modify(|_| {});
                None::<()>
            });
            tokio::join!(reflector.run(), ring);
        });
        Self {
            store,
            reports,
            _reflector: AbortOnDropHandle::new(task),
        }
    }

    /// The last known objects once the first attempt is over. Fails if none will come.
    async fn list(&mut self) -> Result<Vec<Full<K>>> {
        let was_tried =
            |report: &Report| report.has_listed || !matches!(report.state, State::Syncing);
        let _ = self.reports.wait_for(was_tried).await;
        let report = self.reports.borrow().clone();
        match report.state {
            State::Failing(error) if !report.has_listed && !error.is_retryable() => Err(error),
            State::Waiting(why) if !report.has_listed => Err(Error::new(ErrorKind::NotServed, why)),
            _ => Ok(self.store.list()),
        }
    }

    async fn changed(&mut self) {
        if self.reports.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
