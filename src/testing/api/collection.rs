//! The objects that a request addresses.

use std::sync::Arc;

use serde_json::Value;

use super::selector::Selector;
use crate::testing::error::{Cause, Error, Result};
use crate::testing::json::Json;
use crate::testing::state::builtin::{self, Name};
use crate::testing::state::definition::{Definition, GroupResource};
use crate::testing::state::store::{Key, Scope, Stored};
use crate::testing::state::tenancy::Hook;
use crate::testing::state::world::{ShardId, World};

/// One resource at one version, in one logical cluster or in all of a shard.
#[derive(Clone)]
pub(crate) struct Collection {
    pub(crate) shard: ShardId,
    pub(crate) definition: Arc<Definition>,
    pub(crate) version: String,
    /// `None` under `/clusters/*`.
    pub(crate) cluster: Option<String>,
    /// Empty for all namespaces, and for a cluster-scoped resource.
    pub(crate) namespace: String,
    /// A shard's wildcard partial-metadata read: every CRD and identity of this name, unconverted.
    pub(crate) mixed: bool,
    /// A mixed read from kcp's watch cache, which knows only the kind and scope of `definition`.
    pub(crate) cached: bool,
    pub(crate) forwarded: Option<Forwarded>,
}

/// What a virtual workspace adds to a request before it forwards it to the shard.
#[derive(Clone, Default)]
pub(crate) struct Forwarded {
    /// Other objects seem not to exist.
    pub(crate) visible: Selector,
    /// The selector of the consumer's claim, which written and deleted objects must match. Null for no claim.
    pub(crate) claim_selector: Value,
    /// The initializer or terminator whose URL this is.
    pub(crate) hook: Option<Box<(Hook, String)>>,
}

impl Collection {
    /// The resource in one cluster, at its storage version.
    pub(crate) fn new(shard: ShardId, cluster: &str, definition: &Arc<Definition>) -> Self {
        Self {
            shard,
            definition: definition.clone(),
            version: definition.storage.clone(),
            cluster: Some(cluster.into()),
            namespace: String::new(),
            mixed: false,
            cached: false,
            forwarded: None,
        }
    }

    pub(crate) fn builtin(shard: ShardId, cluster: &str, name: Name) -> Self {
        Self::new(shard, cluster, builtin::definition(name))
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self.clone()
        }
    }

    pub(crate) fn resource(&self) -> &GroupResource {
        &self.definition.resource
    }

    pub(crate) fn is(&self, name: Name) -> bool {
        self.resource().parts() == name
    }

    pub(crate) fn cluster(&self) -> &str {
        self.cluster.as_deref().unwrap_or("*")
    }

    pub(crate) fn api_version(&self) -> String {
        self.definition.api_version(&self.version)
    }

    pub(crate) fn has_status(&self) -> bool {
        self.definition
            .version(&self.version)
            .is_some_and(|v| v.status)
    }

    pub(crate) fn key(&self, name: &str) -> Key {
        Key {
            identity: self.definition.identity.clone(),
            cluster: self.cluster().into(),
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }

    /// The keys to read, narrowed by a field selector's exact namespace and name.
    ///
    /// kcp narrows under `*` too, where the narrower key lacks the cluster and so matches nothing.
    pub(crate) fn scope(&self, namespace: Option<&str>, name: Option<&str>) -> Scope {
        let namespace = match (self.definition.namespaced, self.namespace.as_str()) {
            (false, _) => name.map(|_| ""),
            (true, "") => namespace,
            (true, own) => Some(own),
        };
        Scope {
            identity: (!self.mixed).then(|| self.definition.identity.clone()),
            cluster: namespace.map_or(self.cluster.clone(), |_| Some(self.cluster().into())),
            namespace: namespace.map(Into::into),
            name: namespace.and(name).map(Into::into),
        }
    }

    /// The watch cache drops objects of another kind, and those without the namespace that it expects.
    pub(crate) fn shows(&self, object: &Stored) -> bool {
        !self.cached
            || object.value["kind"] == self.definition.kind
                && !(self.definition.namespaced && object.key.namespace.is_empty())
    }

    /// Puts objects in the watch cache's order. One that expects no namespaces keeps one of several namesakes.
    pub(crate) fn arrange(&self, objects: &mut Vec<Arc<Stored>>) {
        if self.cached {
            let key = |object: &Arc<Stored>| {
                let Key {
                    cluster,
                    namespace,
                    name,
                    ..
                } = object.key.clone();
                (
                    cluster,
                    self.definition.namespaced.then_some(namespace),
                    name,
                )
            };
            objects.sort_by_cached_key(key);
            objects.dedup_by_key(|object| key(object));
        }
    }

    pub(crate) fn objects<'a>(
        &self,
        world: &'a World,
    ) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
        world.shards[self.shard]
            .store
            .scan(self.resource(), self.scope(None, None))
    }

    pub(crate) fn find(&self, world: &World, name: &str) -> Option<Arc<Stored>> {
        world.shards[self.shard]
            .store
            .get(self.resource(), &self.key(name))
            .cloned()
    }

    /// Like `find`, but an object that a virtual workspace hides is an error.
    pub(crate) fn find_visible(&self, world: &World, name: &str) -> Result<Option<Arc<Stored>>> {
        match (self.find(world, name), &self.forwarded) {
            (Some(object), Some(forwarded)) if !forwarded.visible.matches(&object.value) => {
                Err(self.not_found(name))
            }
            (found, _) => Ok(found),
        }
    }

    pub(crate) fn get(&self, world: &World, name: &str) -> Result<Arc<Stored>> {
        self.find_visible(world, name)?
            .ok_or_else(|| self.not_found(name))
    }

    pub(crate) fn check_claim_selector(&self, object: &Value) -> Result<()> {
        let selects = |forwarded: &Forwarded| {
            Selector::of_claim(&forwarded.claim_selector).is_some_and(|s| s.matches(object))
        };
        if self.forwarded.as_ref().is_none_or(selects) {
            return Ok(());
        }
        Err(self.forbidden(object.meta("name"), "object does not match required labels"))
    }

    pub(crate) fn not_found(&self, name: &str) -> Error {
        Error::not_found(&self.resource().group, &self.resource().plural, name)
    }

    pub(crate) fn conflict(&self, name: &str, why: &str) -> Error {
        Error::conflict(&self.resource().group, &self.resource().plural, name, why)
    }

    pub(crate) fn forbidden(&self, name: &str, why: &str) -> Error {
        Error::forbidden(&self.resource().group, &self.resource().plural, name, why)
    }

    pub(crate) fn invalid(&self, name: &str, causes: &[Cause]) -> Error {
        Error::invalid(&self.resource().group, &self.definition.kind, name, causes)
    }
}
