//! The stored format: every name and mark that a syncer leaves in a cluster. Later releases must
//! keep reading it; `docs/stored-format.md` has the table.

use crate::{ClusterName, Error, ErrorKind, Key, Object, Result, Selector};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::{fmt, sync::Arc};

const SYNCER: &str = "kcp-kube.io/syncer";
const SOURCE_CLUSTER: &str = "kcp-kube.io/source-cluster";
const SOURCE_NAMESPACE: &str = "kcp-kube.io/source-namespace";
const SOURCE_NAME: &str = "kcp-kube.io/source-name";
const SOURCE_UID: &str = "kcp-kube.io/source-uid";
const FORMAT: &str = "kcp-kube.io/format";
const SOURCE_ENDPOINT: &str = "kcp-kube.io/source-endpoint";
const SOURCE_EXPORT: &str = "kcp-kube.io/source-export";
const SOURCE_IDENTITY: &str = "kcp-kube.io/source-identity";
const SOURCE_PATH: &str = "kcp-kube.io/source-path";
/// Ties a name that is not the default one to its source. A clone elsewhere gives itself away by it.
const NAME_DIGEST: &str = "kcp-kube.io/name-digest";
pub(super) const ADOPTED: &str = "kcp-kube.io/adopted";
pub(super) const DIGEST: &str = "kcp-kube.io/digest";
pub(super) const STATUS_DIGEST: &str = "kcp-kube.io/status-digest";

/// The brake's label, which is `held` until the operator makes it `allowed`.
pub(super) const DELETION: &str = "kcp-kube.io/deletion";
pub(super) const HELD: &str = "held";
pub(super) const ALLOWED: &str = "allowed";

/// The source namespace of a downstream namespace that serves all of a workspace.
pub(super) const ANY_NAMESPACE: &str = "*";
/// kcp copies it to APIBindings from the LogicalCluster, where the workspace's admin can change it.
pub(super) const KCP_PATH: &str = "kcp.io/path";

const MANAGER_PREFIX: &str = "kcp-kube-sync-";
const MAX_LABEL: usize = 63;
/// What is left of a finalizer's 63 characters after `sync-`.
const MAX_ID: usize = 58;

/// The names and marks of the syncer with one id.
#[derive(Clone)]
pub(super) struct StoredFormat {
    id: Arc<str>,
}

/// Where a copy lies on the target.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct CopyName {
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

impl CopyName {
    pub(super) fn of(copy: &Object) -> Self {
        Self {
            namespace: copy.namespace().map(str::to_owned),
            name: copy.name().to_owned(),
        }
    }
}

impl fmt::Display for CopyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// The way by which a source reached the syncer. Only there can its absence be proven.
pub(super) struct Provenance {
    pub(super) endpoint: String,
    /// `<cluster>/<name>` of the APIExport that provides or claims the resource.
    pub(super) export: Option<String>,
    /// The export's identity hash, if it provides the resource.
    pub(super) identity: Option<String>,
    /// The path of its workspace, which only informs.
    pub(super) path: Option<String>,
}

