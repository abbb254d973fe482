//! Finding kcp's programs, and their command lines.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::credentials::{
    CLUSTER_ADMIN, Credentials, EXTERNAL_CLUSTER_ADMIN, KCP_ADMIN, SHARD_ADMIN,
};
use super::process::{free_port, on_path, scratch};
use super::server::Server;

/// A kcp whose programs are all ready.
pub(super) struct Launched {
    /// Like kcp's own `admin.kubeconfig`.
    pub(super) kubeconfig: Kubeconfig,
    pub(super) shards: Vec<(&'static str, Server)>,
    /// The cache server and the front proxy.
    pub(super) others: Vec<Server>,
}

pub(super) async fn one_shard(flags: Vec<String>) -> io::Result<Launched> {
    let (kcp, port) = (find_kcp()?, free_port()?);
    let site = Site::new()?;
    let root = site.shard(&kcp, "root", port, flags).await?;
    root.ready().await?;
    Ok(Launched {
        kubeconfig: site.admin_kubeconfig(port, port)?,
        shards: vec![("root", root)],
        others: Vec::new(),
    })
}

pub(super) async fn two_shards(flags: Vec<String>) -> io::Result<Launched> {
    let kcp = find_kcp()?;
    let cache = find_beside(&kcp, "cache-server")?;
    let proxy = find_beside(&kcp, "kcp-front-proxy")?;
    let site = Site::new()?;
    let (root_port, front_port, cache_port) = (free_port()?, free_port()?, free_port()?);

    let cache = site.cache_server(&cache, cache_port).await?;
    cache.ready().await?;

    let keys = &site.credentials;
    let save =
        |name, port, user| keys.save(name, &keys.kubeconfig(&[("shard-base", &url(port), user)]));
    let mut to_cache = keys.kubeconfig(&[("cache", &url(cache_port), SHARD_ADMIN)]);
    to_cache["users"][0]["user"] = json!({"client-certificate": keys.file("client.crt"), "client-key": keys.file("client.key")});
    let to_root = save("root", root_port, SHARD_ADMIN)?;
    let internal = save("internal", root_port, CLUSTER_ADMIN)?;
    let external = save("external", front_port, EXTERNAL_CLUSTER_ADMIN)?;
    let mut args = vec![
        format!("--cache-kubeconfig={}", keys.save("cache", &to_cache)?),
        format!("--shard-external-url={}", url(front_port)),
        format!("--logical-cluster-admin-kubeconfig={internal}"),
        format!("--external-logical-cluster-admin-kubeconfig={external}"),
    ];
    args.extend(flags);
    let root = site.shard(&kcp, "root", root_port, args.clone()).await?;
    args.push(format!("--root-shard-kubeconfig-file={to_root}"));
    let second = site.shard(&kcp, "shard-1", free_port()?, args).await?;
    root.ready().await?;
    let proxy = site
        .front_proxy(&proxy, front_port, root_port, &to_root)
        .await?;
    second.ready().await?;
    proxy.ready().await?;
    Ok(Launched {
        kubeconfig: site.admin_kubeconfig(front_port, root_port)?,
        shards: vec![("root", root), ("shard-1", second)],
        others: vec![cache, proxy],
    })
}

/// One context of `kubeconfig`.
pub(crate) async fn context(kubeconfig: &Kubeconfig, name: &str) -> io::Result<kube::Config> {
    let options = KubeConfigOptions {
        context: Some(name.into()),
        ..Default::default()
    };
    let config = kube::Config::from_custom_kubeconfig(kubeconfig.clone(), &options).await;
    config.map_err(|error| {
        io::Error::other(format!(
            "the context {name:?} of kcp's admin kubeconfig: {error}"
        ))
    })
}

/// The folder and the credentials that the programs of one kcp share.
struct Site {
    home: Arc<TempDir>,
    credentials: Credentials,
}

impl Site {
    fn new() -> io::Result<Self> {
        let home = Arc::new(scratch()?);
        let credentials = Credentials::create(home.path())?;
        Ok(Self { home, credentials })
    }

