use super::{explain::explain, router::Router};
use crate::{
    model::{Error, ErrorKind, FieldSelector, Full, Item, Object, ObjectSource, Result, Selector},
    wire::list::{self, Encoding, Filter, Query},
};
use futures_util::future::BoxFuture;
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{marker::PhantomData, sync::Arc};
use tracing::Instrument;

/// A live list in one workspace, as JSON unless told otherwise. Await it for all pages.
///
/// It is made at the resource's version if one was named, and otherwise at the preferred one.
#[must_use = "a request does nothing until it is awaited"]
pub struct List<T = Full<Value>> {
    router: Arc<Router>,
    wanted: Result<(ObjectSource, Filter)>,
    is_named_by_user: bool,
    item: PhantomData<fn() -> T>,
}

impl<T> List<T> {
    pub(crate) fn new(
        router: &Arc<Router>,
        source: Result<ObjectSource>,
        is_named_by_user: bool,
    ) -> Self {
        Self {
            router: router.clone(),
            wanted: source.map(|source| (source, Filter::default())),
            is_named_by_user,
            item: PhantomData,
        }
    }

    fn edit<U>(self, edit: impl FnOnce(&mut ObjectSource, &mut Filter) -> Result<()>) -> List<U> {
        let wanted = self.wanted.and_then(|(mut source, mut filter)| {
            edit(&mut source, &mut filter).map(|()| (source, filter))
        });
        List {
            router: self.router,
            wanted,
            is_named_by_user: self.is_named_by_user,
            item: PhantomData,
        }
    }

    /// Lists one namespace instead of all.
    pub fn namespace(self, namespace: &str) -> Self {
        self.edit(|_, filter| filter.set_namespace(namespace))
    }

    /// Lists only objects with these labels. Several calls add up.
    pub fn labels(self, selector: impl TryInto<Selector, Error: Into<Error>>) -> Self {
        self.edit(|_, filter| filter.add_labels(selector))
    }

    /// Lists only objects that match a field selector, such as `type=Opaque`.
    pub fn fields(self, selector: &str) -> Self {
        self.edit(|_, filter| {
            FieldSelector::parse(selector).map(|fields| filter.add_fields(fields))
        })
    }

    /// Reads only the metadata.
    pub fn metadata(self) -> List<Object> {
        self.edit(|_, _| Ok(()))
    }

    /// Reads [`DynamicObject`]s.
    pub fn dynamic(self) -> List<Full<DynamicObject>> {
        self.edit(|_, _| Ok(()))
    }

    /// Reads any `K`, such as a struct of just the fields that matter.
    pub fn full<K: DeserializeOwned>(self) -> List<Full<K>> {
        self.edit(|_, _| Ok(()))
    }

    /// Reads `K`s, at `K`'s version.
    pub fn typed<K>(self) -> List<Full<K>>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        self.edit(|source, _| {
            source
                .resource
                .at_version_of::<K>()
                .map(|resource| source.resource = resource)
        })
    }
}

impl<T: Item> IntoFuture for List<T> {
    type Output = Result<Vec<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (source, filter) = self.wanted.map_err(|error| error.context("list"))?;
            let span = tracing::info_span!("request", verb = "list", cluster = %source.cluster, resource = %source.resource);
            let listed = async {
                let router = &self.router;
                let host = router.host(&source.scope(), self.is_named_by_user).await?;
                let moved = host.map(|host| source.moved_to(host));
                let source = moved.as_ref().unwrap_or(&source);
                let mut items: Vec<T> = match list_rerouted(router, source, &filter).await {
                    Ok(items) => items,
                    Err(error) => return Err(explain(router, source, error).await.error),
                };
                if items.is_empty() {
                    // To its admin, a shard lists a cluster that it does not have as empty.
                    router.expect_hosted(&source.scope()).await?;
                } else if self.is_named_by_user && source.cluster.is_path() {
                    let by_name = |item: T| item.map_object(Object::by_cluster_name);
                    items = items.into_iter().map(by_name).collect();
                }
                Ok(items)
            };
            let listed = listed.instrument(span).await;
            listed.map_err(|error| {
                error.context(format_args!(
                    "list {} in {}",
                    source.resource,
                    source.scope()
                ))
            })
        })
    }
}

async fn list_rerouted<T: Item>(
    router: &Router,
    source: &ObjectSource,
    filter: &Filter,
) -> Result<Vec<T>> {
    let generation = router.discovery.now();
    match list_once(router, source, filter).await {
        Err(error) if error.kind() == ErrorKind::NotServed && error.status_code().is_some() => {
            router
                .discovery
                .invalidate_before(&source.group_key, generation);
            list_once(router, source, filter).await
        }
        listed => listed,
    }
}

async fn list_once<T: Item>(
    router: &Router,
    source: &ObjectSource,
    filter: &Filter,
) -> Result<Vec<T>> {
    let version = source.resource.version().filter(|_| T::FULL);
    let accepted = Vec::from_iter(version.map(str::to_owned));
    let namespaced = filter.namespace.as_ref().map(|_| true);
    let route = router.route_by_name(source, namespaced, &accepted).await?;
    let resource = source.resource.clone().with_version(route.version())?;
    let encoding = if T::FULL {
        Encoding::Full
    } else {
        Encoding::MetadataJson
    };
    let query = Query {
        filter: filter.clone(),
        ..Query::all(&source.scope(), resource, encoding)
    };
    match list::list_all(&router.transport, &query).await {
        Err(error) if error.kind() == ErrorKind::NotServed && error.status_code().is_none() => {
            router.prover().expect_ready(&source.endpoint).await?;
            let is_claimed = list::is_claimed(&router.transport, &query.scope, &query.resource);
            is_claimed.await?.then(Vec::new).ok_or(error)
        }
        listed => listed,
    }
}
