//! What the CRDs and APIBindings behind an endpoint tell a reflector that waits for its API.

use super::target::Subscription;
use crate::model::Resource;
use std::collections::HashMap;

#[derive(Debug, Default)]
pub(crate) struct Definitions {
    /// Whether they have been read, or tried.
    pub(crate) has_settled: bool,
    /// Whether all are known, so that a custom resource without one is not served.
    pub(crate) is_complete: bool,
    revision: u64,
    /// How many definitions each resource has, and the revision at which it last got one.
    by_resource: HashMap<Resource, (usize, u64)>,
}

impl Definitions {
    /// One CRD or APIBinding has come, gone or changed.
    pub(crate) fn replace(&mut self, old: &[Resource], new: &[Resource]) {
        self.revision += 1;
        for resource in new {
            let (count, revision) = self.by_resource.entry(resource.clone()).or_default();
            (*count, *revision) = (*count + 1, self.revision);
        }
        for resource in old {
            if let Some((count @ 2.., revision)) = self.by_resource.remove(resource) {
                self.by_resource
                    .insert(resource.clone(), (count - 1, revision));
            }
        }
    }

    /// `None` if nothing defines `resource`. Otherwise it changes when a new list may succeed.
    fn revision_of(&self, resource: &Resource) -> Option<u64> {
        if self.is_complete {
            Some(self.by_resource.get(resource)?.1)
        } else {
            Some(self.revision)
        }
    }
}

pub(crate) type Subscribe = Box<dyn Fn() -> Subscription<Definitions> + Send + Sync>;

/// Follows the definitions of one resource.
pub(super) struct DefinitionWatch {
    definitions: Subscription<Definitions>,
    resource: Resource,
    seen: Option<u64>,
}

impl DefinitionWatch {
    pub(super) async fn start(subscribe: &Subscribe, resource: Resource) -> Self {
        let mut definitions = subscribe();
        let settled = definitions.value.wait_for(|all| all.has_settled).await;
        let seen = settled.map_or(Some(0), |all| all.revision_of(&resource));
        Self {
            definitions,
            resource,
            seen,
        }
    }

    pub(super) fn is_undefined(&self) -> bool {
        self.definitions
            .value
            .borrow()
            .revision_of(&self.resource)
            .is_none()
    }

    /// Cancel-safe.
    pub(super) async fn changed(&mut self) {
        let now = |all: &Definitions| all.revision_of(&self.resource);
        let changed = self.definitions.value.wait_for(|all| now(all) != self.seen);
        match changed.await.map(|all| now(&all)) {
            Ok(now) => self.seen = now,
            Err(_) => std::future::pending().await,
        }
    }
}