impl Provenance {
    /// What a copy says; `None` in format 1.
    pub(super) fn of(copy: &Object) -> Option<Self> {
        let read = |key| copy.annotation(key).map(str::to_owned);
        Some(Self {
            endpoint: read(SOURCE_ENDPOINT)?,
            export: read(SOURCE_EXPORT),
            identity: read(SOURCE_IDENTITY),
            path: read(SOURCE_PATH),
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
        format!("{MANAGER_PREFIX}{}", self.id)
    }

    /// The manager of [`STATUS_DIGEST`] and [`DELETION`], which an apply must leave alone.
    pub(super) fn status_manager(&self) -> String {
        format!("kcp-kube-status-{}", self.id)
    }

    pub(super) fn selector(&self) -> Result<Selector> {
        Selector::default().equals(SYNCER, &self.id)
    }

    /// Finds the copies from one cluster, unless they are in format 1.
    pub(super) fn selector_for(&self, cluster: &ClusterName) -> Result<Selector> {
        self.selector()?
            .equals(SOURCE_CLUSTER, &cluster_label(cluster))
    }

    /// Whether the label names this syncer; `None` if there is no label.
    pub(super) fn is_labelled(&self, object: &Object) -> Option<bool> {
        object.label(SYNCER).map(|id| id == &*self.id)
    }

    /// The default namespace for an upstream one, or for a cluster's cluster-scoped objects.
    pub(super) fn namespace(&self, cluster: &ClusterName, namespace: Option<&str>) -> String {
        format!("kcp-{}", self.namespace_hash(cluster, namespace))
    }

    /// No part can hold a slash, so different parts give different text.
    pub(super) fn namespace_hash(&self, cluster: &ClusterName, namespace: Option<&str>) -> String {
        let namespace = namespace.unwrap_or_default();
        hash(&format!("{}/{cluster}/{namespace}", self.id))
    }

    pub(super) fn object_hash(&self, source: &Key) -> String {
        let (cluster, namespace) = (source.cluster(), source.namespace().unwrap_or_default());
        hash(&format!(
            "{}/{cluster}/{namespace}/{}",
            self.id,
            source.name()
        ))
    }

    /// The default place. A namespaced copy keeps its name, so that the names in a spec resolve on
    /// both sides.
    pub(super) fn place(&self, source: &Key, is_namespaced: bool) -> CopyName {
        if is_namespaced {
            return CopyName {
                namespace: Some(self.namespace(source.cluster(), source.namespace())),
                name: source.name().to_owned(),
            };
        }
        CopyName {
            namespace: None,
            name: format!("kcp-{}", self.object_hash(source)),
        }
    }

    fn is_default(&self, place: &CopyName, source: &Key) -> bool {
        *place == self.place(source, place.namespace.is_some())
    }

    fn name_digest(&self, source: &Key, place: &CopyName) -> String {
        hash(&format!("{}/{place}", self.object_hash(source)))
    }

    fn namespace_digest(
        &self,
        name: &str,
        cluster: &ClusterName,
        upstream: Option<&str>,
    ) -> String {
        hash(&format!(
            "{}/{name}",
            self.namespace_hash(cluster, upstream)
        ))
    }

    fn is_placed_for(&self, copy: &Object, source: &Key) -> bool {
        let place = CopyName::of(copy);
        match copy.annotation(NAME_DIGEST) {
            Some(digest) if digest == self.name_digest(source, &place) => true,
            _ => self.is_default(&place, source),
        }
    }

    /// The source that `copy` points at, unless it lies elsewhere than where that source's copy was
    /// made: somebody's clone of a copy has all its marks.
    pub(super) fn source_of(&self, copy: &Object) -> Option<Key> {
        named_source(copy).filter(|source| self.is_placed_for(copy, source))
    }

    /// Whether a copy that lies where that of `source` may lie is that one, even if some of its
    /// annotations are damaged.
    pub(super) fn is_for(&self, copy: &Object, source: &Key) -> bool {
        named_source(copy).as_ref() == Some(source)
            || (self.source_of(copy).is_none() && self.is_placed_for(copy, source))
    }

    /// The upstream cluster and namespace that a downstream namespace stands for.
    pub(super) fn source_of_namespace<'a>(
        &self,
        made: &'a Object,
    ) -> Option<(ClusterName, Option<&'a str>)> {
        let (name, digest) = (made.name(), made.annotation(NAME_DIGEST));
        origin_of(made).filter(|(cluster, upstream)| {
            self.namespace(cluster, *upstream) == name
                || digest == Some(&self.namespace_digest(name, cluster, *upstream))
        })
    }

    /// The metadata of the namespace `name`, which stands for `upstream` in `cluster`.
    pub(super) fn namespace_marks(
        &self,
        name: &str,
        cluster: &ClusterName,
        upstream: Option<&str>,
    ) -> Value {
        let mut metadata = json!({
            "name": name,
            "labels": {SYNCER: &*self.id},
            "annotations": {
                SOURCE_CLUSTER: cluster.as_str(),
                SOURCE_NAMESPACE: upstream.unwrap_or_default(),
            },
        });
        if name != self.namespace(cluster, upstream) {
            metadata["annotations"][NAME_DIGEST] =
                self.namespace_digest(name, cluster, upstream).into();
        }
        metadata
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
        metadata["labels"][SOURCE_CLUSTER] = cluster_label(source.cluster()).into();
        let key = source.key();
        let name_digest = (!self.is_default(place, &key)).then(|| self.name_digest(&key, place));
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
            (SOURCE_PATH, &from.path),
            (NAME_DIGEST, &name_digest),
        ] {
            if let Some(value) = value {
                metadata["annotations"][key] = value.as_str().into();
            }
        }
        body["metadata"]["annotations"][DIGEST] = digest(body.clone()).into();
    }
}

/// A cluster's name as a label's value, or as part of a name. Only odd ones need any change.
pub(super) fn cluster_label(cluster: &ClusterName) -> String {
    match cluster.as_str() {
        name if name.len() > MAX_LABEL => hash(name),
        name => name.trim_matches(['(', ')']).replace(':', "-"),
    }
}

fn named_source(copy: &Object) -> Option<Key> {
    let (cluster, namespace) = origin_of(copy)?;
    let name = copy.annotation(SOURCE_NAME)?;
    Some(Key::new(copy.resource(), &cluster, namespace, name))
}

pub(super) fn is_renamed(downstream: &Object) -> bool {
    downstream.annotation(NAME_DIGEST).is_some()
}

/// Whether `object` shows no trace of any syncer. `json` is all of it.
pub(super) fn is_unmarked(object: &Object, json: &Value) -> bool {
    let mut managers = json["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    let is_syncer = |name: &str| name.starts_with(MANAGER_PREFIX);
    !is_copy(object)
        && !(object.annotations()).any(|(key, _)| key.starts_with("kcp-kube.io/source-"))
        && !managers.any(|entry| entry["manager"].as_str().is_some_and(is_syncer))
}

/// Whether any syncer has marked `object` as a tenant's.
pub(super) fn has_origin(object: &Object) -> bool {
    object.annotation(SOURCE_CLUSTER).is_some()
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
