//! The resources that have been found behind a source's endpoints.

use crate::{
    cache::watch::State,
    model::{Endpoint, Error, Resource},
};
use std::collections::BTreeMap;
use tokio::sync::watch;

/// Decides who gets an informer when there are too many; lower is first.
pub(super) type Rank = usize;

/// The result of one way of looking at one endpoint. After a failure it is the last known.
#[derive(Clone, Debug, Default)]
pub(super) struct DiscoveryResult {
    pub(super) state: State,
    pub(super) resources: BTreeMap<Resource, Rank>,
    pub(super) problems: Vec<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DiscoveryMethod {
    Discovery,
    Crds,
    Bindings,
}

pub(super) type DiscoveredResources = BTreeMap<(Endpoint, DiscoveryMethod), DiscoveryResult>;

/// One result's place among the others, which it gives up when it is dropped.
pub(super) struct ResultSlot {
    discovered: watch::Sender<DiscoveredResources>,
    key: (Endpoint, DiscoveryMethod),
}

impl ResultSlot {
    pub(super) fn new(
        discovered: &watch::Sender<DiscoveredResources>,
        endpoint: &Endpoint,
        method: DiscoveryMethod,
    ) -> Self {
        let key = (endpoint.clone(), method);
        discovered.send_modify(|discovered| {
            drop(discovered.insert(key.clone(), DiscoveryResult::default()))
        });
        Self {
            discovered: discovered.clone(),
            key,
        }
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.key.0
    }

    pub(super) fn write(&self, change: impl FnOnce(&mut DiscoveryResult)) {
        self.discovered
            .send_modify(|discovered| discovered.get_mut(&self.key).map_or((), change));
    }
}

impl Drop for ResultSlot {
    fn drop(&mut self) {
        self.discovered
            .send_modify(|discovered| drop(discovered.remove(&self.key)));
    }
}
