use super::{
    context::GcContext,
    hold::Holds,
    plan::Plan,
    reconciler::{self, CollectorOptions},
    reference::{AllowList, refused},
    simulation,
    source::ResourceFilter,
};
use crate::{
    Client, ClusterName, Error, Result,
    controller::{HealthMonitor, Lifecycle},
    lease::Ownership,
};
use std::time::Duration;

/// Collects garbage by owner references, in all resources of a client's source.
///
/// **It guarantees** to delete only an unchanged object whose owners live reads have shown gone or
/// in foreground deletion, and to release an owner only after live lists of its whole workspace.
/// It may be stopped at any point, and may run beside other collectors.
///
/// **It assumes** the rights to get, list, watch, patch and delete everything in the source.
///
/// **On a failure**, or without proof, it [holds](Self::holds) that one object and tries again.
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
    filter: ResourceFilter,
    recheck: Duration,
    options: CollectorOptions,
    holds: Holds,
}

impl Collector {
    /// A collector for everything that `client`'s source shows.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            allowed: Ok(AllowList::default()),
            filter: ResourceFilter::default(),
            recheck: Duration::from_secs(15),
            options: CollectorOptions {
                concurrency: None,
                lifecycle: Lifecycle::default(),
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

    /// Watches and writes only resources that match one of the included
    /// [patterns](crate::FactoryBuilder), such as `widgets.example.io` or `*.example.io`. By default
    /// all do. Objects of other resources still count as owners, and still hold up their own.
    /// Bad input is reported when the collector starts.
    pub fn include(mut self, pattern: &str) -> Self {
        self.filter.include.push(pattern.to_owned());
        self
    }

    /// Leaves out resources that match, even if they are [included](Self::include).
    pub fn exclude(mut self, pattern: &str) -> Self {
        self.filter.exclude.push(pattern.to_owned());
        self
    }

    /// A hard total of the dependents that are judged at once, and of the workspaces whose waiting
    /// owners are served at once. By default, as for a
    /// [controller](crate::controller::Controller::concurrency).
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.options.concurrency = Some(concurrency);
        self
    }

    /// The longest time between two looks at a [hold](super::Hold), or at an owner that no
    /// informer shows. Default 15 s; at least 10 ms.
    ///
    /// An owner whose dependents are all being deleted already is probed at four times this interval.
    pub fn recheck_interval(mut self, interval: Duration) -> Self {
        self.recheck = interval.max(Duration::from_millis(10));
        self
    }

    /// Works only on clusters that this process owns, and stops at once when it loses one.
    pub fn ownership(mut self, ownership: Ownership) -> Self {
        self.options.lifecycle = self.options.lifecycle.ownership(ownership);
        self
    }

    /// Once `signal` resolves, [`run`](Self::run) ends when the work under way has.
    pub fn graceful_shutdown_on(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.options.lifecycle = self.options.lifecycle.graceful_shutdown_on(signal);
        self
    }

    /// How this collector is doing, for probes. [Holds](Self::holds) do not count.
    pub fn health(&self) -> HealthMonitor {
        self.options.lifecycle.health()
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

    /// Collects until a [graceful shutdown](Self::graceful_shutdown_on), or the future is dropped.
    ///
    /// Fails if at the start no resource at all can be listed, for a reason that waiting does not
    /// cure, such as 401 or 403.
    pub async fn run(self) -> Result<()> {
        let run = async { reconciler::run(self.start()?, &self.options, self.holds()).await };
        run.await
            .inspect_err(|error| self.options.lifecycle.fail(error))
    }

    /// As [`run`](Self::run), until `shutdown` resolves. Requests under way are dropped.
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            ended = self.run() => ended,
            () = shutdown => Ok(()),
        }
    }

    fn start(&self) -> Result<GcContext> {
        let allowed = self.allowed.as_ref().map_err(Error::clone)?;
        GcContext::start(&self.client, allowed, &self.filter, self.recheck)
    }
}

fn cluster_name(cluster: impl TryInto<ClusterName, Error: Into<Error>>) -> Result<ClusterName> {
    let cluster = cluster.try_into().map_err(Into::into)?;
    if cluster.is_path() {
        let why = format!(
            "the allow list takes names of logical clusters, but {cluster} is a workspace path"
        );
        return Err(refused(why));
    }
    Ok(cluster)
}
