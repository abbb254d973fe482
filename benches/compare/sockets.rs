//! The row about a factory over many CRDs, in a process that may open few files.

use crate::{
    cost, process,
    support::{Protocol, Space, TlsFront, eventually},
    table::{Goal, Row, Unit},
};
use anyhow::{Result, ensure};
use kcp_kube::{
    Client, Outcome,
    testing::{Crd, Kcp},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::path::PathBuf;

const OPEN_FILES: u64 = 256;
/// What a server is expected to allow on one connection at least.
const STREAMS: u32 = 100;

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    kubeconfig: PathBuf,
    crds: usize,
}

impl Job {
    /// In the limited process: watches all CRDs, and writes to an object of each.
    pub(crate) async fn run(&self) -> Result<()> {
        #[cfg(unix)]
        rlimit::Resource::NOFILE.set(OPEN_FILES, OPEN_FILES)?;
        let client = Client::from_kubeconfig(&self.kubeconfig).await?;
        let factory = client.factory().include("*.example.io").start()?;
        let informers = eventually("an informer for each CRD", async || {
            Some(factory.informers()).filter(|all| all.len() == self.crds)
        })
        .await;
        for informer in &informers {
            informer.synced().await?;
        }
        for informer in &informers {
            let written = client
                .edit_metadata(&informer.store().list()[0])
                .label("a", "b")
                .await?;
            ensure!(written.outcome() == Outcome::Updated);
            let is_seen = async || informer.store().list()[0].label("a").map(drop);
            eventually("the write to be seen", is_seen).await;
        }
        Ok(())
    }
}

pub(crate) fn row(crds: usize) -> Result<Row> {
    eprintln!("a factory over {crds} CRDs");
    cost::runtime()?.block_on(async {
        let kcp = Kcp::start().await?;
        let workspace = kcp.create_workspace("one")?;
        for number in 0..crds {
            let kind = format!("W{number}");
            workspace.install(Crd::new("example.io", &format!("w{number}s"), &kind))?;
            workspace.create(
                json!({"apiVersion": "example.io/v1", "kind": kind, "metadata": {"name": "a"}}),
            )?;
        }
        let front = TlsFront::new(kcp.config(), Protocol::Http2(STREAMS));
        let space = Space::new(front.config());
        let job = Job {
            kubeconfig: space.kubeconfig(),
            crds,
        };
        let mut limited = tokio::process::Command::from(process::this_program("--limited", &job)?);
        ensure!(limited.status().await?.success(), "the factory has failed");
        let measure =
            format!("Sockets of a factory over {crds} CRDs under `ulimit -n {OPEN_FILES}`");
        let sockets = front.accepted() as f64;
        Ok(Row {
            floor: Some((crds / STREAMS as usize + 1) as f64),
            ..Row::new(
                measure,
                Unit::Count,
                sockets,
                ("allowed", 16.0),
                Goal::AtMost(1.0),
            )
        })
    })
}
