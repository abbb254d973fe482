//! The informers of each resource, on both sides.

use super::{
    bindings::Bindings,
    body::LAST_APPLIED,
    brake::DeletionBudget,
    endpoints::SourceEndpoints,
    namespaces::NAMESPACES,
    paths::WorkspacePaths,
    resource::{DeletionPolicy, Direction, RelatedField, SyncConfig},
    target::TargetCluster,
    timers::GracePeriods,
};
use crate::{Client, Full, Index, Informer, Key, Object, Resource, Result, State};
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::HashSet;

/// Everything that a running syncer knows.
pub(super) struct SyncState {
    pub(super) client: Client,
    pub(super) target: TargetCluster,
    pub(super) bindings: Bindings,
    pub(super) paths: WorkspacePaths,
    pub(super) synced: Vec<SyncedInformers>,
    pub(super) related: Vec<RelatedInformers>,
    pub(super) endpoints: SourceEndpoints,
    pub(super) options: DeletionOptions,
    pub(super) departures: GracePeriods,
    pub(super) budget: DeletionBudget,
    /// The copies of each resource, by the brake's label.
    pub(super) held: Vec<Index<Object>>,
    /// The sources without a finalizer that were there when they were last looked at.
    pub(super) seen: Mutex<HashSet<Key>>,
    /// The sources that a shard still lists, though their workspace is proven gone.
    pub(super) stranded: Mutex<HashSet<Key>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DeletionOptions {
    pub(super) policy: DeletionPolicy,
    pub(super) keep_departed: bool,
    pub(super) remove_revoked: bool,
}

/// The informers of a synced resource.
pub(super) struct SyncedInformers {
    pub(super) config: SyncConfig,
    pub(super) sources: Informer,
    pub(super) copies: Informer,
    /// The tenants' namespaces, if the filter reads their labels.
    pub(super) namespaces: Option<Informer>,
    /// Only if the resource has related objects.
    pub(super) index: Option<RelatedIndex>,
}

/// Whole copies, indexed by the related objects that they name.
pub(super) struct RelatedIndex {
    pub(super) informer: Informer<Full<Value>>,
    by_ref: Index<Full<Value>>,
}

/// The informers of a resource of related objects.
pub(super) struct RelatedInformers {
    pub(super) upstream: Informer,
    pub(super) downstream: Informer,
    pub(super) travels_up: bool,
}

/// A related object, as the copies in one namespace of the target name it.
#[derive(Clone, Copy)]
pub(super) struct RelatedRef<'a> {
    pub(super) direction: Direction,
    pub(super) resource: &'a Resource,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
}

impl RelatedRef<'_> {
    fn term(&self) -> String {
        let resource = self.resource.group_resource();
        let (direction, namespace, name) = (self.direction, self.namespace, self.name);
        format!("{direction:?}/{resource}/{namespace}/{name}")
    }

    pub(super) fn is_in(&self, object: &Value, fields: &[RelatedField]) -> bool {
        terms(object, self.namespace, fields).contains(&self.term())
    }
}

fn terms(object: &Value, namespace: &str, fields: &[RelatedField]) -> Vec<String> {
    let mut terms = Vec::new();
    for field in fields {
        let related_ref = |name| RelatedRef {
            direction: field.direction,
            resource: &field.resource,
            namespace,
            name,
        };
        terms.extend(field.names(object).map(|name| related_ref(name).term()));
    }
    terms.sort();
    terms.dedup();
    terms
}

impl SyncedInformers {
    pub(super) fn start(
        source: &Client,
        target: &TargetCluster,
        config: SyncConfig,
    ) -> Result<Self> {
        let (resource, selector) = (config.resource.group_resource(), target.format.selector()?);
        let downstream = || target.client.informer(&resource).labels(selector.clone());
        let mut index = None;
        if !config.fields.is_empty() {
            let (informer, fields) = (downstream().full().start()?, config.fields.clone());
            let by_ref = informer.store().index(move |copy: &Full<Value>| {
                let namespace = copy.object().namespace();
                namespace.map_or_else(Vec::new, |namespace| terms(copy, namespace, &fields))
            });
            index = Some(RelatedIndex { informer, by_ref });
        }
        let upstream = source.informer(&config.resource);
        let namespaces = || source.informer(NAMESPACES).drop_annotations(["*"]).start();
        let reads_namespaces = !config.filter.namespace_labels.is_empty();
        Ok(Self {
            namespaces: reads_namespaces.then(namespaces).transpose()?,
            sources: upstream.drop_annotations([LAST_APPLIED]).start()?,
            copies: downstream().start()?,
            index,
            config,
        })
    }

    /// The cached copies that name a related object.
    pub(super) fn referrers(&self, related_ref: RelatedRef<'_>) -> Vec<Object> {
        let copies = (self.index.iter()).flat_map(|it| it.by_ref.get(&related_ref.term()));
        copies.map(|copy| copy.object().clone()).collect()
    }

    /// Whether the stores are about to fill with what lies behind `url`, so that live reads for
    /// what they lack are wasted. Another shard that hangs does not count.
    pub(super) fn is_listing(&self, url: Option<&str>) -> bool {
        let status = self.sources.status();
        let at_url = status.endpoints().find(|(it, _)| Some(it.url()) == url);
        let is_syncing = |state: &State| matches!(state, State::Syncing);
        is_syncing(at_url.map_or(status.state(), |(_, state)| state))
            || self
                .index
                .iter()
                .any(|it| is_syncing(it.informer.status().state()))
    }
}

impl RelatedInformers {
    pub(super) fn start(
        source: &Client,
        target: &TargetCluster,
        resource: &Resource,
        travels_up: bool,
    ) -> Result<Self> {
        let mut downstream = target.client.informer(resource.group_resource());
        if !travels_up {
            downstream = downstream.labels(target.format.selector()?);
        }
        let upstream = source.informer(resource);
        Ok(Self {
            upstream: upstream.drop_annotations([LAST_APPLIED]).start()?,
            downstream: downstream.drop_annotations([LAST_APPLIED]).start()?,
            travels_up,
        })
    }
}
