//! The Leases by which replicas elect a leader or split the workspaces.

use super::HEADING;
use crate::connection::{Access, Reach};
use anyhow::Result;
use clap::value_parser;
use kcp_kube::{
    ClusterName,
    lease::{Election, Ownership, Split, Timing},
};
use std::time::Duration;
use tokio::time::timeout;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct LeaseFlags {
    /// Processes with the same Lease are replicas of each other [default: kcp-kube-gc and the like]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    lease_name: Option<String>,
    /// The Lease's namespace, which has to exist
    #[arg(long, value_name = "NAME", default_value = "default", help_heading = HEADING)]
    lease_namespace: String,
    /// The Lease's workspace [default: the kubeconfig's, or root if that names none]
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    lease_workspace: Option<ClusterName>,
    /// How long the others wait before they take over from a replica that has died
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = value_parser!(u64).range(1..=86_400), help_heading = HEADING)]
    lease_duration: u64,
}

impl LeaseFlags {
    /// Starts to compete with the other replicas of `job`.
    pub(super) async fn join(
        &self,
        access: &Access,
        job: &str,
        is_split: bool,
    ) -> Result<Ownership> {
        let workspace = match &self.lease_workspace {
            // It may be on any of them.
            Some(path) if matches!(access.reach, Reach::AllShards) => {
                access.client.workspace(path)?.resolve().await?
            }
            Some(path) => access.client.workspace(path)?,
            None => access.home()?,
        };
        let name = self.lease_name.clone();
        let name = name.unwrap_or_else(|| format!("kcp-kube-{job}"));
        let timing = Timing::new(Duration::from_secs(self.lease_duration));
        Ok(if is_split {
            let split = Split::new(&workspace, &self.lease_namespace, &name);
            split.timing(timing).start()?.ownership()
        } else {
            let election = Election::new(&workspace, &self.lease_namespace, &name);
            election.timing(timing).start()?.ownership()
        })
    }
}

/// Lets the others take over at once.
pub(super) async fn leave(ownership: &Ownership) {
    let may_hold = ownership.state().is_synced();
    let released = timeout(RELEASE_TIMEOUT, ownership.release()).await;
    if may_hold && !matches!(released, Ok(Ok(()))) {
        tracing::warn!("the Leases were not released; others take over when they expire");
    }
}
