//! The informers of each resource, on both sides.

use super::{
    bindings::Bindings,
    body::LAST_APPLIED,
    resource::{Direction, RelatedField, SyncConfig},
    target::TargetCluster,
    timers::GracePeriods,
};
use crate::{Client, Clusters, Full, Index, Informer, Object, Resource, Result, State};
use serde_json::Value;

/// Everything that a running syncer knows.
pub(super) struct SyncState {
    pub(super) client: Client,
    pub(super) target: TargetCluster,
    pub(super) bindings: Bindings,
    pub(super) synced: Vec<SyncedInformers>,
    pub(super) related: Vec<RelatedInformers>,
    /// `None` if the copies of clusters that have left are kept.
    pub(super) clusters: Option<Clusters>,
    pub(super) departures: GracePeriods,
}

/// The informers of a synced resource.
pub(super) struct SyncedInformers {
    pub(super) config: SyncConfig,
    pub(super) sources: Informer,
    pub(super) copies: Informer,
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
        Ok(Self {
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

    /// Whether the stores are about to fill, so that live reads for what they lack are wasted.
    pub(super) fn is_listing(&self) -> bool {
        let indexed = self.index.iter().map(|it| it.informer.status());
        let mut statuses = indexed.chain([self.sources.status()]);
        statuses.any(|status| matches!(status.state(), State::Syncing))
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
