//! Whether a version may be unserved and dropped.

use super::census::{Census, WorkspaceCensus};
use crate::ClusterName;
use std::fmt;

/// Why a version has to stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BlockerKind {
    /// It is the storage version.
    StorageVersion,
    /// Objects are stored at it. Dropping it would break lists and watches, of other tenants too.
    Stored,
    /// It is on record. Unserving it would hang the deletion of bindings and workspaces.
    OnRecord,
    /// `managedFields` refer to it. Dropping it would break server-side apply.
    ManagedFields,
    /// Something could not be seen.
    Unknown,
}

/// One reason why a version has to stay. It prints as a sentence that says what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    kind: BlockerKind,
    cluster: Option<ClusterName>,
    reason: String,
}

impl Blocker {
    /// The kind of reason.
    pub fn kind(&self) -> BlockerKind {
        self.kind
    }

    /// The workspace, unless it concerns the whole census.
    pub fn cluster(&self) -> Option<&ClusterName> {
        self.cluster.as_ref()
    }

    /// The reason, without the workspace.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(cluster) = &self.cluster {
            write!(f, "workspace {cluster}: ")?;
        }
        f.write_str(&self.reason)
    }
}

impl Census {
    /// Everything that keeps `version` from being unserved and dropped. With none, it may go.
    pub fn blockers(&self, version: &str) -> Vec<Blocker> {
        let mut blockers = self.unseen();
        blockers.extend(self.workspaces.iter().flat_map(|it| it.blockers(version)));
        blockers
    }

    /// Where workspaces may be that the census lacks.
    pub(super) fn unseen(&self) -> Vec<Blocker> {
        let is_bound = self.workspaces.iter().any(|it| it.identity().is_some());
        let beyond = self.beyond_source.iter().filter(|_| is_bound);
        let beyond = beyond.map(|why| format!("{why}, and the export may have other consumers"));
        let reasons = self.gaps.iter().map(ToString::to_string).chain(beyond);
        let blocker = |reason| Blocker {
            kind: BlockerKind::Unknown,
            cluster: None,
            reason,
        };
        reasons.map(blocker).collect()
    }
}

impl WorkspaceCensus {
    pub(super) fn blocker(&self, kind: BlockerKind, reason: String) -> Blocker {
        Blocker {
            kind,
            cluster: Some(self.cluster().clone()),
            reason,
        }
    }

    pub(super) fn blockers(&self, version: &str) -> Vec<Blocker> {
        use BlockerKind::{ManagedFields, OnRecord, StorageVersion, Stored, Unknown};
        let mut found = Vec::from_iter(self.problems.iter().map(|it| (Unknown, it.to_string())));
        if self.storage() == Some(version) {
            found.push((
                StorageVersion,
                format!("{version} is the storage version; switch that first"),
            ));
        }
        if let Some(count) = self.stored.get(version) {
            found.push((
                Stored,
                format!("{count} objects are stored at {version}; migrate them"),
            ));
        }
        if self.persisted > 0 {
            let count = self.persisted;
            found.push((Unknown, format!(
                "{count} objects have a persisted kcp.io/original-api-version, so their stored version is unknown; migrate them"
            )));
        }
        if self.on_record().iter().any(|it| it == version) {
            found.push((OnRecord, self.record_advice(version)));
        }
        if let Some(count) = self.managed_at.get(version) {
            found.push((ManagedFields, format!(
                "the managedFields of {count} objects refer to {version}; stop whatever writes at {version}, and then migrate"
            )));
        }
        found
            .into_iter()
            .map(|(kind, reason)| self.blocker(kind, reason))
            .collect()
    }

    fn record_advice(&self, version: &str) -> String {
        let sees_storage = self.unknown == Some(self.persisted) && !self.stored.is_empty();
        match self.identity() {
            None => format!("{version} is in the CRD's storedVersions; migrate, and trim that"),
            Some(_) if sees_storage => {
                format!("{version} is in the binding's storageVersions; migrate, and trim that")
            }
            Some(_) => format!(
                "{version} is in the binding's storageVersions, which only a shard's admin can trim; until one has, keep serving {version}"
            ),
        }
    }
}
