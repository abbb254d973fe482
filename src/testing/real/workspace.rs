//! A workspace of a real kcp.

use std::{fmt, io};

use serde_json::json;

use super::http::{Http, Patience, within};
use crate::testing::json::Json;

const WORKSPACES: &str = "/clusters/root/apis/tenancy.kcp.io/v1alpha1/workspaces";

/// A workspace of a [`RealKcp`](super::RealKcp). Dropping this handle does not delete it.
#[derive(Clone)]
pub struct RealWorkspace {
    name: String,
    cluster: String,
    path: String,
    config: kube::Config,
}

impl RealWorkspace {
    /// The logical cluster's name.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The path, such as `root:team`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The shard admin's configuration for this workspace. Its URL ends in `/clusters/<name>`.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    pub(super) async fn create(
        admin: &kube::Config,
        name: &str,
        shard: &str,
        shard_admin: &kube::Config,
    ) -> io::Result<Self> {
        let cluster = create_in_root(admin, name, shard).await?;
        Ok(Self {
            name: name.into(),
            path: format!("root:{name}"),
            config: within(shard_admin, &cluster)?,
            cluster,
        })
    }

    pub(super) async fn delete(&self, admin: &kube::Config) -> io::Result<()> {
        delete_from_root(admin, &self.name).await
    }
}

/// Creates `root:<name>` through the API, waits until it can be used, and returns its cluster's name.
pub(crate) async fn create_in_root(
    admin: &kube::Config,
    name: &str,
    shard: &str,
) -> io::Result<String> {
    let (front, patience) = (Http::new(admin)?, Patience::new());
    let spec = json!({
        "type": {"name": "universal", "path": "root"},
        "location": {"selector": {"matchLabels": {"name": shard}}},
    });
    let workspace = json!({
        "apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "Workspace",
        "metadata": {"name": name}, "spec": spec,
    });
    let mut workspace = front.post(WORKSPACES, &workspace).await?;
    while workspace["status"]["phase"] != "Ready" {
        let obstacle = format!("workspace {name} is not ready: {}", workspace["status"]);
        patience.wait(obstacle).await?;
        workspace = front.get(&format!("{WORKSPACES}/{name}")).await?;
    }

    // A ready workspace may still answer 403, or be unknown to the front proxy.
    let probe = format!("/clusters/root:{name}/api/v1/namespaces/default");
    while let Err(error) = front.get(&probe).await {
        patience.wait(error.to_string()).await?;
    }
    // Its default bindings are served later still, by discovery and by their handlers.
    let tenancy = format!("/clusters/root:{name}/apis/tenancy.kcp.io");
    for part in ["", "/v1alpha1/workspaces", "/v1alpha1/workspacetypes"] {
        while let Err(error) = front.get(&format!("{tenancy}{part}")).await {
            patience.wait(error.to_string()).await?;
        }
    }
    Ok(workspace["spec"]["cluster"].text().into())
}

pub(crate) async fn delete_from_root(admin: &kube::Config, name: &str) -> io::Result<()> {
    let path = format!("{WORKSPACES}/{name}");
    match Http::new(admin)?.delete(&path).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

impl fmt::Debug for RealWorkspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RealWorkspace")
            .field("path", &self.path)
            .field("cluster", &self.cluster)
            .finish()
    }
}