    fn admin_kubeconfig(&self, front_port: u16, root_port: u16) -> io::Result<Kubeconfig> {
        parse(self.credentials.kubeconfig(&[
            (
                "root",
                &format!("{}/clusters/root", url(front_port)),
                KCP_ADMIN,
            ),
            ("base", &url(front_port), KCP_ADMIN),
            ("shard-base", &url(root_port), SHARD_ADMIN),
        ]))
    }

    async fn shard(
        &self,
        kcp: &Path,
        name: &str,
        port: u16,
        more: Vec<String>,
    ) -> io::Result<Server> {
        let file = |name| self.credentials.file(name);
        let mut args = vec![
            "start".into(),
            format!("--shard-name={name}"),
            format!("--shard-base-url={}", url(port)),
            format!("--token-auth-file={}", file("tokens.csv")),
            format!("--root-ca-file={}", file("ca.crt")),
            format!("--service-account-key-file={}", file("service-account.pub")),
            format!(
                "--service-account-private-key-file={}",
                file("service-account.key")
            ),
            format!(
                "--service-account-signing-key-file={}",
                file("service-account.key")
            ),
        ];
        args.extend(etcd_ports()?.into_iter().chain(more));
        self.serve(kcp, name, port, args).await
    }

    async fn cache_server(&self, program: &Path, port: u16) -> io::Result<Server> {
        let mut args = vec![format!(
            "--client-ca-file={}",
            self.credentials.file("ca.crt")
        )];
        args.extend(etcd_ports()?);
        self.serve(program, "cache", port, args).await
    }

    /// The proxy passes bearer tokens on, and the shards check them.
    async fn front_proxy(
        &self,
        program: &Path,
        port: u16,
        root_port: u16,
        to_root: &str,
    ) -> io::Result<Server> {
        let file = |name| self.credentials.file(name);
        let mapping = json!([{
            "path": "/clusters/", "backend": url(root_port), "backend_server_ca": file("ca.crt"),
            "proxy_client_cert": file("client.crt"), "proxy_client_key": file("client.key"),
        }]);
        fs::write(file("mapping.json"), mapping.to_string())?;
        let args = vec![
            format!("--mapping-file={}", file("mapping.json")),
            format!("--root-kubeconfig={to_root}"),
            format!("--shards-kubeconfig={to_root}"),
            format!("--client-ca-file={}", file("ca.crt")),
        ];
        self.serve(program, "proxy", port, args).await
    }

    async fn serve(
        &self,
        program: &Path,
        name: &str,
        port: u16,
        mut args: Vec<String>,
    ) -> io::Result<Server> {
        args.extend([
            "--bind-address=127.0.0.1".into(),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", self.credentials.file("server.crt")),
            format!(
                "--tls-private-key-file={}",
                self.credentials.file("server.key")
            ),
        ]);
        let config = context(&self.admin_kubeconfig(port, port)?, "shard-base").await?;
        Server::start(program.into(), args, &self.home, name, config)
    }
}

fn parse(kubeconfig: Value) -> io::Result<Kubeconfig> {
    Ok(serde_json::from_value(kubeconfig)?)
}

fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// kcp binds its etcd to localhost by itself.
fn etcd_ports() -> io::Result<[String; 2]> {
    Ok([
        format!("--embedded-etcd-client-port={}", free_port()?),
        format!("--embedded-etcd-peer-port={}", free_port()?),
    ])
}

fn find_kcp() -> io::Result<PathBuf> {
    let Some(path) = env::var_os("KCP_BIN").filter(|path| !path.is_empty()) else {
        return on_path("kcp").ok_or_else(|| missing("kcp is not in PATH, and KCP_BIN is not set"));
    };
    let path = PathBuf::from(path);
    if !path.is_file() {
        // Not `NotFound`: a misspelt setting must not pass for a machine without kcp.
        let message = format!("KCP_BIN is {path:?}, which is not a file");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    Ok(path)
}

fn find_beside(kcp: &Path, name: &str) -> io::Result<PathBuf> {
    let beside = Some(kcp.with_file_name(name)).filter(|path| path.is_file());
    let found = beside.or_else(|| on_path(name));
    found.ok_or_else(|| missing(&format!("{name} is neither beside {kcp:?} nor in PATH")))
}

fn missing(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, message)
}
