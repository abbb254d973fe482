//! The stored format: every name and mark that a syncer leaves in a cluster. Later releases must
//! keep reading it; `docs/stored-format.md` has the table.

use crate::{ClusterName, Error, ErrorKind, Key, Object, Result, Selector};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::sync::Arc;

const SYNCER: &str = "kcp-kube.io/syncer";
const SOURCE_CLUSTER: &str = "kcp-kube.io/source-cluster";
const SOURCE_NAMESPACE: &str = "kcp-kube.io/source-namespace";
const SOURCE_NAME: &str = "kcp-kube.io/source-name";
const SOURCE_UID: &str = "kcp-kube.io/source-uid";
const FORMAT: &str = "kcp-kube.io/format";
const SOURCE_ENDPOINT: &str = "kcp-kube.io/source-endpoint";
const SOURCE_EXPORT: &str = "kcp-kube.io/source-export";
const SOURCE_IDENTITY: &str = "kcp-kube.io/source-identity";
pub(super) const DIGEST: &str = "kcp-kube.io/digest";
pub(super) const STATUS_DIGEST: &str = "kcp-kube.io/status-digest";

/// The brake's label, which is `held` until the operator makes it `allowed`.
pub(super) const DELETION: &str = "kcp-kube.io/deletion";
pub(super) const HELD: &str = "held";
pub(super) const ALLOWED: &str = "allowed";

/// What is left of a finalizer's 63 characters after `sync-`.
const MAX_ID: usize = 58;

/// The names and marks of the syncer with one id.
#[derive(Clone)]
pub(super) struct StoredFormat {
    id: Arc<str>,
}

