//! The certificates and tokens of one kcp. Unlike those that kcp makes, they survive a restart.

use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::testing::json::hex;

/// A name and its group.
pub(super) type User = (&'static str, &'static str);

pub(super) const SHARD_ADMIN: User = ("shard-admin", "system:masters");
pub(super) const KCP_ADMIN: User = ("kcp-admin", "system:kcp:admin");
pub(super) const CLUSTER_ADMIN: User =
    ("logical-cluster-admin", "system:kcp:logical-cluster-admin");
pub(super) const EXTERNAL_CLUSTER_ADMIN: User = (
    "external-logical-cluster-admin",
    "system:kcp:external-logical-cluster-admin",
);

pub(super) struct Credentials {
    dir: PathBuf,
    ca: String,
    secret: Vec<u8>,
}

impl Credentials {
    /// Writes `ca.crt`, `server.*`, `client.*`, `service-account.*` and `tokens.csv` into `dir`.
    pub(super) fn create(dir: &Path) -> io::Result<Self> {
        let credentials = Self {
            dir: dir.into(),
            ca: write_keys(dir).map_err(io::Error::other)?,
            secret: KeyPair::generate()
                .map_err(io::Error::other)?
                .serialize_der(),
        };
        let users = [
            SHARD_ADMIN,
            KCP_ADMIN,
            CLUSTER_ADMIN,
            EXTERNAL_CLUSTER_ADMIN,
        ];
        let line =
            |user @ (name, group)| format!("{},{name},{name},{group}\n", credentials.token(user));
        fs::write(dir.join("tokens.csv"), users.map(line).concat())?;
        Ok(credentials)
    }

    /// The path of one of the files.
    pub(super) fn file(&self, name: &str) -> String {
        self.dir.join(name).display().to_string()
    }

    /// A kubeconfig with one context for each name, URL and user. The first is the current one.
    pub(super) fn kubeconfig(&self, contexts: &[(&str, &str, User)]) -> Value {
        let ca = BASE64_STANDARD.encode(&self.ca);
        let (mut clusters, mut users, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for &(name, url, user) in contexts {
            let cluster = json!({"server": url, "certificate-authority-data": ca});
            clusters.push(json!({"name": name, "cluster": cluster}));
            users.push(json!({"name": name, "user": {"token": self.token(user)}}));
            entries.push(json!({"name": name, "context": {"cluster": name, "user": name}}));
        }
        json!({
            "apiVersion": "v1", "kind": "Config",
            "current-context": contexts.first().map(|context| context.0),
            "clusters": clusters, "users": users, "contexts": entries,
        })
    }

    /// Writes a kubeconfig for one of kcp's own programs, and returns its path.
    pub(super) fn save(&self, name: &str, kubeconfig: &Value) -> io::Result<String> {
        let path = self.file(&format!("{name}.kubeconfig"));
        fs::write(&path, kubeconfig.to_string())?;
        Ok(path)
    }

    fn token(&self, (name, _): User) -> String {
        hex(&Sha256::new_with_prefix(&self.secret)
            .chain_update(name)
            .finalize())
    }
}

/// Returns the CA's certificate.
fn write_keys(dir: &Path) -> Result<String, Box<dyn std::error::Error + Send + Sync>> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "test CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    fs::write(dir.join("ca.crt"), ca.pem())?;

    let server = CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?;
    // The cache server knows no tokens, and admits this group alone.
    let mut client = CertificateParams::default();
    client
        .distinguished_name
        .push(DnType::OrganizationName, SHARD_ADMIN.1);
    for (name, params) in [("server", server), ("client", client)] {
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &ca)?;
        fs::write(dir.join(format!("{name}.crt")), certificate.pem())?;
        fs::write(dir.join(format!("{name}.key")), key.serialize_pem())?;
    }

    let key = KeyPair::generate()?;
    fs::write(dir.join("service-account.key"), key.serialize_pem())?;
    fs::write(dir.join("service-account.pub"), key.public_key_pem())?;
    Ok(ca.pem())
}
