//! Finds a shard's custom resources, which its wildcard discovery lacks, in the CRDs and
//! APIBindings of all its workspaces.

use super::{
    catalog::{Page, Rank},
    selection::Selection,
};
use crate::{
    cache::{
        informer::{InformerBuilder, Registry},
        store::Event,
        watch::{Context, State},
    },
    model::{Binding, ClusterName, ClusterScope, Full, GroupKey, Resource, Result},
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, de::DeserializeOwned};
use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

/// Changes are gathered for this long, since each look goes over all definitions.
const PACE: Duration = Duration::from_millis(100);
const CUSTOM_RESOURCE_VERBS: [&str; 8] = [
    "create",
    "delete",
    "deletecollection",
    "get",
    "list",
    "patch",
    "update",
    "watch",
];

/// An object that makes its workspace serve resources.
pub(super) trait Definition: DeserializeOwned + Send + Sync + 'static {
    fn resource() -> Result<Resource>;

    fn defines(&self) -> Vec<Resource>;
}

#[derive(Deserialize)]
pub(super) struct Crd {
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    #[serde(default)]
    group: String,
    names: CrdNames,
}

#[derive(Deserialize)]
struct CrdNames {
    plural: String,
}

impl Definition for Crd {
    fn resource() -> Result<Resource> {
        "customresourcedefinitions.v1.apiextensions.k8s.io".parse()
    }

    /// From the spec, because a bound CRD is named after its schema's UID.
    fn defines(&self) -> Vec<Resource> {
        Vec::from_iter(Resource::new(&self.spec.group, &self.spec.names.plural))
    }
}

impl Definition for Binding {
    fn resource() -> Result<Resource> {
        Binding::resource()
    }

    fn defines(&self) -> Vec<Resource> {
        self.resources().collect()
    }
}

/// Runs until it is dropped.
pub(super) async fn survey<D: Definition>(
    context: &Context,
    scope: &ClusterScope,
    selection: &Selection,
    page: Page,
) {
    let registry = Registry::for_scope(context.clone(), scope.clone());
    let informer = match InformerBuilder::<Full<D>>::new(&registry, D::resource())
        .drop_annotations(["*"])
        .start()
    {
        Ok(informer) => informer,
        Err(error) => {
            page.write(|findings| findings.state = State::Failing(error));
            return std::future::pending().await;
        }
    };
    let changes = stream::select(
        informer.subscribe().map(Some),
        informer.statuses().map(|_| None),
    );
    let mut changes = changes.ready_chunks(1 << 14);
    let mut has_synced = false;
    while let Some(events) = changes.next().await {
        for event in events.into_iter().flatten() {
            match &event {
                Event::Synced => has_synced = true,
                Event::Modified { old, .. } => invalidate(context, old),
                _ => {}
            }
            // The first list is no news, and would throw away a warm discovery map.
            event
                .object()
                .filter(|_| has_synced)
                .into_iter()
                .for_each(|definition| invalidate(context, definition));
        }
        let status = informer.status();
        let resources = ranked(informer.store().list(), selection);
        page.write(|findings| {
            findings.resources = resources;
            findings.problems = status
                .undecodable()
                .map(|(_, error)| error.clone())
                .collect();
            findings.state = match status.state() {
                // A server without this API defines nothing by it.
                State::Waiting(_) => State::Synced,
                state => state.clone(),
            };
        });
        tokio::time::sleep(PACE).await;
    }
}

fn invalidate<D: Definition>(context: &Context, definition: &Full<D>) {
    let scope = definition.object().source().scope();
    for resource in definition.defines() {
        context
            .discovery
            .invalidate(&GroupKey::new(&scope, resource.group()));
    }
}

/// Each workspace's oldest API ranks before any workspace's second, so that one tenant with a
/// thousand CRDs cannot use up the factory's informers.
fn ranked<D: Definition>(
    mut definitions: Vec<Full<D>>,
    selection: &Selection,
) -> BTreeMap<Resource, Rank> {
    definitions.sort_by_cached_key(|definition| {
        (
            definition.object().creation_timestamp(),
            definition.object().name().to_owned(),
        )
    });
    let mut counts: HashMap<&ClusterName, Rank> = HashMap::new();
    let mut ranks = BTreeMap::new();
    for definition in &definitions {
        let count = counts.entry(definition.object().cluster()).or_default();
        for resource in definition.defines() {
            if selection.wants(&resource, |verb| CUSTOM_RESOURCE_VERBS.contains(&verb)) {
                *count += 1;
                let rank = ranks.entry(resource).or_insert(*count);
                *rank = (*rank).min(*count);
            }
        }
    }
    ranks
}
