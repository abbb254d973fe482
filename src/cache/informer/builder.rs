use super::{events::Events, handle::Informer, registry::Registry};
use crate::{
    cache::watch::WatchSpec,
    model::{Error, FieldSelector, Full, Item, Lazy, Object, Resource, Result, Selector},
    wire::list::Filter,
};
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;
use std::{marker::PhantomData, sync::Arc};

/// Chooses what an [`Informer`] holds: by default, the metadata of every object of the resource.
///
/// Bad input is reported by [`start`](Self::start) or [`watch`](Self::watch).
#[must_use = "an informer does nothing until it is started"]
pub struct InformerBuilder<T = Object> {
    registry: Arc<Registry>,
    spec: Result<WatchSpec>,
    item: PhantomData<fn() -> T>,
}

impl<T: Item> InformerBuilder<T> {
    pub(crate) fn new(registry: &Arc<Registry>, resource: Result<Resource>) -> Self {
        let spec = resource.map(|resource| WatchSpec::new(resource, Filter::default()));
        Self {
            registry: registry.clone(),
            spec,
            item: PhantomData,
        }
    }

    fn edit<U>(self, edit: impl FnOnce(&mut WatchSpec) -> Result<()>) -> InformerBuilder<U> {
        let spec = self
            .spec
            .and_then(|mut spec| edit(&mut spec).map(|()| spec));
        InformerBuilder {
            registry: self.registry,
            spec,
            item: PhantomData,
        }
    }

    /// The same informer, holding another kind of item.
    pub(crate) fn cast<U>(self) -> InformerBuilder<U> {
        self.edit(|_| Ok(()))
    }

    /// Only objects with these labels. Several calls add up.
    pub fn labels(self, selector: impl TryInto<Selector, Error: Into<Error>>) -> Self {
        self.edit(|spec| spec.filter.add_labels(selector))
    }

    /// Only objects that match a field selector, such as `metadata.name=a`. Across workspaces,
    /// terms on the name and namespace are applied by the client, as kcp gets them wrong there.
    pub fn fields(self, selector: &str) -> Self {
        self.edit(|spec| {
            FieldSelector::parse(selector).map(|fields| spec.filter.add_fields(fields))
        })
    }

    /// Only objects of this name.
    pub fn name(self, name: &str) -> Self {
        self.edit(|spec| {
            spec.filter.add_fields(FieldSelector::name(name));
            Ok(())
        })
    }

    /// Only objects in a namespace of this name, in any workspace; so none that is cluster-scoped.
    pub fn namespace(self, namespace: &str) -> Self {
        self.edit(|spec| spec.filter.set_namespace(namespace))
    }

    /// Leaves these annotations out of each [`Object`] to save memory; a trailing `*` matches any
    /// rest. The two that kcp adds are always kept.
    pub fn drop_annotations(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.edit(|spec| {
            spec.filter.add_dropped_annotations(keys);
            Ok(())
        })
    }

    /// Cuts `metadata.managedFields` out of full objects before they are decoded. They are often
    /// two thirds of a decoded object's memory, and few programs read them. An [`Object`] and a
    /// [`Lazy`] never have them.
    pub fn drop_managed_fields(self) -> Self {
        self.edit(|spec| {
            spec.filter.drop_managed_fields = true;
            Ok(())
        })
    }

    /// Holds full objects, as `K` and at `K`'s version. Most programs want
    /// [`drop_managed_fields`](Self::drop_managed_fields) with it, or [`lazy`](Self::lazy) instead.
    ///
    /// Across workspaces kcp serves full objects only through a virtual workspace, for a resource
    /// [with an identity](Resource::with_identity), and for built-ins and its own APIs.
    pub fn typed<K>(self) -> InformerBuilder<Full<K>>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        self.edit(|spec| {
            spec.resource
                .at_version_of::<K>()
                .map(|resource| spec.resource = resource)
        })
    }

    /// Holds full objects at `K`'s version as [`Lazy`]s: compact metadata, and bytes that are
    /// decoded when asked. It suits a large store of which a controller reads one object at a time.
    ///
    /// An object that does not fit `K` is stored like any other, and fails in [`Lazy::decode`].
    /// The limits of [`typed`](Self::typed) apply.
    ///
    /// ```no_run
    /// # fn run(client: kcp_kube::Client) -> kcp_kube::Result<()> {
    /// use k8s_openapi::api::core::v1::ConfigMap;
    /// use kcp_kube::controller::{Action, Controller};
    ///
    /// let maps = client.informer("configmaps").lazy::<ConfigMap>().start()?;
    /// let controller = Controller::new(maps).run(|request| async move {
    ///     if let Some(map) = request.object().filter(|map| !map.object().is_deleting()) {
    ///         println!("{} has data: {}", request.key(), map.decode()?.data.is_some());
    ///     }
    ///     Ok(Action::await_change())
    /// });
    /// # Ok(()) }
    /// ```
    pub fn lazy<K>(self) -> InformerBuilder<Lazy<K>>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        self.typed::<K>().cast()
    }

    /// Holds full objects as [`DynamicObject`]s; see [`full`](Self::full).
    pub fn dynamic(self) -> InformerBuilder<Full<DynamicObject>> {
        self.full()
    }

    /// Holds full objects as any `K`: a `serde_json::Value`, or a struct of just the fields that
    /// matter. They are read at the resource's version if it names one, and otherwise at the
    /// preferred one. The limits of [`typed`](Self::typed) apply.
    pub fn full<K: DeserializeOwned + Send + Sync + 'static>(self) -> InformerBuilder<Full<K>> {
        self.edit(|_| Ok(()))
    }

    /// Starts the informer, or joins an equal one that is running.
    pub fn start(self) -> Result<Informer<T>> {
        self.registry.informer(self.spec?)
    }

    /// Starts the informer and subscribes to it.
    pub fn watch(self) -> Result<Events<T>> {
        Ok(self.start()?.subscribe())
    }
}
