//! A kube-apiserver process.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::etcd::Etcd;
use super::polling::eventually_ok;
use super::process::{Process, free_port, scratch};
use super::tasks::unique;
use super::wire;

/// The bearer tokens that a server knows.
#[derive(Clone)]
pub struct Tokens {
    /// In `system:masters`.
    pub admin: String,
    /// The user `nobody`, who has no rights until a test grants some.
    pub nobody: String,
}

impl Tokens {
    pub fn new() -> Self {
        let (admin, nobody) = (unique("admin-"), unique("nobody-"));
        Self { admin, nobody }
    }
}

pub struct ApiServer {
    process: Mutex<Option<Process>>,
    program: PathBuf,
    args: Vec<String>,
    port: u16,
    tokens: Tokens,
    dir: TempDir,
}

impl ApiServer {
    /// Starts a server that keeps its objects, as JSON, under `/<prefix>/` in `etcd`.
    pub async fn start(
        program: &Path,
        etcd: &Etcd,
        prefix: &str,
        tokens: &Tokens,
        flags: &[&str],
    ) -> Self {
        let mut args = vec![
            format!("--etcd-servers={}", etcd.url()),
            format!("--etcd-prefix=/{prefix}"),
        ];
        let fixed = [
            "--etcd-compaction-interval=0",
            "--storage-media-type=application/json",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--cert-dir=.",
            // The server makes this key for its certificate before it looks for these two.
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            "--service-account-issuer=https://localhost",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
        ];
        args.extend(fixed.iter().chain(flags).map(|flag| flag.to_string()));

        let dir = scratch();
        let Tokens { admin, nobody } = tokens;
        let users = format!("{admin},admin,1,system:masters\n{nobody},nobody,2\n");
        fs::write(dir.path().join("tokens.csv"), users).expect("a token file");
        let mut server = Self {
            process: Mutex::new(None),
            program: program.to_owned(),
            args,
            port: free_port(),
            tokens: tokens.clone(),
            dir,
        };
        // Another process may take the port first.
        if server.launch().await.is_err() {
            server.port = free_port();
            server.restart().await;
        }
        server
    }

    /// Ends the server abruptly.
    pub fn kill(&self) {
        self.process.lock().take();
    }

    /// Starts the server again, with the same port, certificate and data.
    pub async fn restart(&self) {
        self.kill();
        let mut last_words = String::new();
        // On a busy machine the server's own start-up checks can time out.
        for _ in 0..3 {
            match self.launch().await {
                Ok(()) => return,
                Err(words) => last_words = words,
            }
        }
        panic!("kube-apiserver does not start:\n{last_words}");
    }

    async fn launch(&self) -> Result<(), String> {
        let mut args = self.args.clone();
        args.push(format!("--secure-port={}", self.port));
        let mut process = Process::spawn(&self.program, &args, self.dir.path()).expect("a process");
        eventually_ok(async || {
            if process.has_exited() {
                return Ok(Err(process.last_words()));
            }
            let ready = tokio::time::timeout(Duration::from_secs(10), self.is_ready()).await;
            if ready == Ok(true) {
                return Ok(Ok(()));
            }
            Err(format!(
                "kube-apiserver to be ready:\n{}",
                process.last_words()
            ))
        })
        .await?;
        *self.process.lock() = Some(process);
        Ok(())
    }

    async fn is_ready(&self) -> bool {
        // The key is written after the certificate.
        if !self.dir.path().join("apiserver.key").exists() {
            return false;
        }
        let client = wire::connect(self.config(Some(&self.tokens.admin)));
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            let reply = wire::send(&client, "GET", path, &[], String::new()).await;
            if !reply.is_ok_and(|reply| reply.status() == 200) {
                return false;
            }
        }
        true
    }

    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    pub fn config(&self, token: Option<&str>) -> kube::Config {
        let mut config = wire::local_config(&format!("https://127.0.0.1:{}", self.port), token);
        let pem = fs::read_to_string(self.dir.path().join("apiserver.crt"));
        let pem = pem.expect("the server's certificate");
        let blocks = pem.split("-----").skip(2).step_by(4);
        let der = blocks.map(|block| BASE64_STANDARD.decode(block.replace('\n', "")));
        config.root_cert = Some(der.collect::<Result<_, _>>().expect("PEM"));
        config
    }
}
