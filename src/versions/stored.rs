//! The version that each object is stored at, which only a shard's wildcard tells, and only to its
//! admin.

use super::{
    api::WorkspaceApi,
    definition::version_of,
    managed_fields::ManagedAt,
    settle::{failure, settle},
};
use crate::{
    Client, ClusterFilter, ClusterName, Full, Informer, Object, Resource, Result, Source, State,
};
use std::time::Duration;
use tokio::time::timeout;

pub(super) const ANNOTATION: &str = "kcp.io/original-api-version";
const CATCH_UP: Duration = Duration::from_secs(5);

/// The metadata informer on the shards' wildcards, if this user may have one.
#[derive(Default)]
pub(super) struct StoredVersions(Option<Informer>);

pub(super) struct ObjectState {
    pub(super) listed: Full<ManagedAt>,
    /// `None` where it is unknown.
    pub(super) stored: Option<String>,
}

impl ObjectState {
    pub(super) fn object(&self) -> &Object {
        self.listed.object()
    }

    /// A workspace's own list shows the annotation only if somebody has stored it.
    pub(super) fn has_persisted_annotation(&self) -> bool {
        self.object().annotation(ANNOTATION).is_some()
    }
}

impl StoredVersions {
    pub(super) async fn start(client: &Client, resource: &Resource) -> Result<Self> {
        let client = match client.source_workspace() {
            None => client.clone(),
            Some(only) if only.cluster().is_implicit() => return Ok(Self(None)),
            Some(only) => {
                let Ok(only) = only.resolve().await else {
                    return Ok(Self(None));
                };
                let filter = ClusterFilter::new(move |cluster| cluster == only.cluster());
                let shard = client.with_source(Source::wildcard())?;
                shard.with_cluster_filter(filter)
            }
        };
        let informer = client.informer(resource.group_resource());
        let informer = informer.drop_annotations(["*"]).start()?;
        let status = settle(&informer).await;
        let is_refused = !status.has_synced() && is_refusal(status.state());
        Ok(Self((!is_refused).then_some(informer)))
    }

    /// Whether the shard tells this user of all objects of the workspace. An error says why it does
    /// not just now.
    pub(super) fn covers(&self, api: &WorkspaceApi) -> Result<bool> {
        let Some(status) = self.0.as_ref().map(Informer::status) else {
            return Ok(false);
        };
        let mut endpoints = status.endpoints();
        let shard = endpoints.find(|(endpoint, _)| *endpoint == api.workspace.endpoint());
        match shard.map_or(status.state(), |(_, state)| state) {
            State::Synced => Ok(status.conflicts().next().is_none()),
            state if is_refusal(state) => Ok(false),
            state => Err(failure(state).context("ask the shard for the stored versions")),
        }
    }

    /// Adds what the shard says to each object of a workspace's live list.
    pub(super) async fn of(&self, listed: Vec<Full<ManagedAt>>) -> Vec<ObjectState> {
        let mut is_current = false;
        if let Some(informer) = self.0.as_ref().filter(|it| it.status().has_synced())
            && let Some(newest) = listed.iter().max_by_key(|it| sequence(it.object()))
        {
            let caught_up = timeout(CATCH_UP, informer.caught_up(newest.object())).await;
            is_current = caught_up.is_ok() && informer.status().is_complete();
        }
        let state = |listed: Full<ManagedAt>| {
            let seen = self.seen(listed.object());
            // It has been deleted since the list.
            if seen.is_none() && is_current {
                return None;
            }
            let mut state = ObjectState {
                listed,
                stored: None,
            };
            if !state.has_persisted_annotation() {
                let seen = seen.filter(|seen| sequence(seen) >= sequence(state.object()));
                state.stored = seen.as_ref().and_then(claimed_version);
            }
            Some(state)
        };
        listed.into_iter().filter_map(state).collect()
    }

    /// Whether the shard has told of a later write to `object`.
    pub(super) fn has_changed(&self, object: &Object) -> bool {
        self.seen(object)
            .is_some_and(|seen| sequence(&seen) > sequence(object))
    }

    /// What the shard's annotations say of a workspace, unchecked; `None` without a shard's admin.
    pub(super) fn claimed(&self, cluster: &ClusterName) -> Option<Vec<Option<String>>> {
        let informer = self.0.as_ref();
        let informer = informer.filter(|it| it.status().is_complete() && !cluster.is_path())?;
        let objects = informer.store().in_cluster(cluster);
        Some(objects.iter().map(claimed_version).collect())
    }

    fn seen(&self, object: &Object) -> Option<Object> {
        let store = self.0.as_ref()?.store();
        // The store's keys have the cluster's name even if the source is a path.
        let cluster = object.annotation("kcp.io/cluster")?.parse().ok()?;
        let seen = store.find(&cluster, object.namespace(), object.name());
        seen.filter(|seen| seen.uid() == object.uid())
    }
}

fn is_refusal(state: &State) -> bool {
    state.error().is_some_and(|error| !error.is_retryable())
}

fn claimed_version(seen: &Object) -> Option<String> {
    let version = version_of(seen.original_api_version()?);
    seen.resource().clone().with_version(version).ok()?;
    Some(version.to_owned())
}

/// resourceVersions of one shard are ordered.
fn sequence(object: &Object) -> u64 {
    object.resource_version().parse().unwrap_or(0)
}
