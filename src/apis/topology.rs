use super::{
    condition::Condition,
    define::{resource, structs},
};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;
use std::collections::BTreeMap;

resource! {
    /// The object named `cluster` inside each logical cluster, which says what state that is in.
    /// Its annotation `kcp.io/path` is the workspace's path.
    LogicalCluster(
        "core.kcp.io", "v1alpha1", "logicalclusters", LogicalClusterSpec, LogicalClusterStatus
    )
}

resource! {
    /// One kcp server, which hosts some of the logical clusters. Shards are listed in `root`.
    Shard("core.kcp.io", "v1alpha1", "shards", ShardSpec, ShardStatus)
}

structs! {
    /// The spec of a [`LogicalCluster`].
    pub struct LogicalClusterSpec {
        /// The [`Workspace`](super::Workspace) that it was made for.
        pub owner: Option<LogicalClusterOwner>,
        /// The user who made that workspace.
        pub created_by: Option<UserInfo>,
        /// The initializers that it began with.
        pub initializers: Vec<String>,
        /// The terminators that it began with.
        pub terminators: Vec<String>,
        /// Whether it may be deleted itself, and not only through its owner.
        pub directly_deletable: Option<bool>,
    }

    /// The object in another cluster that a [`LogicalCluster`] was made for.
    pub struct LogicalClusterOwner {
        /// Its group and version.
        pub api_version: String,
        /// Its resource's plural name.
        pub resource: String,
        /// The name of its cluster.
        pub cluster: String,
        /// Its namespace, if it has one.
        pub namespace: Option<String>,
        /// Its name.
        pub name: String,
        /// Its UID.
        pub uid: String,
    }

    /// The status of a [`LogicalCluster`].
    pub struct LogicalClusterStatus {
        /// Such as `Scheduling`, `Initializing`, `Ready` or `Terminating`.
        pub phase: Option<String>,
        /// Its address.
        #[serde(rename = "URL")]
        pub url: Option<String>,
        /// The initializers that have yet to release it.
        pub initializers: Vec<String>,
        /// The terminators that have yet to release it.
        pub terminators: Vec<String>,
        /// Its conditions.
        pub conditions: Vec<Condition>,
    }

    /// The spec of a [`Shard`].
    pub struct ShardSpec {
        /// The shard's own address.
        #[serde(rename = "baseURL")]
        pub base_url: String,
        /// The address that users are given, usually the front proxy's.
        #[serde(rename = "externalURL")]
        pub external_url: Option<String>,
        /// The address of its virtual workspaces.
        #[serde(rename = "virtualWorkspaceURL")]
        pub virtual_workspace_url: Option<String>,
    }

    /// The status of a [`Shard`].
    pub struct ShardStatus {
        /// How much it can hold: a number or a quantity for each name.
        pub capacity: BTreeMap<String, Value>,
        /// Its conditions.
        pub conditions: Vec<Condition>,
    }
}
