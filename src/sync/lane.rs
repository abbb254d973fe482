//! The informers of each resource, on both sides.

use super::{
    body::LAST_APPLIED,
    format::Format,
    resource::{Direction, Reference, Rules},
};
use crate::{Client, Full, Index, Informer, Object, Resource, Result, State};
use serde_json::Value;

/// A synced resource.
pub(super) struct Lane {
    pub(super) rules: Rules,
    pub(super) sources: Informer,
    pub(super) copies: Informer,
    /// Only if the resource has related objects.
    pub(super) namers: Option<Namers>,
}

/// Whole copies, indexed by the related objects that they name.
pub(super) struct Namers {
    pub(super) informer: Informer<Full<Value>>,
    index: Index<Full<Value>>,
}

/// A resource of related objects.
pub(super) struct RelatedLane {
    pub(super) above: Informer,
    pub(super) below: Informer,
    pub(super) travels_up: bool,
}

/// A related object, as the copies in one namespace of the target name it.
#[derive(Clone, Copy)]
pub(super) struct Mention<'a> {
    pub(super) direction: Direction,
    pub(super) resource: &'a Resource,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
}

impl Mention<'_> {
    fn term(&self) -> String {
        let resource = self.resource.group_resource();
        let (direction, namespace, name) = (self.direction, self.namespace, self.name);
        format!("{direction:?}/{resource}/{namespace}/{name}")
    }

    pub(super) fn is_in(&self, object: &Value, references: &[Reference]) -> bool {
        terms(object, self.namespace, references).contains(&self.term())
    }
}

fn terms(object: &Value, namespace: &str, references: &[Reference]) -> Vec<String> {
    let mut terms = Vec::new();
    for reference in references {
        let mention = |name| Mention {
            direction: reference.direction,
            resource: &reference.resource,
            namespace,
            name,
        };
        terms.extend(reference.names(object).map(|name| mention(name).term()));
    }
    terms.sort();
    terms.dedup();
    terms
}

impl Lane {
    pub(super) fn start(
        source: &Client,
        target: &Client,
        format: &Format,
        rules: Rules,
    ) -> Result<Self> {
        let selector = format.selector()?;
        let below = || (target.informer(rules.resource.group_resource())).labels(selector.clone());
        let mut namers = None;
        if !rules.references.is_empty() {
            let (informer, references) = (below().full().start()?, rules.references.clone());
            let index = informer.store().index(move |copy: &Full<Value>| {
                let namespace = copy.object().namespace();
                namespace.map_or_else(Vec::new, |namespace| terms(copy, namespace, &references))
            });
            namers = Some(Namers { informer, index });
        }
        let above = source.informer(&rules.resource);
        Ok(Self {
            sources: above.drop_annotations([LAST_APPLIED]).start()?,
            copies: below().start()?,
            namers,
            rules,
        })
    }

    /// The cached copies that name a related object.
    pub(super) fn naming(&self, mention: Mention<'_>) -> Vec<Object> {
        let namers = self.namers.iter();
        let copies = namers.flat_map(|namers| namers.index.get(&mention.term()));
        copies.map(|copy| copy.object().clone()).collect()
    }

    /// Whether the stores are about to fill, so that live reads for what they lack are wasted.
    pub(super) fn is_listing(&self) -> bool {
        let namers = self.namers.iter().map(|namers| namers.informer.status());
        let mut statuses = namers.chain([self.sources.status()]);
        statuses.any(|status| matches!(status.state(), State::Syncing))
    }
}

impl RelatedLane {
    pub(super) fn start(
        source: &Client,
        target: &Client,
        format: &Format,
        resource: &Resource,
        travels_up: bool,
    ) -> Result<Self> {
        let mut below = target.informer(resource.group_resource());
        if !travels_up {
            below = below.labels(format.selector()?);
        }
        let above = source.informer(resource);
        Ok(Self {
            above: above.drop_annotations([LAST_APPLIED]).start()?,
            below: below.drop_annotations([LAST_APPLIED]).start()?,
            travels_up,
        })
    }
}
