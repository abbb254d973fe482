//! A fresh workspace on either server.

use std::path::Path;
use std::{fmt, io, thread};

use kube::config::Kubeconfig;
use tempfile::NamedTempFile;

use super::kcp::TestKcp;
use crate::testing::json::random_text;
use crate::testing::real::{context, create_in_root, delete_from_root};
use crate::{Client, Source, Workspace};

/// A workspace that one test has to itself, with its admin's credentials in three forms.
///
/// It keeps its [`TestKcp`] running. Dropping it removes the kubeconfig file, and on a kcp that
/// outlives the tests it asks for the workspace's deletion.
pub struct TestWorkspace {
    path: String,
    cluster: String,
    config: kube::Config,
    client: Client,
    workspace: Workspace,
    kubeconfig: NamedTempFile,
    _cleanup: Cleanup,
}

impl TestWorkspace {
    pub(super) async fn create(kcp: &TestKcp, shard: &str) -> io::Result<Self> {
        let suffix = random_text(b"0123456789abcdefghijklmnopqrstuvwxyz", 10);
        let (name, all) = (format!("test-{suffix}"), kcp.kubeconfig()?);
        let path = format!("root:{name}");
        let cleanup = Cleanup {
            kcp: kcp.clone(),
            admin: context(&all, "base").await?,
            name,
        };
        let cluster = create_in_root(&cleanup.admin, &cleanup.name, shard).await?;

        let (own, kubeconfig) = (narrow(all, &path), NamedTempFile::new()?);
        serde_json::to_writer_pretty(&kubeconfig, &own)?;
        let config = context(&own, "base").await?;
        let client = Client::from_config(config.clone());
        let client = client.and_then(|client| client.with_source(Source::single()));
        let client = client.map_err(io::Error::other)?;
        Ok(Self {
            workspace: client.own_workspace().map_err(io::Error::other)?,
            path,
            cluster,
            config,
            client,
            kubeconfig,
            _cleanup: cleanup,
        })
    }

    /// The path, such as `root:test-4k2m9x0qzt`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The logical cluster's name.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// A client whose source is this workspace alone. It reaches all others by path or name.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// That client's handle on this workspace.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// A configuration whose URL ends in `/clusters/<path>`.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// A kubeconfig file with the same content, for a program under test.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }
}

/// Keeps only the context `base`, and points it at the workspace.
fn narrow(mut all: Kubeconfig, path: &str) -> Kubeconfig {
    all.current_context = Some("base".into());
    all.contexts.retain(|it| it.name == "base");
    let base = all.contexts.first().and_then(|it| it.context.clone());
    let base = base.unwrap_or_default();
    all.clusters.retain(|it| it.name == base.cluster);
    all.auth_infos
        .retain(|it| Some(&it.name) == base.user.as_ref());
    let clusters = all.clusters.iter_mut().filter_map(|it| it.cluster.as_mut());
    for url in clusters.filter_map(|cluster| cluster.server.as_mut()) {
        *url = format!("{}/clusters/{path}", url.trim_end_matches('/'));
    }
    all
}

struct Cleanup {
    kcp: TestKcp,
    admin: kube::Config,
    name: String,
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        if !self.kcp.outlives_the_tests() {
            return;
        }
        // The test's runtime may end right after this, and its thread may not block on a future.
        let delete = || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build()?;
            runtime.block_on(delete_from_root(&self.admin, &self.name))
        };
        if let Ok(Err(error)) = thread::scope(|scope| scope.spawn(delete).join()) {
            tracing::warn!(%error, name = self.name, "a test's workspace is left behind");
        }
    }
}

impl fmt::Debug for TestWorkspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestWorkspace")
            .field("path", &self.path)
            .field("cluster", &self.cluster)
            .finish_non_exhaustive()
    }
}
