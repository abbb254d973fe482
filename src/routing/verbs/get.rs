use super::{
    builder::{ObjectRef, RequestBuilder, setters},
    call::{RoutedCall, Stop},
    outcome::{Absence, Lookup},
    perform::Operation,
};
use crate::{
    model::{ErrorKind, Full, Item, Object, Result},
    routing::absence::{Presence, Subject::Api},
    wire::{list::METADATA_JSON, transport::JSON},
};
use futures_util::future::BoxFuture;
use kube::core::{DynamicObject, ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::marker::PhantomData;

/// A live read of one object, as JSON unless told otherwise. Await it for a [`Lookup`].
#[must_use = "a request does nothing until it is awaited"]
pub struct Get<T = Full<Value>> {
    builder: RequestBuilder,
    read: Read<T>,
}

struct Read<T>(PhantomData<fn() -> T>);

impl<T> Get<T> {
    pub(crate) fn new(builder: RequestBuilder) -> Self {
        Self {
            builder,
            read: Read(PhantomData),
        }
    }

    setters!(subresource, versions);

    /// Reads only the metadata.
    pub fn metadata(self) -> Get<Object> {
        Get::new(self.builder)
    }

    /// Reads a [`DynamicObject`].
    pub fn dynamic(self) -> Get<Full<DynamicObject>> {
        Get::new(self.builder)
    }

    /// Reads any `K`, such as a struct of just the fields that matter, at the routed version.
    pub fn full<K: DeserializeOwned>(self) -> Get<Full<K>> {
        Get::new(self.builder)
    }

    /// Reads a `K`, at `K`'s version.
    pub fn typed<K>(mut self) -> Get<Full<K>>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        self.builder.require_type::<K>();
        Get::new(self.builder)
    }
}

impl<T: Item> Get<T> {
    /// Reads the object, or proves what is gone: the object, its API or its workspace. Use this
    /// before deleting anything because the object is missing.
    pub async fn presence(self) -> Presence<T> {
        let router = self.builder.router.clone();
        let source = self.builder.object_ref.as_ref().ok().map(ObjectRef::source);
        let api = source.map(|source| (source.scope(), source.resource.clone()));
        let error = match self.send().await {
            Ok(Ok(found)) => return Presence::There(found),
            Ok(Err(absence)) => return absence.into(),
            Err(error) => error,
        };
        if let Some((scope, resource)) = &api
            && matches!(error.kind(), ErrorKind::NotServed | ErrorKind::NotFound)
            && let Presence::Gone(gone) = router.prover().presence(Api(scope, resource)).await
        {
            return Presence::Gone(gone);
        }
        Presence::Unknown(error)
    }

    fn send(mut self) -> BoxFuture<'static, Result<Result<T, Absence>>> {
        // Whoever asks by name for a body at one version depends on its schema.
        if let Ok(ObjectRef::Named { source, .. }) = &self.builder.object_ref
            && T::FULL
            && self.builder.options.versions.is_empty()
        {
            let named = source.resource.version().map(str::to_owned);
            self.builder.options.versions.extend(named);
        }
        self.builder.perform(self.read)
    }
}

impl<T: Item> IntoFuture for Get<T> {
    type Output = Result<Lookup<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let read = self.send();
        Box::pin(async { Ok(read.await?.map_or_else(Lookup::from, Lookup::Found)) })
    }
}

impl<T: Item> Operation for Read<T> {
    const VERB: &'static str = "get";
    type Output = Result<T, Absence>;

    async fn run(&mut self, call: &mut RoutedCall<'_>) -> Result<Self::Output, Stop> {
        let accept = if T::FULL { JSON } else { METADATA_JSON };
        let reply = call.send(call.request()?.accept(accept)).await?;
        let mut object = call.observed(reply.body())?;
        if !call.options.gives_whole_metadata() {
            object = unwritable(&object)?;
        }
        Ok(Ok(T::decode(object, reply.body())?))
    }
}

/// Without a resourceVersion, every write refuses it.
fn unwritable(partial: &Object) -> Result<Object> {
    let meta = ObjectMeta {
        resource_version: None,
        ..partial.to_meta()
    };
    Object::from_meta(partial.source().moved_to(partial.source().scope()), &meta)
}
