//! The handle to one shard.

use std::fmt;
use std::sync::Arc;

use super::instance::Instance;
use super::workspace::Workspace;
use crate::testing::controllers::{clusters, settle, workspaces};
use crate::testing::error::{Error, Result};
use crate::testing::state::world::{ROOT, ShardId, World};

/// A shard of an embedded kcp, with a port and a resourceVersion sequence of its own.
#[derive(Clone)]
pub struct Shard {
    instance: Arc<Instance>,
    id: ShardId,
    name: String,
}

impl Shard {
    pub(super) fn new(instance: Arc<Instance>, id: ShardId, name: &str) -> Self {
        Self {
            instance,
            id,
            name: name.into(),
        }
    }

    /// The name of its Shard object in `root`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its base URL, without `/clusters`.
    pub fn url(&self) -> String {
        self.instance.url(self.id)
    }

    /// The admin configuration for [`url`](Self::url), with the shard's token if it requires one.
    pub fn config(&self) -> kube::Config {
        self.instance.config(self.id, "")
    }

    /// A client like one made from [`config`](Self::config), but without a socket.
    pub fn kube_client(&self) -> kube::Client {
        self.instance.client(self.id, "")
    }

    /// From now on answers 401 to every request that has neither this bearer token nor a provider's.
    pub fn require_token(&self, token: &str) {
        self.instance.server.world.lock().shards[self.id].token = Some(token.into());
    }

    /// Creates the workspace `root:<name>` on this shard.
    pub fn create_workspace(&self, name: &str) -> Result<Workspace> {
        let (cluster, path) =
            self.change(|world| workspaces::create(world, self.id, ROOT, name))?;
        Ok(Workspace::new(self.instance.clone(), cluster, path))
    }

    /// Moves a workspace here. Its objects appear with their UIDs and new resourceVersions, then leave the old shard.
    pub fn adopt(&self, workspace: &Workspace) -> Result<()> {
        self.change(|world| {
            let source = clusters::copy_to(world, workspace.cluster(), self.id)?;
            settle(world);
            clusters::vacate(world, source, workspace.cluster());
            Ok(())
        })
    }

    /// Drops all connections, and each new one. Its Shard object and its slice URLs stay, and shortcuts still work.
    pub fn kill(&self) {
        self.instance.set_down(self.id, true);
    }

    /// Undoes [`kill`](Self::kill): it serves again, at the same URL.
    pub fn revive(&self) {
        self.instance.set_down(self.id, false);
    }

    /// Drops all connections, and comes back as a kcp does that is still starting, also after [`kill`](Self::kill).
    ///
    /// Until [`finish_startup`](Self::finish_startup), `/readyz` answers 500, every workspace path 404, providers
    /// get 403, and discovery lacks all bound APIs. Cluster names work.
    pub fn restart(&self) {
        self.kill();
        self.instance.server.world.lock().shards[self.id].starting = true;
        self.revive();
    }

    /// Ends the start-up phase that [`restart`](Self::restart) began.
    pub fn finish_startup(&self) {
        self.instance.server.world.lock().shards[self.id].starting = false;
    }

    /// Retires it for good: its workspaces, its slice URLs and its Shard object go, and its port closes.
    pub fn remove(&self) -> Result<()> {
        self.instance.remove_shard(self.id)
    }

    fn change<T>(&self, change: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.instance
            .server
            .change(|world| match world.shards[self.id].removed {
                true => Err(Error::not_found("core.kcp.io", "shards", &self.name)),
                false => change(world),
            })
    }
}

impl fmt::Debug for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shard")
            .field("name", &self.name)
            .field("url", &self.url())
            .finish()
    }
}
