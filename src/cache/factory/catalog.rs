//! What the surveys of a source's endpoints have found.

use crate::{
    cache::watch::State,
    model::{Endpoint, Error, Resource},
};
use std::collections::BTreeMap;
use tokio::sync::watch;

/// Decides who gets an informer when there are too many; lower is first.
pub(super) type Rank = usize;

/// The findings of one way of looking at one endpoint. After a failure they are the last known.
#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    pub(super) state: State,
    pub(super) resources: BTreeMap<Resource, Rank>,
    pub(super) problems: Vec<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Method {
    Discovery,
    Crds,
    Bindings,
}

pub(super) type Catalog = BTreeMap<(Endpoint, Method), Findings>;

/// One survey's place in the catalog, which it gives up when it is dropped.
pub(super) struct Page {
    catalog: watch::Sender<Catalog>,
    key: (Endpoint, Method),
}

impl Page {
    pub(super) fn new(
        catalog: &watch::Sender<Catalog>,
        endpoint: &Endpoint,
        method: Method,
    ) -> Self {
        let key = (endpoint.clone(), method);
        catalog.send_modify(|catalog| drop(catalog.insert(key.clone(), Findings::default())));
        Self {
            catalog: catalog.clone(),
            key,
        }
    }

    pub(super) fn write(&self, change: impl FnOnce(&mut Findings)) {
        self.catalog
            .send_modify(|catalog| catalog.get_mut(&self.key).map_or((), change));
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.catalog
            .send_modify(|catalog| drop(catalog.remove(&self.key)));
    }
}
