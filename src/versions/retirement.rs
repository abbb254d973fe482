//! Whether a version may be unserved and dropped.

use super::{
    census::{Census, WorkspaceCensus},
    text::objects,
};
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
    /// A proposed definition changes the kind or the scope, which the stored objects keep.
    KindOrScope,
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
    ///
    /// Where the stored versions [cannot be seen](WorkspaceCensus::sees_storage), the record stands
    /// for them, and is trusted to have been trimmed only after a migration.
    pub fn blockers(&self, version: &str) -> Vec<Blocker> {
        let mut blockers = self.unseen();
        blockers.extend(self.workspaces.iter().flat_map(|it| it.blockers(version)));
        blockers
    }

    /// Where workspaces may be that the census lacks.
    pub(super) fn unseen(&self) -> Vec<Blocker> {
        let beyond = self.beyond_source.iter().map(|why| {
            format!(
                "{why}, and the export may have other consumers; its endpoint slice shows them all"
            )
        });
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
        if let Some(count) = self.stored.get(version).copied().map(objects) {
            found.push((
                Stored,
                format!("{version} is the stored version of {count}; migrate"),
            ));
        }
        if self.persisted > 0 {
            found.push((Unknown, format!(
                "a persisted kcp.io/original-api-version hides the stored version of {}; migrate",
                objects(self.persisted)
            )));
        }
        let untold = self.unknown.unwrap_or(0).saturating_sub(self.persisted);
        if self.sees_storage && untold > 0 && self.problems.is_empty() {
            let count = objects(untold);
            found.push((
                Unknown,
                format!("the shard has not told the stored version of {count}; ask again"),
            ));
        }
        if self.on_record().iter().any(|it| it == version) {
            found.push((OnRecord, self.record_advice(version)));
        }
        if let Some(count) = self.managed_at.get(version).copied().map(objects) {
            found.push((ManagedFields, format!(
                "the managedFields of {count} refer to {version}; stop whatever writes at {version}, and then migrate"
            )));
        }
        found
            .into_iter()
            .map(|(kind, reason)| self.blocker(kind, reason))
            .collect()
    }

    fn record_advice(&self, version: &str) -> String {
        match self.identity() {
            None => format!("{version} is in the CRD's storedVersions; migrate, and trim that"),
            Some(_) if self.sees_storage => {
                format!("{version} is in the binding's storageVersions; migrate, and trim that")
            }
            Some(_) => format!(
                "{version} is in the binding's storageVersions, which only a shard's admin can trim; until one has, keep serving {version}"
            ),
        }
    }
}
