//! What an object says about its owners, in owner references or in the annotation.

use crate::{ClusterName, Error, ErrorKind, Object, Owner, Result};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt};

/// The annotation that names owners in other workspaces: a JSON array of objects with `cluster`,
/// `apiVersion`, `kind`, `name` and `uid`, `namespace` if the kind is namespaced, and optionally
/// `blockOwnerDeletion`. See [`Collector::allow`](super::Collector::allow).
pub const OWNERS_ANNOTATION: &str = "kcp-kube.io/owners";

/// Each may cost a live read.
const MAX_ANNOTATED_OWNERS: usize = 64;

/// One incarnation of an object. A UID alone is not: any tenant can write any UID anywhere.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct ObjectId {
    pub(super) cluster: ClusterName,
    pub(super) uid: String,
}

impl ObjectId {
    pub(super) fn of(object: &Object) -> Self {
        Self {
            cluster: object.cluster().clone(),
            uid: object.uid().to_owned(),
        }
    }
}

/// Where to look for an owner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct OwnerAddress {
    pub(super) id: ObjectId,
    pub(super) group: String,
    pub(super) kind: String,
    /// For an owner reference, the dependent's own: it applies if the kind is namespaced.
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    pub(super) is_annotated: bool,
}

impl fmt::Display for OwnerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind.escape_debug())?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group.escape_debug())?;
        }
        f.write_str(" ")?;
        if self.is_annotated {
            write!(f, "{}|", self.id.cluster)?;
            if let Some(namespace) = &self.namespace {
                write!(f, "{}/", namespace.escape_debug())?;
            }
        }
        write!(f, "{}", self.name.escape_debug())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct OwnerEdge {
    pub(super) owner: OwnerAddress,
    pub(super) blocks: bool,
}

impl OwnerEdge {
    pub(super) fn local(dependent: &Object, owner: Owner<'_>) -> Self {
        Self {
            owner: OwnerAddress {
                id: ObjectId {
                    cluster: dependent.cluster().clone(),
                    uid: owner.uid().to_owned(),
                },
                group: group_of(owner.api_version()).to_owned(),
                kind: owner.kind().to_owned(),
                namespace: dependent.namespace().map(str::to_owned),
                name: owner.name().to_owned(),
                is_annotated: false,
            },
            blocks: owner.blocks_owner_deletion(),
        }
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// One element of the annotation, as it is stored.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct AnnotatedOwner {
    cluster: String,
    api_version: String,
    kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    uid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) block_owner_deletion: Option<bool>,
}

impl AnnotatedOwner {
    /// The error does not quote the annotation.
    pub(super) fn read(object: &Object) -> Result<Vec<Self>> {
        let Some(text) = object.annotation(OWNERS_ANNOTATION) else {
            return Ok(Vec::new());
        };
        let entries: Vec<Self> = serde_json::from_str(text).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            refused(format!(
                "it is not a JSON array of owners (line {line}, column {column})"
            ))
        })?;
        if entries.len() > MAX_ANNOTATED_OWNERS {
            return Err(refused(format!(
                "it has more than {MAX_ANNOTATED_OWNERS} owners"
            )));
        }
        Ok(entries)
    }

    pub(super) fn names(&self, id: &ObjectId) -> bool {
        id.cluster == self.cluster.as_str() && id.uid == self.uid
    }

    pub(super) fn into_reference(self) -> Result<OwnerEdge> {
        let required = [&self.api_version, &self.kind, &self.name, &self.uid];
        if required.iter().any(|text| text.is_empty()) || self.namespace.as_deref() == Some("") {
            return Err(refused("an owner has an empty field"));
        }
        let cluster = (self.cluster.parse::<ClusterName>().ok())
            .filter(|cluster| !cluster.is_path())
            .ok_or_else(|| refused("an owner's cluster is not the name of a logical cluster"))?;
        Ok(OwnerEdge {
            owner: OwnerAddress {
                id: ObjectId {
                    cluster,
                    uid: self.uid,
                },
                group: group_of(&self.api_version).to_owned(),
                kind: self.kind,
                namespace: self.namespace,
                name: self.name,
                is_annotated: true,
            },
            blocks: self.block_owner_deletion == Some(true),
        })
    }
}

pub(super) fn refused(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, why)
}

/// The pairs of an owner's and a dependent's cluster for which the annotation counts.
#[derive(Clone, Debug, Default)]
pub(super) struct AllowList(BTreeSet<(ClusterName, ClusterName)>);

impl AllowList {
    pub(super) fn insert(&mut self, owners: ClusterName, dependents: ClusterName) {
        self.0.insert((owners, dependents));
    }

    pub(super) fn allows(&self, owners: &ClusterName, dependents: &ClusterName) -> bool {
        self.0.contains(&(owners.clone(), dependents.clone()))
    }

    /// The other clusters in which objects of `owners` may have dependents.
    pub(super) fn dependents_of(&self, owners: &ClusterName) -> Vec<ClusterName> {
        let pairs = self.0.iter();
        pairs
            .filter(|(from, to)| from == owners && to != owners)
            .map(|(_, to)| to.clone())
            .collect()
    }

    pub(super) fn clusters(&self) -> impl Iterator<Item = &ClusterName> {
        self.0.iter().flat_map(|(from, to)| [from, to])
    }
}
