//! Workspaces, shards and users, on the embedded server and on a real kcp.

use serde_json::json;

use super::polling::{eventually, eventually_ok};
use super::space::Space;
use super::tasks::unique;
use super::wire::{JSON, text};
use super::world::{Server, World};

const WORKSPACES: &str = "/apis/tenancy.kcp.io/v1alpha1/workspaces";

impl World {
    /// A new workspace on the root shard, for this test alone, with the world's namespace.
    pub async fn new_workspace(&self) -> Space {
        self.new_workspace_on(0).await
    }

    /// The same on shard 0 or 1. On a real kcp with one shard, both numbers mean that shard.
    pub async fn new_workspace_on(&self, shard: usize) -> Space {
        let (config, path) = match &self.server {
            Server::Kcp(tenancy) => {
                let workspace = tenancy.create_workspace(shard % self.shard_count()).await;
                (workspace.config(), workspace.path().to_owned())
            }
            _ => {
                let shard = self.embedded_shard(shard).await;
                let workspace = shard.create_workspace(&unique("w")).expect("a workspace");
                (workspace.config(), workspace.path().to_owned())
            }
        };
        let mut space = Space::new(config);
        (space.path, space.real) = (path, self.real_kcp().is_some());
        space.create_namespace(self.namespace()).await;
        space
    }

    /// The same below `parent`, with which it goes.
    pub async fn new_workspace_below(&self, parent: &Space, name: &str, shard: usize) -> Space {
        let shard = shard % self.shard_count();
        let (config, shard_name) = (self.shard_config(shard).await, ["root", "shard-1"][shard]);
        let workspace = json!({
            "apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "Workspace", "metadata": {"name": name},
            "spec": {"location": {"selector": {"matchLabels": {"name": shard_name}}}},
        });
        let front = Space::within(&self.front_config(), parent.path());
        front.create(WORKSPACES, workspace).await;
        let cluster = eventually(name, async || {
            let workspace = front.get(&format!("{WORKSPACES}/{name}")).await?;
            let is_ready = workspace["status"]["phase"] == "Ready";
            is_ready.then(|| text(&workspace["spec"]["cluster"]).to_owned())
        });
        let mut space = Space::within(&config, &cluster.await);
        space.path = format!("{}:{name}", parent.path());
        space.real = self.real_kcp().is_some();
        let default = async || space.get("/api/v1/namespaces/default").await;
        eventually("its namespace default", default).await;
        space.create_namespace(self.namespace()).await;
        space
    }

    /// Deletes a workspace from [`new_workspace`](Self::new_workspace), and waits until it is gone.
    pub async fn delete_workspace(&self, space: &Space) {
        if let Some(kcp) = self.kcp() {
            let workspace = kcp.workspace(space.cluster()).expect("the workspace");
            return kcp.delete_workspace(&workspace).expect("its deletion");
        }
        let name = space.path().strip_prefix("root:").expect("a child of root");
        let (root, path) = (self.root(), format!("{WORKSPACES}/{name}"));
        root.delete(&path).await;
        eventually_ok(async || match root.get(&path).await {
            Some(workspace) => Err(format!("{name} to go: {}", workspace["status"])),
            None => Ok(()),
        })
        .await
    }

    /// The workspace `root`, as the shard's admin. All tests on a real kcp share it.
    pub fn root(&self) -> Space {
        let config = self.real_kcp().map(|kcp| kcp.config());
        let config = config.or_else(|| Some(self.kcp()?.config()));
        Space::within(&config.expect("a kcp"), "root")
    }

    /// How many shards [`new_workspace_on`](Self::new_workspace_on) tells apart: 1 or 2.
    pub fn shard_count(&self) -> usize {
        self.real_kcp().map_or(2, |kcp| kcp.shards().len().min(2))
    }

    /// The admin of shard 0 or 1, past the tap, at a URL without `/clusters`.
    pub async fn shard_config(&self, shard: usize) -> kube::Config {
        match self.real_kcp() {
            Some(kcp) => kcp.shards()[shard % self.shard_count()].config(),
            None => self.embedded_shard(shard).await.config(),
        }
    }

    /// `kcp-admin`, who may not use `/clusters/*`, at the front proxy if there is one.
    pub fn front_config(&self) -> kube::Config {
        if let Some(kcp) = self.real_kcp() {
            return kcp.workspace_admin_config();
        }
        let kcp = self.kcp().expect("a kcp");
        let mut config = kcp.workspace_admin_config();
        config.cluster_url = kcp.front_proxy_config().cluster_url;
        config
    }

    /// A service provider at its workspace's URL. It may use that workspace and the virtual
    /// workspaces of its exports, and nothing else. On a real kcp it is a service account.
    pub async fn provider_config(&self, space: &Space) -> kube::Config {
        if let Some(kcp) = self.kcp() {
            let workspace = kcp.workspace(space.cluster()).expect("the workspace");
            return workspace.provider_config();
        }
        let name = unique("provider-");
        let accounts = "/api/v1/namespaces/default/serviceaccounts";
        space
            .create(accounts, json!({"metadata": {"name": name}}))
            .await;
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        });
        let bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
        space.create(bindings, binding).await;
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let reply = space
            .create(&format!("{accounts}/{name}/token"), request)
            .await;

        let mut config = space.config();
        config.auth_info = Default::default();
        config.auth_info.token = Some(text(&reply["status"]["token"]).into());
        let provider = Space::new(config.clone());
        let may_read = async || (provider.read(accounts, JSON).await.status == 200).then_some(());
        eventually("the provider's rights", may_read).await;
        config
    }

    /// Shard 0 or 1 of the embedded server. The second starts when it is first asked for.
    pub async fn embedded_shard(&self, shard: usize) -> kcp_kube::testing::Shard {
        let Server::Embedded(kcp, second) = &self.server else {
            panic!("this world is not on a kcp");
        };
        if shard == 0 {
            return kcp.root_shard();
        }
        let add = async || kcp.add_shard("shard-1").await.expect("a shard");
        second.get_or_init(add).await.clone()
    }
}
