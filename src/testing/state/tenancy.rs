//! Initializers and terminators: controllers that a workspace waits for at either end of its life.

use serde_json::Value;
use sha2::{Digest, Sha224};

use super::store::Stored;
use crate::testing::json::{Json, hex};

pub(crate) const PHASE_LABEL: &str = "tenancy.kcp.io/phase";
pub(crate) const SHARD_ANNOTATION: &str = "core.kcp.io/shard";
pub(crate) const TYPE_ANNOTATION: &str = "internal.tenancy.kcp.io/type";
pub(crate) const CREATOR_ANNOTATION: &str = "experimental.tenancy.kcp.io/owner";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hook {
    Initializer,
    Terminator,
}

impl Hook {
    pub(crate) const ALL: [Self; 2] = [Self::Initializer, Self::Terminator];

    /// The name of a WorkspaceType's initializer and of its terminator.
    pub(crate) fn name(workspace_type: &Stored) -> String {
        format!("{}:{}", workspace_type.key.cluster, workspace_type.key.name)
    }

    pub(crate) fn of_service(service: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|hook| hook.service() == service)
    }

    /// The segment after `/services`.
    pub(crate) fn service(self) -> &'static str {
        match self {
            Self::Initializer => "initializingworkspaces",
            Self::Terminator => "terminatingworkspaces",
        }
    }

    /// Also the WorkspaceType's field that asks for it.
    pub(crate) fn noun(self) -> &'static str {
        self.list().trim_end_matches('s')
    }

    /// The LogicalCluster's field that lists those that have yet to finish.
    pub(crate) fn list(self) -> &'static str {
        match self {
            Self::Initializer => "initializers",
            Self::Terminator => "terminators",
        }
    }

    /// The label by which a virtual workspace finds the LogicalClusters that wait for `name`.
    pub(crate) fn label(self, name: &str) -> (String, String) {
        let hash = hex(&Sha224::digest(name));
        (format!("{:.63}", self.label_prefix() + &hash), hash)
    }

    pub(crate) fn relabel(self, cluster: &mut Value) {
        if let Some(Value::Object(labels)) = cluster.pointer_mut("/metadata/labels") {
            labels.retain(|key, _| !key.starts_with(&self.label_prefix()));
        }
        for name in cluster["status"][self.list()].items().to_vec() {
            let (key, value) = self.label(name.text());
            cluster.set(&["metadata", "labels", &key], value);
        }
    }

    fn label_prefix(self) -> String {
        format!("{}.internal.kcp.io/", self.noun())
    }
}

/// The phase that a LogicalCluster should be in.
pub(crate) fn phase(cluster: &Value) -> &'static str {
    let waits_for = |hook: Hook| !cluster["status"][hook.list()].items().is_empty();
    if cluster.is_deleting() && waits_for(Hook::Terminator) {
        "Terminating"
    } else if cluster.is_deleting() {
        "Deleting"
    } else if waits_for(Hook::Initializer) {
        "Initializing"
    } else if cluster["metadata"]["annotations"]["core.kcp.io/inactive"] == "true" {
        "Inactive"
    } else {
        "Ready"
    }
}
