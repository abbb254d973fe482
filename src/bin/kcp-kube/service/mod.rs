//! What `gc`, `claims` and `sync` share as long-running processes: probes, replicas, a rate limit,
//! and logs.

mod outages;
mod replicas;

use crate::{
    connection::{Access, Connection},
    process::{self, logs},
};
use anyhow::Result;
use clap::{ValueEnum, value_parser};
use kcp_kube::{Client, ClientBuilder, controller::HealthMonitor, lease::Ownership};
use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

const HEADING: &str = "Running as a service";
const RETRY_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Answer /readyz, /livez and /metrics there, such as 127.0.0.1:8080; :8080 means all addresses
    #[cfg(feature = "serve")]
    #[arg(long, value_name = "ADDR", value_parser = address, help_heading = HEADING)]
    listen: Option<std::net::SocketAddr>,
    /// Of several replicas, only the one that holds the Lease works
    #[arg(long, help_heading = HEADING)]
    leader_elect: bool,
    /// Several replicas divide the workspaces among themselves, by Leases
    #[arg(long, conflicts_with = "leader_elect", help_heading = HEADING)]
    pub(crate) split: bool,
    #[command(flatten)]
    lease: replicas::LeaseFlags,
    /// Send at most this many requests a second; those for Leases do not count
    #[arg(long, visible_alias = "rate-limit", value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = HEADING)]
    qps: Option<u32>,
    /// How many requests may go at once before --qps holds [default: twice --qps]
    #[arg(long, value_name = "N", requires = "qps", value_parser = value_parser!(u32).range(1..), help_heading = HEADING)]
    burst: Option<u32>,
    /// The format of the logs on stderr; json is one object per line
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = HEADING)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// What a reconciler runs with.
pub(crate) struct Service {
    pub(crate) client: Client,
    /// The workspaces that this replica may write to. It still watches all of them.
    pub(crate) ownership: Option<Ownership>,
    /// Cancelled on SIGTERM or SIGINT.
    pub(crate) shutdown: CancellationToken,
    health: Arc<OnceLock<HealthMonitor>>,
}

impl Service {
    /// Has the probes answer with `health`. Until then the process is alive and not ready.
    pub(crate) fn report_health(&self, health: HealthMonitor) {
        let _ = self.health.set(health);
    }
}

impl Flags {
    /// Logs as `RUST_LOG` says, or else as `default` does, with the news of the process itself.
    pub(crate) fn start_logs(&self, default: &str) {
        let own = "kcp_kube::outages=info,kcp_kube::lease=info,kcp_kube::controller::probes=info";
        let is_json = self.log_format == LogFormat::Json;
        logs::start(&format!("{default},{own}"), is_json);
    }

    /// For a client that keeps to the rate limit.
    pub(crate) fn client_builder(&self) -> ClientBuilder {
        match self.qps {
            Some(qps) => {
                Client::builder().rate_limit(qps, self.burst.unwrap_or(qps.saturating_mul(2)))
            }
            None => Client::builder(),
        }
    }

    /// The client of `access`, or under a rate limit one of its own, so that a backlog of writes
    /// does not hold up the news of shards.
    pub(crate) fn client(&self, access: &Access) -> Result<Client> {
        match self.qps {
            Some(_) => access.client_from(self.client_builder()),
            None => Ok(access.client.clone()),
        }
    }

    /// Runs `work` until it fails or the process is stopped. The Lease is named after `name`.
    pub(crate) async fn run(
        &self,
        connection: &Connection,
        name: &str,
        work: impl AsyncFnOnce(Service) -> Result<()>,
    ) -> Result<()> {
        let mut ownership = None;
        let ended = process::run_until_stopped(async |shutdown| {
            let health = Arc::<OnceLock<HealthMonitor>>::default();
            #[cfg(feature = "serve")]
            let _probes = self.serve_probes(health.clone()).await?;
            let start = async {
                let access = open_patiently(connection).await?;
                let outages = AbortOnDropHandle::new(tokio::spawn(outages::report(&access)));
                if self.leader_elect || self.split {
                    let joined = self.lease.join(&access, name, self.split).await?;
                    ownership.insert(joined).synced().await?;
                }
                anyhow::Ok((self.client(&access)?, outages))
            };
            let Some(started) = shutdown.run_until_cancelled(start).await else {
                return Ok(());
            };
            let (client, _outages) = started?;
            let service = Service {
                client,
                ownership: ownership.clone(),
                shutdown,
                health,
            };
            work(service).await
        });
        let ended = ended.await;
        if let Some(ownership) = ownership {
            replicas::leave(&ownership).await;
        }
        ended
    }

    #[cfg(feature = "serve")]
    async fn serve_probes(
        &self,
        health: Arc<OnceLock<HealthMonitor>>,
    ) -> Result<Option<AbortOnDropHandle<()>>> {
        let Some(address) = self.listen else {
            return Ok(None);
        };
        let health = move || health.get().map(HealthMonitor::get).unwrap_or_default();
        let probes = kcp_kube::controller::serve_probes(address, health).await?;
        Ok(Some(AbortOnDropHandle::new(tokio::spawn(probes))))
    }
}

/// The list of shards may be out of reach at the start, which a restart would not improve on.
async fn open_patiently(connection: &Connection) -> Result<Access> {
    let mut has_said = false;
    loop {
        match connection.open().await {
            Err(error) if (error.downcast_ref()).is_some_and(kcp_kube::Error::is_retryable) => {
                if !std::mem::replace(&mut has_said, true) {
                    tracing::warn!(target: logs::OUTAGES, %error, "waiting for the server");
                }
                sleep(RETRY_PAUSE).await;
            }
            opened => return opened,
        }
    }
}

#[cfg(feature = "serve")]
fn address(text: &str) -> Result<std::net::SocketAddr, &'static str> {
    let address = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}").parse(),
        Some(("localhost", port)) => format!("127.0.0.1:{port}").parse(),
        _ => text.parse(),
    };
    address.map_err(|_| "expected an IP address and a port, such as 127.0.0.1:8080 or :8080")
}