/// Where a copy lies on the target.
pub(super) struct CopyName {
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

/// The way by which a source reached the syncer. Only there can its absence be proven.
pub(super) struct Provenance {
    pub(super) endpoint: String,
    /// `<cluster>/<name>` of the APIExport that provides or claims the resource.
    pub(super) export: Option<String>,
    /// The export's identity hash, if it provides the resource.
    pub(super) identity: Option<String>,
}

impl Provenance {
    /// What a copy says; `None` in format 1.
    pub(super) fn of(copy: &Object) -> Option<Self> {
        let read = |key| copy.annotation(key).map(str::to_owned);
        Some(Self {
            endpoint: read(SOURCE_ENDPOINT)?,
            export: read(SOURCE_EXPORT),
            identity: read(SOURCE_IDENTITY),
        })
    }
}

pub(super) fn export_name((cluster, name): (&str, &str)) -> String {
    format!("{cluster}/{name}")
}

impl StoredFormat {
    pub(super) fn new(id: &str) -> Result<Self> {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let is_valid = (1..=MAX_ID).contains(&id.len())
            && id.chars().all(is_allowed)
            && id.trim_matches('-') == id;
        if !is_valid {
            let rule = format!("a DNS label of at most {MAX_ID} characters");
            let message = format!("the syncer id {id:?} is not {rule}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(Self { id: id.into() })
    }

    pub(super) fn finalizer(&self) -> String {
        format!("kcp-kube.io/sync-{}", self.id)
    }

    pub(super) fn manager(&self) -> String {
        format!("kcp-kube-sync-{}", self.id)
    }

    /// The manager of [`STATUS_DIGEST`] and [`DELETION`], which an apply must leave alone.
    pub(super) fn status_manager(&self) -> String {
        format!("kcp-kube-status-{}", self.id)
    }

    pub(super) fn selector(&self) -> Result<Selector> {
        Selector::default().equals(SYNCER, &self.id)
    }

    /// Whether the label names this syncer; `None` if there is no label.
    pub(super) fn is_labelled(&self, object: &Object) -> Option<bool> {
        object.label(SYNCER).map(|id| id == &*self.id)
    }

    /// The downstream namespace for an upstream one, or for a cluster's cluster-scoped objects.
    pub(super) fn namespace(&self, cluster: &ClusterName, namespace: Option<&str>) -> String {
        self.hashed(&[cluster.as_str(), namespace.unwrap_or_default()])
    }

    /// A namespaced copy keeps its name, so that the names in a spec resolve on both sides.
    pub(super) fn place(&self, source: &Key, is_namespaced: bool) -> CopyName {
        let (cluster, namespace) = (source.cluster(), source.namespace());
        if is_namespaced {
            return CopyName {
                namespace: Some(self.namespace(cluster, namespace)),
                name: source.name().to_owned(),
            };
        }
        let namespace = namespace.unwrap_or_default();
        CopyName {
            namespace: None,
            name: self.hashed(&[cluster.as_str(), namespace, source.name()]),
        }
    }

    /// No part can hold a slash, so different parts give different text.
    fn hashed(&self, parts: &[&str]) -> String {
        format!("kcp-{}", hash(&format!("{}/{}", self.id, parts.join("/"))))
    }

    /// The source that `copy` points at, unless it lies elsewhere than that source's copy would:
    /// somebody's clone of a copy has all its marks.
    pub(super) fn source_of(&self, copy: &Object) -> Option<Key> {
        let (cluster, namespace) = origin_of(copy)?;
        let name = copy.annotation(SOURCE_NAME)?;
        let source = Key::new(copy.resource(), &cluster, namespace, name);
        let place = self.place(&source, copy.namespace().is_some());
        (place.namespace.as_deref() == copy.namespace() && place.name == copy.name())
            .then_some(source)
    }

    /// The upstream cluster and namespace that a downstream namespace stands for.
    pub(super) fn source_of_namespace<'a>(
        &self,
        made: &'a Object,
    ) -> Option<(ClusterName, Option<&'a str>)> {
        origin_of(made).filter(|(cluster, name)| self.namespace(cluster, *name) == made.name())
    }

    pub(super) fn namespace_for(&self, source: &Key) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {
                "name": self.namespace(source.cluster(), source.namespace()),
                "labels": {SYNCER: &*self.id},
                "annotations": {
                    SOURCE_CLUSTER: source.cluster().as_str(),
                    SOURCE_NAMESPACE: source.namespace().unwrap_or_default(),
                },
            },
        })
    }

    /// Makes `body`, whose metadata is just two maps, the copy of `source` at `place`.
    pub(super) fn mark(
        &self,
        body: &mut Value,
        source: &Object,
        from: &Provenance,
        place: &CopyName,
    ) {
        let metadata = &mut body["metadata"];
        metadata["name"] = place.name.as_str().into();
        if let Some(namespace) = &place.namespace {
            metadata["namespace"] = namespace.as_str().into();
        }
        metadata["labels"][SYNCER] = (*self.id).into();
        for (key, value) in [
            (SOURCE_CLUSTER, source.cluster().as_str()),
            (SOURCE_NAMESPACE, source.namespace().unwrap_or_default()),
            (SOURCE_NAME, source.name()),
            (SOURCE_UID, source.uid()),
            (FORMAT, "2"),
            (SOURCE_ENDPOINT, &from.endpoint),
        ] {
            metadata["annotations"][key] = value.into();
        }
        for (key, value) in [
            (SOURCE_EXPORT, &from.export),
            (SOURCE_IDENTITY, &from.identity),
        ] {
            if let Some(value) = value {
                metadata["annotations"][key] = value.as_str().into();
            }
        }
        body["metadata"]["annotations"][DIGEST] = digest(body.clone()).into();
    }
}

fn origin_of(downstream: &Object) -> Option<(ClusterName, Option<&str>)> {
    let cluster = downstream.annotation(SOURCE_CLUSTER)?.parse().ok()?;
    let namespace = downstream.annotation(SOURCE_NAMESPACE);
    Some((cluster, namespace.filter(|name| !name.is_empty())))
}

/// Whether `copy` was made for an earlier object of the name that `source` has now.
pub(super) fn is_of_namesake(copy: &Object, source: &Object) -> bool {
    copy.annotation(SOURCE_UID)
        .is_some_and(|uid| uid != source.uid())
}

/// Whether anybody's syncer made `object` as a copy.
pub(super) fn is_copy(object: &Object) -> bool {
    object.label(SYNCER).is_some()
}

pub(super) fn digest(mut value: Value) -> String {
    // Another crate may have switched on serde_json's `preserve_order`.
    value.sort_all_objects();
    hash(&value.to_string())
}

fn hash(text: &str) -> String {
    let sum = Sha256::digest(text);
    sum[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
