//! What to list or watch, and the requests for it.

use crate::{
    model::{
        ClusterScope, Error, FieldSelector, Limits, Object, Resource, Result, Selector, syntax,
    },
    wire::{
        decode::Decoder,
        transport::{JSON, Request},
    },
};
use std::{sync::Arc, time::Duration};

// Every clause asks for metadata. With a plain one beside them, kcp could answer with full objects
// decoded under some other workspace's schema.
const LIST_JSON: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const LIST_PROTOBUF: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,\
                             application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
pub(crate) const METADATA_JSON: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const WATCH_PROTOBUF: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,\
                              application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// Which objects, and how much of each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Filter {
    pub(crate) namespace: Option<String>,
    pub(crate) labels: Selector,
    pub(crate) fields: FieldSelector,
    pub(crate) drop_annotations: Arc<[String]>,
    pub(crate) drop_managed_fields: bool,
}

impl Filter {
    pub(crate) fn set_namespace(&mut self, namespace: &str) -> Result<()> {
        self.namespace = Some(syntax::dns_label("namespace", namespace)?.to_owned());
        Ok(())
    }

    pub(crate) fn add_labels(
        &mut self,
        selector: impl TryInto<Selector, Error: Into<Error>>,
    ) -> Result<()> {
        self.labels =
            std::mem::take(&mut self.labels).and(selector.try_into().map_err(Into::into)?);
        Ok(())
    }

    pub(crate) fn add_dropped_annotations(
        &mut self,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) {
        let dropped = self.drop_annotations.iter().cloned();
        self.drop_annotations = dropped.chain(keys.into_iter().map(Into::into)).collect();
    }

    pub(crate) fn add_fields(&mut self, selector: FieldSelector) {
        self.fields = std::mem::take(&mut self.fields).and(selector);
    }

    /// The part that the server cannot be trusted with under `/clusters/*`.
    pub(crate) fn admits(&self, namespace: Option<&str>, name: &str) -> bool {
        self.namespace
            .as_deref()
            .is_none_or(|wanted| namespace == Some(wanted))
            && self.fields.matches_names(namespace, name)
    }

    pub(crate) fn admits_object(&self, object: &Object) -> bool {
        self.admits(object.namespace(), object.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Full,
    MetadataJson,
    /// With JSON as the server's other choice.
    MetadataProtobuf,
}

#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub(crate) scope: ClusterScope,
    /// With the version to read at.
    pub(crate) resource: Resource,
    pub(crate) filter: Filter,
    pub(crate) encoding: Encoding,
    /// False where the resource is known to be cluster-scoped.
    pub(crate) namespaced: bool,
}

impl Query {
    /// Everything of a versioned `resource` in `scope`.
    pub(crate) fn all(scope: &ClusterScope, resource: Resource, encoding: Encoding) -> Self {
        Self {
            scope: scope.clone(),
            resource,
            filter: Filter::default(),
            encoding,
            namespaced: true,
        }
    }

    /// Whether this asks a shard for the metadata of all its workspaces. Its watch cache and etcd
    /// order such a list differently, so that paging it loses objects without an error.
    pub(crate) fn is_wildcard_metadata(&self) -> bool {
        self.scope.is_shard_wildcard() && self.encoding != Encoding::Full
    }

    pub(crate) fn decoder(&self, limits: Limits) -> Decoder {
        Decoder::new(
            self.scope.clone(),
            self.resource.clone(),
            limits,
            self.filter.drop_annotations.clone(),
        )
    }

    /// One page; all of the list if `limit` is `None`.
    pub(crate) fn page(&self, limit: Option<usize>, continue_token: &str) -> Result<Request> {
        let request = self.request([JSON, LIST_JSON, LIST_PROTOBUF])?;
        let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
        Ok(request
            .param("limit", limit)
            .param("continue", continue_token))
    }

    /// A watch from `resource_version`, or a streaming list if there is none.
    pub(crate) fn watch(
        &self,
        resource_version: Option<&str>,
        timeout: Duration,
    ) -> Result<Request> {
        let request = (self
            .request([JSON, METADATA_JSON, WATCH_PROTOBUF])?
            .uncompressed())
        .param("watch", true)
        .param("allowWatchBookmarks", true)
        .param("timeoutSeconds", timeout.as_secs().max(1));
        Ok(match resource_version {
            Some(resource_version) => request.param("resourceVersion", resource_version),
            None => request
                .param("sendInitialEvents", true)
                .param("resourceVersionMatch", "NotOlderThan"),
        })
    }

    fn request(&self, [full, json, protobuf]: [&'static str; 3]) -> Result<Request> {
        let (namespace, fields) = match self.scope.cluster {
            None => (None, self.filter.fields.without_names()),
            Some(_) => (
                self.filter.namespace.as_deref().filter(|_| self.namespaced),
                self.filter.fields.clone(),
            ),
        };
        let accept = match self.encoding {
            Encoding::Full => full,
            Encoding::MetadataJson => json,
            Encoding::MetadataProtobuf => protobuf,
        };
        let version = self.resource.version().unwrap_or_default();
        let request = Request::collection(&self.scope, &self.resource, version, namespace)?;
        Ok(request
            .accept(accept)
            .param("labelSelector", &self.filter.labels)
            .param("fieldSelector", fields))
    }
}

/// Whether `resource` is in one of Kubernetes' own groups. For a wildcard metadata list of those,
/// kcp writes to its cached objects without a lock, and can crash.
pub(crate) fn is_built_in(resource: &Resource) -> bool {
    !resource.group().contains('.') || resource.group().ends_with(".k8s.io")
}
