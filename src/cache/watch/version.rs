//! At which version to read an API, and what to say if it is not served.

use super::options::{WatchContext, WatchSpec};
use crate::{
    model::{
        ClusterName, ClusterScope, EndpointKind, Error, ErrorKind, GroupKey, Item, Resource, Result,
    },
    routing::discovery::{CachedGroup, Freshness},
    wire::{
        list::{Encoding, Query, probe},
        transport::Request,
    },
};

/// The query for the next list. Metadata reads the same at every version, so there a named
/// version is only a preference.
pub(super) async fn query<T: Item>(
    context: &WatchContext,
    scope: &ClusterScope,
    spec: &WatchSpec,
    encoding: Encoding,
) -> Result<Query> {
    let WatchSpec {
        resource, filter, ..
    } = spec;
    if T::FULL && resource.version().is_some() && scope.is_shard_wildcard() {
        return Ok(Query {
            filter: filter.clone(),
            ..Query::all(scope, resource.clone(), encoding)
        });
    }
    let key = GroupKey::new(scope, resource.group());
    let copy = |known: &CachedGroup| (known.clone(), Freshness::Full);
    let known = context.discovery.ask(&key, (), copy).await;
    let (served, failure) = (known.versions(resource.plural()), known.failure.clone());
    let named = resource.version().filter(|named| {
        T::FULL || served.is_empty() || served.iter().any(|api| api.version() == *named)
    });
    let version = match (named.or(served.first().map(|api| api.version())), failure) {
        (Some(version), _) => version,
        (None, Some(failure))
            if !scope.is_shard_wildcard() && failure.kind() != ErrorKind::Forbidden =>
        {
            return Err(failure);
        }
        // A shard's wildcard discovery lacks custom resources, and any version will do for them.
        (None, _) => "v1",
    };
    Ok(Query {
        scope: scope.clone(),
        resource: resource.clone().with_version(version)?,
        filter: filter.clone(),
        encoding,
        namespaced: served.first().is_none_or(|api| api.is_namespaced()),
    })
}

/// The resource at the version that the next list would ask for, if discovery lists that.
pub(super) async fn offered<T: Item>(
    context: &WatchContext,
    scope: &ClusterScope,
    spec: &WatchSpec,
) -> Option<Resource> {
    let wanted = query::<T>(context, scope, spec, Encoding::Full)
        .await
        .ok()?
        .resource;
    let is_listed = |known: &CachedGroup| {
        let mut served = known.versions(wanted.plural()).iter();
        let is_listed = served.any(|api| Some(api.version()) == wanted.version());
        (is_listed, Freshness::Full)
    };
    let key = GroupKey::new(scope, wanted.group());
    let is_listed = context.discovery.ask(&key, (), is_listed).await;
    is_listed.then_some(wanted)
}

/// Whether only the spec's fallback is served. That is asked for first, so that the other wins
/// even if both appear between the two requests.
pub(super) async fn needs_fallback<T: Item>(
    context: &WatchContext,
    scope: &ClusterScope,
    spec: &WatchSpec,
) -> bool {
    let ask = async |resource: &Resource| {
        let query = Query::all(scope, resource.clone(), Encoding::Full);
        probe::<T>(&context.transport, &query).await
    };
    let Some(fallback) = &spec.fallback else {
        return false;
    };
    let is_404 = |error: Error| error.status_code() == Some(404);
    ask(fallback).await.is_ok() && ask(&spec.resource).await.is_err_and(is_404)
}

/// Why an API that answers 404 still has objects in the store.
pub(super) fn stale_reason(
    scope: &ClusterScope,
    resource: &Resource,
    last_error: Option<&Error>,
) -> String {
    let why = last_error.map_or_else(
        || {
            "that may be a retired version, a schema change or one workspace's broken CRD"
                .to_owned()
        },
        Error::to_string,
    );
    format!(
        "{resource} is no longer served in {scope}, and its objects are kept until it is known to be gone: {why}"
    )
}

/// Why a list may have answered 404.
pub(super) fn reason<T: Item>(scope: &ClusterScope, resource: &Resource) -> String {
    let advice = match scope.endpoint.kind() {
        EndpointKind::Export => {
            "no workspace there has bound the export yet, or it neither provides nor claims that resource and version"
        }
        _ if scope.is_shard_wildcard() && T::FULL && resource.identity().is_none() => {
            "no such API exists yet, or it is a custom resource, whose full objects a shard serves only with an export's identity"
        }
        _ => "no CRD or APIBinding provides it yet, or the name is misspelt",
    };
    format!("{resource} is not served in {scope}: {advice}")
}

/// Fails if the server has no `/clusters/*` but does serve an API at its root.
pub(crate) async fn expect_kcp(context: &WatchContext, scope: &ClusterScope) -> Result<()> {
    let status = async |scope: &ClusterScope| {
        let request = Request::discovery(scope, "", Some("v1"))?;
        let limit = context.transport.limits.discovery_bytes;
        context.transport.call(&request, limit).await.map(drop)
    };
    let root = ClusterScope::single(scope.endpoint.clone(), ClusterName::implicit());
    let is_not_served = |error: Error| error.kind() == ErrorKind::NotServed;
    if scope.is_shard_wildcard()
        && status(scope).await.is_err_and(is_not_served)
        && status(&root).await.is_ok()
    {
        let message = format!(
            "{} does not serve /clusters/*, so it is not a kcp shard, or its URL is already that of a workspace; \
             use a single-cluster source for it",
            scope.endpoint
        );
        return Err(Error::config(message));
    }
    Ok(())
}
