//! What a request is about, and the options that requests share.

use super::router::Router;
use crate::{
    model::{Error, Key, Object, ObjectSource, Result},
    routing::route::{Annotation, Route, RouteQuery},
};
use kube::core::params::ValidationDirective;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) enum ObjectRef {
    /// Seen before, so its UID guards every write.
    Observed(Object),
    /// Known by name alone, which is empty for a create with `generateName`.
    Named {
        source: Arc<ObjectSource>,
        namespace: Option<String>,
        name: String,
    },
}

impl ObjectRef {
    pub(super) fn source(&self) -> &ObjectSource {
        match self {
            Self::Observed(object) => object.source(),
            Self::Named { source, .. } => source,
        }
    }

    pub(super) fn namespace(&self) -> Option<&str> {
        match self {
            Self::Observed(object) => object.namespace(),
            Self::Named { namespace, .. } => namespace.as_deref(),
        }
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Observed(object) => object.name(),
            Self::Named { name, .. } => name,
        }
    }

    pub(super) fn key(&self) -> Key {
        Key::new(
            &self.source().resource,
            &self.source().cluster,
            self.namespace(),
            self.name(),
        )
    }

    pub(super) fn observed(&self) -> Option<&Object> {
        match self {
            Self::Observed(object) => Some(object),
            Self::Named { .. } => None,
        }
    }

    /// The observed object, if it has what it takes to guard a write.
    pub(super) fn guard(&self) -> Result<Object> {
        let guard = self
            .observed()
            .filter(|object| !object.uid().is_empty() && !object.resource_version().is_empty());
        guard.cloned().ok_or_else(|| {
            Error::invalid(
                "without the object's UID and resourceVersion, a write could hit a namesake",
            )
        })
    }

    pub(super) async fn route(&self, router: &Router, options: &RequestOptions) -> Result<Route> {
        let accepted_versions = &options.versions;
        match self {
            Self::Observed(object) if options.prefers_storage_version => {
                router.route_to_storage(object).await
            }
            Self::Observed(object) => router.route(object, accepted_versions).await,
            Self::Named {
                source, namespace, ..
            } => {
                router
                    .route_by_name(source, Some(namespace.is_some()), accepted_versions)
                    .await
            }
        }
    }

    /// For the outcome of a request that found no workspace to be routed in.
    pub(super) fn assumed_route(&self) -> Result<Route> {
        let resource = &self.source().resource;
        let annotation = self.observed().and_then(Object::original_api_version);
        let query = RouteQuery {
            resource,
            annotation: Annotation::read(annotation, resource.group()),
            namespaced: Some(self.namespace().is_some()),
            accepted_versions: &[],
        };
        query.guess()
    }
}

#[derive(Clone, Default)]
pub(super) struct RequestOptions {
    /// The versions that the caller can handle; empty for any.
    pub(super) versions: Vec<String>,
    /// A delete or a metadata edit.
    pub(super) prefers_storage_version: bool,
    /// A create, or an apply by name.
    pub(super) may_create: bool,
    /// Whether the user opened the workspace by a name or path, and not from an object.
    pub(super) is_named_by_user: bool,
    pub(super) subresource: Option<String>,
    pub(super) dry_run: bool,
    pub(super) if_unchanged: bool,
    pub(super) field_manager: Option<String>,
    pub(super) validation: Option<ValidationDirective>,
}

impl RequestOptions {
    /// A subresource such as `scale` lacks its object's finalizers and owners, and a write that
    /// began from its metadata would remove them.
    pub(super) fn gives_whole_metadata(&self) -> bool {
        matches!(self.subresource.as_deref(), None | Some("status"))
    }
}

/// The state of a request builder. Bad input is kept until the request is awaited.
pub(crate) struct RequestBuilder {
    pub(super) router: Arc<Router>,
    pub(super) object_ref: Result<ObjectRef>,
    pub(super) options: RequestOptions,
}

impl RequestBuilder {
    pub(crate) fn new(router: &Arc<Router>, object_ref: Result<ObjectRef>) -> Self {
        Self {
            router: router.clone(),
            object_ref,
            options: RequestOptions::default(),
        }
    }

    pub(crate) fn named_by_user(mut self, is_named_by_user: bool) -> Self {
        self.options.is_named_by_user = is_named_by_user;
        self
    }

    pub(super) fn refuse(&mut self, error: Error) {
        if let Ok(object_ref) = &self.object_ref {
            self.object_ref = Err(error.context(object_ref.key()));
        }
    }

    /// Ties the request to the version of `K`, which must be a type of this resource.
    pub(super) fn require_type<K: kube::Resource<DynamicType = ()>>(&mut self) {
        self.options.versions = vec![K::version(&()).into_owned()];
        if let Ok(object_ref) = &self.object_ref
            && let Err(error) = object_ref.source().resource.at_version_of::<K>()
        {
            self.refuse(error);
        }
    }
}

/// Writes the setters that request builders have in common, for a builder with a `builder`.
macro_rules! setters {
    ($($setter:ident),*) => { $($crate::routing::verbs::builder::setters!(@$setter);)* };
    (@dry_run) => {
        /// Has the server check the write in full, and store nothing.
        pub fn dry_run(mut self) -> Self {
            self.builder.options.dry_run = true;
            self
        }
    };
    (@if_unchanged) => {
        /// Writes only if the object is exactly as it was observed; otherwise the outcome is
        /// [`Changed`](crate::Outcome::Changed). Use it whenever the cache made the decision.
        pub fn if_unchanged(mut self) -> Self {
            self.builder.options.if_unchanged = true;
            self
        }
    };
    (@subresource) => {
        /// Addresses a subresource, such as `scale`, instead of the object itself.
        pub fn subresource(mut self, name: impl Into<String>) -> Self {
            self.builder.options.subresource = Some(name.into());
            self
        }
    };
    (@status) => {
        /// Writes to the `status` subresource.
        pub fn status(self) -> Self {
            self.subresource("status")
        }
    };
    (@versions) => {
        /// Names the versions that the caller can handle, best first. If the object's own version
        /// is none of them, the first that its workspace serves is used; failing that, the error
        /// is [`VersionNotServed`](crate::ErrorKind::VersionNotServed).
        pub fn versions(mut self, versions: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.builder.options.versions = versions.into_iter().map(Into::into).collect();
            if self.builder.options.versions.is_empty() {
                self.builder.refuse($crate::Error::invalid("the list of versions is empty"));
            }
            self
        }
    };
    (@field_manager) => {
        /// Replaces the [client's field manager](crate::ClientBuilder::field_manager).
        pub fn field_manager(mut self, name: impl Into<String>) -> Self {
            self.builder.options.field_manager = Some(name.into());
            self
        }
    };
    (@validation) => {
        /// What the server does with a field that this version lacks. The default, `Strict`,
        /// makes it an error instead of dropping it.
        pub fn validation(mut self, validation: kube::core::params::ValidationDirective) -> Self {
            self.builder.options.validation = Some(validation);
            self
        }
    };
}
pub(super) use setters;

/// Makes awaiting a write's builder perform the operation in one of its fields.
macro_rules! awaits {
    ($request:ident $(<$borrow:lifetime>)?.$operation:ident for $life:lifetime) => {
        impl $(<$borrow>)? IntoFuture for $request $(<$borrow>)? {
            type Output = Result<Written>;
            type IntoFuture = futures_util::future::BoxFuture<$life, Self::Output>;

            fn into_future(self) -> Self::IntoFuture {
                self.builder.perform(self.$operation)
            }
        }
    };
}
pub(super) use awaits;
