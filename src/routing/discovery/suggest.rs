//! Finds the group that a resource's name was probably meant to have.

use super::{CachedGroup, Discovery, Freshness, group_names};
use crate::{
    model::{Binding, ClusterScope, Crd, Error, GroupKey, Resource, Result},
    wire::transport::{Request, Transport},
};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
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
        let serves = |cached: &CachedGroup| (!cached.versions(plural).is_empty(), Freshness::Full);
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
    #[derive(Deserialize)]
    struct Page<T> {
        items: Vec<T>,
    }
    let first =
        |resource| Ok::<_, Error>(Request::of(scope, &resource)?.param("limit", DEFINITIONS));
    let max_bytes = transport.limits.page_bytes;
    let crds: Page<Crd> = transport.json(&first(Crd::api()?)?, max_bytes).await?;
    let bindings: Page<Binding> = transport
        .json(&first(Binding::resource()?)?, max_bytes)
        .await?;
    let defined = crds.items.iter().filter_map(Crd::resource);
    let all = defined.chain(bindings.items.iter().flat_map(Binding::resources));
    let named = all.filter(|resource| resource.plural() == plural);
    Ok(named.map(|resource| resource.group().to_owned()).collect())
}
