//! An etcd, and a client for its JSON gateway.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::polling::eventually;
use super::process::{Process, free_port, scratch};
use super::tasks::unique;
use super::wire::{self, Events, Reply, elements, text};

pub struct Etcd {
    url: String,
    _process: Process,
    _dir: TempDir,
}

impl Etcd {
    pub async fn start(program: &Path) -> Self {
        let mut last_words = String::new();
        // Another process may take the port first.
        for _ in 0..3 {
            let (dir, name) = (scratch(), unique("etcd"));
            let url = format!("http://127.0.0.1:{}", free_port());
            let peer = format!("http://127.0.0.1:{}", free_port());
            let args = [
                format!("--name={name}"),
                format!("--listen-client-urls={url}"),
                format!("--advertise-client-urls={url}"),
                format!("--listen-peer-urls={peer}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--initial-cluster={name}={peer}"),
                "--unsafe-no-fsync".into(),
            ];
            let mut process = Process::spawn(program, &args, dir.path()).expect("a process");
            let gateway = Gateway::new(&url);
            let has_started = eventually("etcd to start", async || {
                if process.has_exited() {
                    return Some(false);
                }
                gateway.is_member(&name).await.then_some(true)
            });
            if has_started.await {
                return Self {
                    url,
                    _process: process,
                    _dir: dir,
                };
            }
            last_words = process.last_words();
        }
        panic!("etcd does not start:\n{last_words}");
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Forgets all history, so that every resourceVersion handed out so far is too old.
    pub async fn compact(&self) {
        let gateway = Gateway::new(&self.url);
        // A watch from N starts at N + 1, so it takes two more revisions to put N out of reach.
        let put = json!({"key": encode("/compacted")});
        gateway.call("kv/put", &put).await.expect("a write");
        let reply = gateway.call("kv/put", &put).await.expect("a write");
        let compact = json!({"revision": reply["header"]["revision"], "physical": true});
        let compacted = gateway.call("kv/compaction", &compact).await;
        compacted.expect("a compaction");
    }
}

/// A key and its value at one revision.
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    pub revision: u64,
}

impl Entry {
    pub fn decode(kv: &Value) -> Self {
        let bytes = |field| BASE64_STANDARD.decode(text(&kv[field])).unwrap_or_default();
        Self {
            key: String::from_utf8_lossy(&bytes("key")).into_owned(),
            value: bytes("value"),
            revision: number(&kv["mod_revision"]),
        }
    }
}

pub struct Gateway(kube::Client);

impl Gateway {
    pub fn new(url: &str) -> Self {
        Self(wire::connect(wire::local_config(url, None)))
    }

    async fn open(&self, method: &str, request: &Value) -> io::Result<wire::Incoming> {
        let path = format!("/v3/{method}");
        let response = wire::send(&self.0, "POST", &path, &[], request.to_string()).await;
        response.map_err(io::Error::other)
    }

    async fn call(&self, method: &str, request: &Value) -> io::Result<Value> {
        let reply = Reply::read(self.open(method, request).await?).await;
        match reply.map_err(io::Error::other)? {
            reply if reply.status == 200 => Ok(reply.json()),
            reply => Err(io::Error::other(reply.body)),
        }
    }

    async fn is_member(&self, name: &str) -> bool {
        let request = json!({});
        let members = self.call("cluster/member/list", &request);
        let members = tokio::time::timeout(std::time::Duration::from_secs(5), members).await;
        matches!(members, Ok(Ok(list)) if list["members"][0]["name"] == name)
    }

    pub async fn revision(&self) -> io::Result<u64> {
        let reply = self.call("kv/range", &json!({"key": encode("/")})).await?;
        Ok(number(&reply["header"]["revision"]))
    }

    /// Up to `limit` entries (0: all) from the key `from` to just before `to`, at `revision`.
    pub async fn range(
        &self,
        from: &str,
        to: &str,
        revision: u64,
        limit: usize,
    ) -> io::Result<Vec<Entry>> {
        let request = json!({
            "key": encode(from), "range_end": encode(to), "revision": revision, "limit": limit,
        });
        let reply = self.call("kv/range", &request).await?;
        Ok(elements(&reply["kvs"]).iter().map(Entry::decode).collect())
    }

    /// Every change to any key from `revision` on, with the value before it.
    pub async fn watch(&self, revision: u64) -> io::Result<Events> {
        let request = json!({"create_request": {
            "key": encode("/"), "range_end": encode("0"),
            "start_revision": revision, "prev_kv": true,
        }});
        Ok(Events::new(self.open("watch", &request).await?.into_body()))
    }
}

pub fn is_compacted(error: &io::Error) -> bool {
    error.to_string().contains("has been compacted")
}

/// The gateway spells 64-bit numbers as strings, and leaves out zeros.
pub fn number(value: &Value) -> u64 {
    text(value).parse().unwrap_or(0)
}

fn encode(key: &str) -> String {
    BASE64_STANDARD.encode(key)
}
