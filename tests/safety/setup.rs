//! A server that wants a token, and a folder for kubeconfigs that lead to it.

use kcp_kube::{
    Client, Error, Result, Source,
    testing::{ExportSpec, Kcp},
};
use std::{fs, path::PathBuf};
use tempfile::TempDir;

pub(crate) const TOKEN: &str = "t0ken-of-the-admin";

pub(crate) struct Setup {
    pub(crate) kcp: Kcp,
    dir: TempDir,
}

impl Setup {
    pub(crate) async fn new() -> Self {
        let kcp = Kcp::start_strict().await.unwrap();
        kcp.root_shard().require_token(TOKEN);
        kcp.create_workspace("team").unwrap();
        let export = kcp.root().export(ExportSpec::new("empty")).unwrap();
        kcp.root().bind(&export).unwrap();
        Self {
            kcp,
            dir: tempfile::tempdir().unwrap(),
        }
    }

    pub(crate) fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    /// A kubeconfig for this server; `user` is the inside of a YAML flow mapping.
    pub(crate) fn yaml(&self, user: &str) -> String {
        yaml(&format!("server: {}", self.kcp.url()), user)
    }

    /// A user whose exec plugin is this shell script, which runs in the folder.
    pub(crate) fn plugin(&self, script: &str) -> String {
        let folder = self.dir.path().display();
        let path = self.file(
            "plugin.sh",
            format!("cd '{folder}'\necho >> runs\n{script}\n"),
        );
        let api = "apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never";
        format!("exec: {{{api}, command: sh, args: ['{}']}}", path.display())
    }

    pub(crate) fn plugin_runs(&self) -> usize {
        self.read_file("runs").lines().count()
    }

    pub(crate) fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join(name)).unwrap()
    }

    pub(crate) async fn client(&self, kubeconfig: impl AsRef<[u8]>) -> Result<Client> {
        Client::from_kubeconfig(self.file("config", kubeconfig)).await
    }

    /// Why a kubeconfig does not work, be it on loading or on the first request.
    pub(crate) async fn failure(&self, kubeconfig: impl AsRef<[u8]>) -> Error {
        self.attempt(kubeconfig).await.unwrap_err()
    }

    pub(crate) async fn attempt(&self, kubeconfig: impl AsRef<[u8]>) -> Result<()> {
        read(&self.client(kubeconfig).await?).await
    }
}

pub(crate) fn yaml(cluster: &str, user: &str) -> String {
    format!(
        "apiVersion: v1
kind: Config
current-context: here
contexts:
- name: here
  context: {{cluster: kcp, user: me}}
clusters:
- name: kcp
  cluster:
    {cluster}
users:
- name: me
  user: {{{user}}}
"
    )
}

/// A line of shell that prints an ExecCredential with these fields in its status.
pub(crate) fn credential(status: &str) -> String {
    let head = r#""apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential""#;
    format!("cat <<END\n{{{head}, \"status\": {{{status}}}}}\nEND")
}

pub(crate) async fn read(client: &Client) -> Result<()> {
    let namespaces = client.workspace("root:team")?.list("namespaces.v1").await?;
    assert!(
        namespaces
            .iter()
            .any(|found| found.object().name() == "default")
    );
    Ok(())
}

/// Reads through the virtual workspace at `server`, as for a URL in a slice.
pub(crate) async fn read_at(client: &Client, server: &str) -> Result<()> {
    let source = Source::virtual_workspace(&format!("{server}/services/apiexport/root/empty"));
    let root = client.with_source(source)?.workspace("root")?;
    assert!(
        !root
            .list("apibindings.v1alpha1.apis.kcp.io")
            .await?
            .is_empty()
    );
    Ok(())
}
