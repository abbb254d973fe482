//! The informers of one source, so that equal ones are shared.

use super::{
    handle::{Informer, Running},
    lanes::Endpoints,
    status::Status,
    supervisor::Supervisor,
};
use crate::{
    cache::{
        store::Cache,
        watch::{ClusterFilter, Context, Spec},
    },
    model::{ClusterScope, Error, ErrorKind, Item, Result},
};
use parking_lot::Mutex;
use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, Weak},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

type AnyRunning = Weak<dyn Any + Send + Sync>;

pub(crate) struct Registry {
    pub(crate) context: Context,
    lanes: Arc<LazyEndpoints>,
    cluster_filters: Vec<ClusterFilter>,
    running: Mutex<HashMap<(TypeId, Spec), AnyRunning>>,
}

/// A source's endpoints are followed only while an informer needs them.
struct LazyEndpoints {
    start: Box<dyn Fn() -> Endpoints + Send + Sync>,
    running: Mutex<Weak<Endpoints>>,
}

impl Registry {
    pub(crate) fn new(
        context: Context,
        start: impl Fn() -> Endpoints + Send + Sync + 'static,
    ) -> Arc<Self> {
        let lanes = Arc::new(LazyEndpoints {
            start: Box::new(start),
            running: Mutex::default(),
        });
        Arc::new(Self {
            context,
            lanes,
            cluster_filters: Vec::new(),
            running: Mutex::default(),
        })
    }

    pub(crate) fn for_scope(context: Context, scope: ClusterScope) -> Arc<Self> {
        Self::new(context.clone(), move || {
            Endpoints::fixed(&context, scope.clone())
        })
    }

    /// The same source, with informers of its own that hold only what `filter` keeps.
    pub(crate) fn filtered(&self, filter: ClusterFilter) -> Arc<Self> {
        let cluster_filters = self
            .cluster_filters
            .iter()
            .cloned()
            .chain([filter])
            .collect();
        Arc::new(Self {
            context: self.context.clone(),
            lanes: self.lanes.clone(),
            cluster_filters,
            running: Mutex::default(),
        })
    }

    /// The source's views. Fails outside a tokio runtime.
    pub(crate) fn lanes(&self) -> Result<Arc<Endpoints>> {
        tokio::runtime::Handle::try_current().map_err(|_| {
            Error::new(
                ErrorKind::Config,
                "an informer must be started inside a tokio runtime",
            )
        })?;
        let mut running = self.lanes.running.lock();
        Ok(running.upgrade().unwrap_or_else(|| {
            let lanes = Arc::new((self.lanes.start)());
            *running = Arc::downgrade(&lanes);
            lanes
        }))
    }

    pub(crate) fn informer<T: Item>(&self, spec: Spec) -> Result<Informer<T>> {
        let lanes = self.lanes()?;
        let key = (TypeId::of::<T>(), spec.clone());
        let mut running = self.running.lock();
        if let Some(shared) = running
            .get(&key)
            .and_then(|shared| shared.upgrade()?.downcast().ok())
        {
            return Ok(Informer(shared));
        }
        let supervisor = Supervisor {
            context: self.context.clone(),
            spec,
            cluster_filters: self.cluster_filters.clone(),
            cache: Cache::<T>::new(),
            status: watch::Sender::new(Status::default()),
        };
        let started = Arc::new(Running {
            resource: supervisor.spec.resource.clone(),
            cache: supervisor.cache.clone(),
            status: supervisor.status.clone(),
            _supervisor: AbortOnDropHandle::new(tokio::spawn(supervisor.run(lanes))),
        });
        running.retain(|_, other| other.strong_count() > 0);
        running.insert(key, Arc::downgrade(&started) as AnyRunning);
        Ok(Informer(started))
    }
}
