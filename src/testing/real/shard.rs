//! A shard of a real kcp.

use std::{fmt, io};

use super::http;
use super::server::Server;
use super::workspace::RealWorkspace;

/// A shard of a [`RealKcp`](super::RealKcp).
pub struct RealShard {
    pub(super) name: String,
    pub(super) config: kube::Config,
    pub(super) workspace_admin: kube::Config,
    /// `None` if somebody else started it.
    pub(super) server: Option<Server>,
}

impl RealShard {
    /// The name of its Shard object in `root`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its base URL, without `/clusters`.
    pub fn url(&self) -> String {
        http::url(&self.config)
    }

    /// The shard admin's configuration for [`url`](Self::url).
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// Creates the workspace `root:<name>` on this shard, and waits until it can be used.
    pub async fn create_workspace(&self, name: &str) -> io::Result<RealWorkspace> {
        RealWorkspace::create(&self.workspace_admin, name, &self.name, &self.config).await
    }

    /// Ends the shard's process abruptly. Its data stays. Fails on an attached kcp.
    pub fn kill(&self) -> io::Result<()> {
        self.server().map(Server::kill)
    }

    /// Kills the shard if it runs, starts it with the same data, URL and credentials, and waits
    /// until it is ready. Fails on an attached kcp.
    pub async fn restart(&self) -> io::Result<()> {
        self.server()?.restart().await
    }

    fn server(&self) -> io::Result<&Server> {
        let why = "an attached kcp cannot be killed or restarted";
        let server = self.server.as_ref();
        server.ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, why))
    }
}

impl fmt::Debug for RealShard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RealShard")
            .field("name", &self.name)
            .field("url", &self.url())
            .finish()
    }
}
