//! Finds the group that a resource's name was probably meant to have.

use super::{CachedGroup, Discovery, Freshness, group_names};
use crate::{
    model::{ClusterScope, GroupKey, Resource, Result, parse},
    wire::transport::{Request, Transport},
};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// The search is for a message only, so it is kept small.
const TIMEOUT: Duration = Duration::from_secs(5);
const GROUPS: usize = 200;
const GROUPS_AT_ONCE: usize = 8;
const DEFINITIONS: usize = 200;
const SUGGESTIONS: usize = 3;

impl Discovery {
    /// "did you mean widgets.example.io?", for a `resource` without a group that `scope` does not
    /// serve. One with a group costs no request.
    pub(crate) async fn did_you_mean(
        self: &Arc<Self>,
        transport: &Transport,
        scope: &ClusterScope,
        resource: &Resource,
    ) -> Option<String> {
        if !resource.group().is_empty() {
            return None;
        }
        let plural = resource.plural();
        let search = async {
            let mut groups = self.groups_serving(transport, scope, plural).await;
            // A shard's wildcard discovery lacks custom resources.
            if groups.is_empty() && scope.is_shard_wildcard() {
                groups = groups_defining(transport, scope, plural).await.ok()?;
            }
            Some(groups)
        };
        let groups = tokio::time::timeout(TIMEOUT.min(transport.timeout), search)
            .await
            .ok()??;
        let meant = groups
            .iter()
            .filter_map(|group| Resource::new(group, plural).ok());
        let meant: Vec<_> = meant
            .take(SUGGESTIONS)
            .map(|meant| meant.to_string())
            .collect();
        let is_mistake = !meant.is_empty() && !groups.contains("");
        is_mistake.then(|| format!("did you mean {}?", meant.join(" or ")))
    }

    async fn groups_serving(
        self: &Arc<Self>,
        transport: &Transport,
        scope: &ClusterScope,
        plural: &str,
    ) -> BTreeSet<String> {
        let serves = |cached: &CachedGroup| {
            let api = cached.api.as_ref();
            (
                api.is_some_and(|api| !api.versions(plural).is_empty()),
                Freshness::Full,
            )
        };
        let groups = group_names(transport, scope).await.unwrap_or_default();
        let asked = stream::iter(groups).take(GROUPS).map(|group| async move {
            let key = GroupKey::new(scope, &group);
            self.ask(&key, (), serves).await.then_some(group)
        });
        asked
            .buffer_unordered(GROUPS_AT_ONCE)
            .filter_map(std::future::ready)
            .collect()
            .await
    }
}

/// By the first CRDs and bindings of a shard.
async fn groups_defining(
    transport: &Transport,
    scope: &ClusterScope,
    plural: &str,
) -> Result<BTreeSet<String>> {
    let first = async |group, plural, version| {
        let request = Request::collection(scope, &Resource::new(group, plural)?, version, None)?;
        let request = request.param("limit", DEFINITIONS);
        parse::<Value>(
            transport
                .call(&request, transport.limits.page_bytes)
                .await?
                .body(),
        )
    };
    let crds = first("apiextensions.k8s.io", "customresourcedefinitions", "v1").await?;
    let bindings = first("apis.kcp.io", "apibindings", "v1alpha1").await?;
    let specs = elements(&crds["items"]).iter().map(|crd| &crd["spec"]);
    let bound = elements(&bindings["items"])
        .iter()
        .flat_map(|binding| elements(&binding["status"]["boundResources"]));
    let named = specs
        .chain(bound)
        .filter(|entry| entry["names"]["plural"] == plural || entry["resource"] == plural);
    Ok(named
        .filter_map(|entry| Some(entry["group"].as_str()?.to_owned()))
        .collect())
}

fn elements(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
