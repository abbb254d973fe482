//! Workspaces on a real kcp with a single shard.

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use super::space::Space;
use super::tasks::{BACKGROUND, Patience, unique};
use super::wire::text;

const VARIABLE: &str = "KCP_KUBE_TEST_KUBECONFIG";
const WORKSPACES: &str = "/apis/tenancy.kcp.io/v1alpha1/workspaces";

/// The workspaces that one test made under `root`. They are deleted when this is dropped.
pub struct RealKcp {
    shard_admin: kube::Config,
    kcp_admin: kube::Config,
    workspaces: Vec<String>,
}

impl RealKcp {
    /// `None` when the environment names no kcp.
    pub async fn from_env() -> Option<Self> {
        let path = std::env::var_os(VARIABLE).filter(|path| !path.is_empty())?;
        let file = Kubeconfig::read_from(path);
        let file = file.unwrap_or_else(|error| panic!("{VARIABLE}: {error}"));
        Some(Self {
            shard_admin: context(&file, "shard-base").await,
            kcp_admin: context(&file, "base").await,
            workspaces: Vec::new(),
        })
    }

    /// The shard's admin, who alone may use `/clusters/*`.
    pub fn config(&self) -> kube::Config {
        self.shard_admin.clone()
    }

    /// Creates a workspace, waits until it can be used, and returns its logical cluster's name.
    pub async fn create_workspace(&mut self) -> String {
        let (root, name) = (Space::within(&self.kcp_admin, "root"), unique("kcp-kube-"));
        let workspace = json!({
            "apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "Workspace",
            "metadata": {"name": name},
            "spec": {"type": {"name": "universal", "path": "root"}},
        });
        root.create(WORKSPACES, workspace).await;
        let path = format!("{WORKSPACES}/{name}");
        self.workspaces.push(path.clone());

        let mut patience = Patience::new();
        loop {
            // A universal workspace has its `default` namespace by the time it is ready.
            let workspace = root.get(&path).await.expect("the new workspace");
            if workspace["status"]["phase"] == "Ready" {
                return text(&workspace["spec"]["cluster"]).to_owned();
            }
            let what = format!("workspace {name} to be ready: {}", workspace["status"]);
            patience.wait(&what).await;
        }
    }
}

impl Drop for RealKcp {
    fn drop(&mut self) {
        // The process may end right after this test, so wait, on a thread that may block.
        std::thread::scope(|scope| {
            let cleaner = scope.spawn(|| {
                BACKGROUND.block_on(async {
                    let root = Space::within(&self.kcp_admin, "root");
                    for path in &self.workspaces {
                        root.delete(path).await;
                    }
                });
            });
            let _ = cleaner.join();
        });
    }
}

async fn context(file: &Kubeconfig, name: &str) -> kube::Config {
    let options = KubeConfigOptions {
        context: Some(name.to_owned()),
        ..Default::default()
    };
    let config = kube::Config::from_custom_kubeconfig(file.clone(), &options).await;
    config.unwrap_or_else(|error| panic!("{VARIABLE} must name kcp's admin.kubeconfig: {error}"))
}
