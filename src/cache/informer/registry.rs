//! The informers of one source, so that equal ones are shared.

use super::{
    endpoint_set::Endpoints,
    handle::{Informer, InformerInner},
    status::Status,
    supervisor::Supervisor,
};
use crate::{
    cache::{
        store::Cache,
        watch::{ClusterFilter, WatchContext, WatchSpec},
    },
    model::{Binding, ClusterScope, Crd, Error, Full, Item, Result},
    wire::list::Filter,
};
use parking_lot::Mutex;
use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, Weak},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// With the scope of an informer that watches just one of the source's endpoints.
type InformerKey = (TypeId, WatchSpec, Option<ClusterScope>);
type Follow = Box<dyn Fn(WatchContext, ClusterScope) -> Endpoints + Send + Sync>;
type AnyInformer = Weak<dyn Any + Send + Sync>;

pub(crate) struct Registry {
    pub(crate) context: WatchContext,
    /// The source's one URL, or else where its URLs are listed.
    pub(crate) scope: ClusterScope,
    endpoints: Arc<LazyEndpoints>,
    pub(super) cluster_filters: Vec<ClusterFilter>,
    /// The registry of the same source without cluster filters, unless that is this one.
    unfiltered: Option<Arc<Registry>>,
    running: Mutex<HashMap<InformerKey, AnyInformer>>,
}

/// A source's endpoints are followed only while an informer needs them.
struct LazyEndpoints {
    /// `None` for a source of one URL.
    follow: Option<Follow>,
    running: Mutex<Weak<Endpoints>>,
}

impl Registry {
    /// For a source whose URLs are listed in `scope`.
    pub(crate) fn following(
        context: WatchContext,
        scope: ClusterScope,
        start: impl Fn(WatchContext, ClusterScope) -> Endpoints + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::new(context, scope, Some(Box::new(start)))
    }

    pub(crate) fn for_scope(context: WatchContext, scope: ClusterScope) -> Arc<Self> {
        Self::new(context, scope, None)
    }

    fn new(context: WatchContext, scope: ClusterScope, follow: Option<Follow>) -> Arc<Self> {
        let running = Mutex::default();
        Arc::new(Self {
            context,
            scope,
            endpoints: Arc::new(LazyEndpoints { follow, running }),
            cluster_filters: Vec::new(),
            unfiltered: None,
            running: Mutex::default(),
        })
    }

    /// The source's URL, if it has just that one.
    pub(crate) fn fixed_scope(&self) -> Option<&ClusterScope> {
        self.endpoints.follow.is_none().then_some(&self.scope)
    }

    /// The same source, with informers of its own that hold only what `filter` keeps.
    pub(crate) fn filtered(self: &Arc<Self>, filter: ClusterFilter) -> Arc<Self> {
        let mut cluster_filters = self.cluster_filters.clone();
        cluster_filters.push(filter);
        Arc::new(Self {
            context: self.context.clone(),
            scope: self.scope.clone(),
            endpoints: self.endpoints.clone(),
            cluster_filters,
            unfiltered: Some(self.unfiltered().clone()),
            running: Mutex::default(),
        })
    }

    pub(crate) fn unfiltered(self: &Arc<Self>) -> &Arc<Self> {
        self.unfiltered.as_ref().unwrap_or(self)
    }

    /// The one informer of the source's APIBindings.
    pub(crate) fn bindings(self: &Arc<Self>) -> Result<Informer<Full<Binding>>> {
        let mut spec = WatchSpec::new(
            Binding::resource()?.with_version("v1alpha2")?,
            Filter::default(),
        );
        spec.filter
            .add_dropped_annotations(["kubectl.kubernetes.io/*"]);
        spec.fallback = Some(Binding::resource()?);
        self.informer(spec)
    }

    /// The one informer of a shard's CRDs. It has that shard alone, because each shard has a
    /// `system:bound-crds` of its own.
    pub(crate) fn crds(self: &Arc<Self>, scope: &ClusterScope) -> Result<Informer<Full<Crd>>> {
        let mut spec = WatchSpec::new(Crd::api()?, Filter::default());
        spec.filter.add_dropped_annotations(["*"]);
        self.unfiltered().start(spec, Some(scope))
    }

    /// The source's endpoints. Fails outside a tokio runtime.
    pub(crate) fn endpoints(&self) -> Result<Arc<Endpoints>> {
        tokio::runtime::Handle::try_current()
            .map_err(|_| Error::config("an informer must be started inside a tokio runtime"))?;
        let mut running = self.endpoints.running.lock();
        Ok(running.upgrade().unwrap_or_else(|| {
            let endpoints = Arc::new(match &self.endpoints.follow {
                Some(follow) => follow(self.context.clone(), self.scope.clone()),
                None => Endpoints::fixed(&self.context, self.scope.clone()),
            });
            *running = Arc::downgrade(&endpoints);
            endpoints
        }))
    }

    pub(crate) fn informer<T: Item>(self: &Arc<Self>, spec: WatchSpec) -> Result<Informer<T>> {
        self.start(spec, None)
    }

    fn start<T: Item>(
        self: &Arc<Self>,
        spec: WatchSpec,
        only: Option<&ClusterScope>,
    ) -> Result<Informer<T>> {
        let endpoints = match only {
            Some(scope) => Arc::new(Endpoints::fixed(&self.context, scope.clone())),
            None => self.endpoints()?,
        };
        let key = (TypeId::of::<T>(), spec.clone(), only.cloned());
        let mut running = self.running.lock();
        if let Some(shared) = running
            .get(&key)
            .and_then(|shared| shared.upgrade()?.downcast().ok())
        {
            return Ok(Informer(shared));
        }
        let supervisor = Supervisor {
            registry: self.clone(),
            spec,
            cache: Cache::<T>::new(),
            status: watch::Sender::new(Status::default()),
        };
        let started = Arc::new(InformerInner {
            registry: self.clone(),
            resource: supervisor.spec.resource.clone(),
            cache: supervisor.cache.clone(),
            status: supervisor.status.clone(),
            _supervisor: AbortOnDropHandle::new(tokio::spawn(supervisor.run(endpoints))),
        });
        running.retain(|_, other| other.strong_count() > 0);
        running.insert(key, Arc::downgrade(&started) as AnyInformer);
        Ok(Informer(started))
    }
}
