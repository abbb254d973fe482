//! Whether a view has an API at all, and at which version to read it.

use super::settings::{Context, Spec};
use crate::{
    binding::Binding,
    discovery::{self, Known, Trust},
    error::{Error, ErrorKind, Result},
    item::Item,
    list::{self, Encoding, Query},
    name::{ClusterName, EndpointKind, FieldSelector, GroupKey, Resource, View},
    object::{Full, Object},
    transport::Request,
};

/// The query for the next list. Metadata reads the same at every version, so there a named
/// version is only a preference.
pub(super) async fn query<T: Item>(
    context: &Context,
    view: &View,
    spec: &Spec,
    encoding: Encoding,
) -> Result<Query> {
    let Spec { resource, filter } = spec;
    let key = GroupKey::new(view, resource.group());
    let Known { api, failure } = context
        .discovery
        .ask(&key, (), |known| (known.clone(), Trust::Full))
        .await;
    let served = api
        .as_ref()
        .map_or(&[][..], |api| api.versions(resource.plural()));
    let named = resource.version().filter(|named| {
        T::FULL || served.is_empty() || served.iter().any(|api| api.version() == *named)
    });
    let version = match (named.or(served.first().map(|api| api.version())), failure) {
        (Some(version), _) => version,
        (None, Some(failure))
            if !view.is_shard_wildcard() && failure.kind() != ErrorKind::Forbidden =>
        {
            return Err(failure);
        }
        // A shard's wildcard discovery lacks custom resources, and any version will do for them.
        (None, _) => "v1",
    };
    Ok(Query {
        view: view.clone(),
        resource: resource.clone().with_version(version)?,
        filter: filter.clone(),
        encoding,
        namespaced: served.first().is_none_or(|api| api.is_namespaced()),
    })
}

/// Whether discovery now offers the resource at another version than the one that was `tried`.
pub(super) async fn has_moved<T: Item>(
    context: &Context,
    view: &View,
    spec: &Spec,
    tried: &Resource,
) -> bool {
    let key = GroupKey::new(view, tried.group());
    let is_listed = |known: &Known| {
        let api = known.api.as_ref();
        let is_listed = api.is_some_and(|api| !api.versions(tried.plural()).is_empty());
        (is_listed, Trust::Full)
    };
    context.discovery.ask(&key, (), is_listed).await
        && query::<T>(context, view, spec, Encoding::Full)
            .await
            .is_ok_and(|query| query.resource != *tried)
}

/// Why an API that answers 404 still has objects in the store.
pub(super) fn stale_reason(view: &View, resource: &Resource) -> String {
    format!(
        "{resource} is no longer served in {view}; that may be a retired version or one workspace's \
         broken CRD, so its objects are kept until it is known to be gone"
    )
}

/// Why a list may have answered 404.
pub(super) fn reason<T: Item>(view: &View, resource: &Resource) -> String {
    let advice = match view.endpoint.kind() {
        EndpointKind::Export => {
            "no workspace there has bound the export yet, or it neither provides nor claims that resource and version"
        }
        _ if view.is_shard_wildcard() && T::FULL && resource.identity().is_none() => {
            "no such API exists yet, or it is a custom resource, whose full objects a shard serves only with an export's identity"
        }
        _ => "no CRD or APIBinding provides it yet, or the name is misspelt",
    };
    format!("{resource} is not served in {view}: {advice}")
}

/// Fails if the server has no `/clusters/*` but does serve an API at its root.
pub(crate) async fn expect_kcp(context: &Context, view: &View) -> Result<()> {
    let status = async |view: &View| {
        let reply = context
            .transport
            .call(
                &Request::discovery(view, "", Some("v1"))?,
                context.transport.limits.discovery_bytes,
            )
            .await;
        reply.map(drop)
    };
    if view.is_shard_wildcard()
        && status(view)
            .await
            .is_err_and(|error| error.kind() == ErrorKind::NotServed)
        && status(&View::single(
            view.endpoint.clone(),
            ClusterName::implicit(),
        ))
        .await
        .is_ok()
    {
        let message = format!(
            "{} does not serve /clusters/*, so it is not a kcp shard, or its URL is already that of a workspace; \
             use a single-cluster source for it",
            view.endpoint
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(())
}

/// Whether discovery, CRDs and bindings agree that nothing provides `resource`. A 404 alone may
/// be a retired version or one tenant's broken CRD.
pub(super) async fn is_gone(context: &Context, view: &View, resource: &Resource) -> Result<bool> {
    // A proxy without its backend answers 404 to everything, which says nothing of this API.
    match discovery::group_names(&context.transport, view).await {
        // The workspace itself is gone.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
        groups => groups?,
    };
    let key = GroupKey::new(view, resource.group());
    let api = context.discovery.fresh(&key).await?;
    let is_listed = !api.versions(resource.plural()).is_empty();
    let bindings = async || {
        all::<Full<Binding>>(
            context,
            Query::all(view, Binding::resource()?, Encoding::Full),
        )
        .await
    };
    let is_bound = async || {
        Ok(bindings()
            .await?
            .iter()
            .any(|binding| binding.binds(resource)))
    };
    match (view.endpoint.kind(), is_listed) {
        // It lists the export's resources whether or not anybody has bound them.
        (EndpointKind::Export, true) => Ok(bindings().await?.is_empty()),
        (EndpointKind::Server, _) if resource.identity().is_some() => {
            is_bound().await.map(|bound| !bound)
        }
        (_, false) if view.is_shard_wildcard() => {
            let name = resource.crd_name();
            let crds = "customresourcedefinitions.v1.apiextensions.k8s.io".parse()?;
            let mut crds = Query::all(view, crds, Encoding::MetadataJson);
            crds.filter.add_fields(FieldSelector::name(&name));
            Ok(all::<Object>(context, crds).await?.is_empty() && !is_bound().await?)
        }
        _ => Ok(!is_listed),
    }
}

async fn all<T: Item>(context: &Context, query: Query) -> Result<Vec<T>> {
    match list::list_all(&context.transport, &query).await {
        Err(error) if error.kind() == ErrorKind::NotServed => Ok(Vec::new()),
        listed => listed,
    }
}
