use super::{
    context::Context,
    driver::{self, Settings},
    hold::Holds,
    plan::Plan,
    reference::AllowList,
    simulation,
};
use crate::{Client, ClusterName, Error, ErrorKind, Result};
use std::time::Duration;

/// Collects garbage by owner references, in all resources of a client's source.
///
/// It deletes an object only after live reads have shown that each of its owners is gone or is
/// being deleted in the foreground, and only if the object has not changed since. It keeps no
/// state of its own, so it may be stopped at any point, and may run beside other collectors.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// # let team = kcp.create_workspace("team")?;
/// # team.create(serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "left",
/// #     "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"}]}}))?;
/// # let shutdown = async { while team.get("secrets", "default/left").is_ok() {
/// #     tokio::time::sleep(std::time::Duration::from_millis(10)).await } };
/// use kcp_kube::gc::{Collector, Effect};
///
/// let collector = Collector::new(&client);
/// let plan = collector.plan().await?;
/// assert_eq!(plan.entries()[0].effect(), Effect::Delete);
///
/// collector.run_until(shutdown).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a collector does nothing until it is run"]
pub struct Collector {
    client: Client,
    allowed: Result<AllowList>,
    settings: Settings,
    holds: Holds,
}

impl Collector {
    /// A collector for everything that `client`'s source shows.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            allowed: Ok(AllowList::default()),
            settings: Settings {
                concurrency: 16,
                recheck: Duration::from_secs(15),
            },
            holds: Holds::default(),
        }
    }

    /// Lets objects in the cluster `dependents` name owners in the cluster `owners`, in
    /// [`OWNERS_ANNOTATION`](super::OWNERS_ANNOTATION). Both are names of logical clusters that
    /// the source shows, not workspace paths. Bad input is reported when the collector starts.
    pub fn allow(
        mut self,
        owners: impl TryInto<ClusterName, Error: Into<Error>>,
        dependents: impl TryInto<ClusterName, Error: Into<Error>>,
    ) -> Self {
        self.allowed = self.allowed.and_then(|mut allowed| {
            allowed.insert(cluster_name(owners)?, cluster_name(dependents)?);
            Ok(allowed)
        });
        self
    }

    /// How many dependents are judged at once, and how many workspaces have their waiting owners
    /// served at once. Default 16.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.settings.concurrency = concurrency;
        self
    }

    /// The longest time between two looks at a [hold](super::Hold), or at an owner that no
    /// informer shows. Default 15 s; at least 10 ms.
    pub fn recheck_interval(mut self, interval: Duration) -> Self {
        self.settings.recheck = interval.max(Duration::from_millis(10));
        self
    }

    /// What this collector is waiting for, while it runs.
    pub fn holds(&self) -> Holds {
        self.holds.clone()
    }

    /// A dry run: works out what running would do now, and writes nothing.
    ///
    /// Fails if no resource at all can be listed.
    pub async fn plan(&self) -> Result<Plan> {
        simulation::plan(&self.start()?).await
    }

    /// Collects until the future is dropped.
    ///
    /// Fails if at the start no resource at all can be listed, for a reason that waiting does not
    /// cure, such as 401 or 403.
    pub async fn run(self) -> Result<()> {
        driver::run(self.start()?, self.settings, self.holds).await
    }

    /// As [`run`](Self::run), until `shutdown` resolves.
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            ended = self.run() => ended,
            () = shutdown => Ok(()),
        }
    }

    fn start(&self) -> Result<Context> {
        Context::start(&self.client, self.allowed.as_ref().map_err(Error::clone)?)
    }
}

fn cluster_name(cluster: impl TryInto<ClusterName, Error: Into<Error>>) -> Result<ClusterName> {
    let cluster = cluster.try_into().map_err(Into::into)?;
    if cluster.is_path() {
        return Err(Error::new(
            ErrorKind::InvalidInput,
            format!(
                "the allow list takes names of logical clusters, but {cluster} is a workspace path"
            ),
        ));
    }
    Ok(cluster)
}
