//! Reads discovery documents. kcp has no aggregated discovery, so these are the legacy ones.

use super::api::{GroupApi, Inner, ServedApi};
use crate::{
    model::{ClusterScope, Error, ErrorKind, Resource, Result, syntax},
    wire::{
        readiness::Readiness,
        transport::{Request, Transport},
    },
};
use futures_util::{StreamExt, TryStreamExt, stream};
use kube::core::Version;
use serde::{Deserialize, de::DeserializeOwned};
use std::{cmp::Reverse, sync::Arc};

const VERSIONS_AT_ONCE: usize = 4;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ApiGroup {
    name: String,
    versions: Option<Vec<GroupVersion>>,
    preferred_version: Option<GroupVersion>,
}

#[derive(Deserialize)]
struct GroupVersion {
    version: String,
}

#[derive(Deserialize)]
struct ApiGroupList {
    kind: String,
    groups: Option<Vec<ApiGroup>>,
}

#[derive(Deserialize)]
struct ApiResourceList {
    kind: String,
    resources: Option<Vec<ApiResource>>,
}

#[derive(Deserialize)]
struct ApiResource {
    name: String,
    kind: String,
    #[serde(default)]
    namespaced: bool,
    verbs: Option<Vec<String>>,
}

/// The names of all groups that `scope` serves, the core group first.
pub(crate) async fn group_names(
    transport: &Transport,
    scope: &ClusterScope,
) -> Result<Vec<String>> {
    let request = Request::groups(scope)?;
    let list: Result<ApiGroupList> = transport
        .json(&request, transport.limits.discovery_bytes)
        .await;
    let list = list.map_err(|error| error.context(format_args!("discover the APIs of {scope}")))?;
    expect_kind(&list.kind, "APIGroupList")?;
    let names = list.groups.into_iter().flatten().map(|group| group.name);
    Ok(sorted(names.chain([String::new()]).collect()))
}

/// What `scope` serves in `group`; nothing if the group is unknown there.
pub(super) async fn group(
    transport: &Transport,
    scope: &ClusterScope,
    group: &str,
) -> Result<GroupApi> {
    let versions = stream::iter(versions(transport, scope, group).await?);
    let lists =
        versions.map(|version| async move { resources(transport, scope, group, &version).await });
    let apis: Vec<ServedApi> = lists.buffered(VERSIONS_AT_ONCE).try_concat().await?;
    // While kcp starts, it denies groups that it will serve. A shard's wildcard always does.
    if apis.is_empty()
        && !scope.is_shard_wildcard()
        && let Readiness::Starting(error) = Readiness::of(transport, &scope.endpoint).await
    {
        return Err(error);
    }
    Ok(GroupApi::new(apis))
}

/// A group's versions, most preferred first.
async fn versions(transport: &Transport, scope: &ClusterScope, group: &str) -> Result<Vec<String>> {
    if group.is_empty() {
        return Ok(vec!["v1".to_owned()]);
    }
    let Some(document) =
        document::<ApiGroup>(transport, Request::discovery(scope, group, None)?).await?
    else {
        return Ok(Vec::new());
    };
    let preferred = document
        .preferred_version
        .map(|preferred| preferred.version);
    let listed = document
        .versions
        .into_iter()
        .flatten()
        .map(|listed| listed.version);
    let mut versions: Vec<String> = listed
        .filter(|version| syntax::is_dns_label(version))
        .collect();
    versions.sort_by_cached_key(|version| {
        (
            preferred.as_ref() != Some(version),
            Reverse(Version::parse(version).priority()),
        )
    });
    versions.dedup();
    Ok(versions)
}

async fn resources(
    transport: &Transport,
    scope: &ClusterScope,
    group: &str,
    version: &str,
) -> Result<Vec<ServedApi>> {
    let Some(list) =
        document::<ApiResourceList>(transport, Request::discovery(scope, group, Some(version))?)
            .await?
    else {
        return Ok(Vec::new());
    };
    expect_kind(&list.kind, "APIResourceList")?;
    let (subresources, resources): (Vec<_>, Vec<_>) = list
        .resources
        .into_iter()
        .flatten()
        .partition(|listed| listed.name.contains('/'));
    let served = resources.into_iter().filter_map(|listed| {
        // A name that could not be put into a URL is one that nobody can ask us for.
        let resource = Resource::new(group, &listed.name)
            .ok()?
            .with_version(version)
            .ok()?;
        let own = subresources
            .iter()
            .filter_map(|sub| sub.name.strip_prefix(&listed.name)?.strip_prefix('/'));
        Some(ServedApi(Arc::new(Inner {
            resource,
            kind: listed.kind,
            namespaced: listed.namespaced,
            verbs: sorted(listed.verbs.unwrap_or_default()),
            subresources: sorted(own.map(str::to_owned).collect()),
        })))
    });
    Ok(served.collect())
}

/// A virtual workspace lists in random order and with repeats; equal APIs must compare equal.
fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names.dedup();
    names
}

async fn document<T: DeserializeOwned>(
    transport: &Transport,
    request: Request,
) -> Result<Option<T>> {
    let max_bytes = transport.limits.discovery_bytes;
    match transport.json(&request, max_bytes).await {
        Err(error) if error.kind() == ErrorKind::NotServed => Ok(None),
        read => read.map(Some),
    }
}

/// Keeps a foreign document from passing as "serves nothing".
fn expect_kind(kind: &str, expected: &str) -> Result<()> {
    if kind == expected {
        return Ok(());
    }
    Err(Error::decode(format!(
        "discovery answered with something other than an {expected}"
    )))
}
