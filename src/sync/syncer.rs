use super::{
    engine,
    format::Format,
    lane::{Lane, RelatedLane},
    namespaces::{NAMESPACES, Namespaces},
    primary::Context,
    problems::Problems,
    resource::{Direction, Rules, SyncedResource},
    target::Target,
    timers::Grace,
};
use crate::{Client, Error, ErrorKind, Resource, Result, Source, controller::Controller};
use std::time::Duration;

/// Copies resources from all workspaces of a client's source to one cluster, and status back.
///
/// A source gets a finalizer before its copy is made, and loses it once the copy is gone. Nothing
/// is touched that the syncer did not create, and while nothing changes, nothing is written. It
/// can be stopped at any point: all that it must remember is in the two clusters.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # use futures_util::StreamExt;
/// # let (kcp, other) = (kcp_kube::testing::Kcp::start().await?, kcp_kube::testing::Kcp::start().await?);
/// # let (client, target) = (kcp.client()?, kcp_kube::Client::from_config(other.root().config())?);
/// # kcp.create_workspace("team")?.create(serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}))?;
/// # let copies = other.client()?.informer("configmaps").labels("kcp-kube.io/syncer=settings").watch()?;
/// # let shutdown = async { copies.any(|event| async move { event.object().is_some() }).await; };
/// use kcp_kube::sync::{SyncedResource, Syncer};
///
/// let syncer = Syncer::new("settings", &client, &target).resource(SyncedResource::new("configmaps"));
/// let problems = syncer.problems();
/// syncer.run_until(shutdown).await?;
/// assert!(problems.list().is_empty());
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a syncer does nothing until it is run"]
pub struct Syncer {
    id: String,
    source: Client,
    target: Client,
    resources: Vec<SyncedResource>,
    grace_period: Duration,
    keep_departed: bool,
    concurrency: usize,
    problems: Problems,
}

impl Syncer {
    /// A syncer from the workspaces of `source` to the one cluster that `target` points at.
    ///
    /// `id`, a DNS label of at most 58 characters, goes into its finalizer and into the names of
    /// its copies, so it must stay the same for as long as those exist. Only one syncer may run
    /// under an id at a time.
    pub fn new(id: impl Into<String>, source: &Client, target: &Client) -> Self {
        Self {
            id: id.into(),
            source: source.clone(),
            target: target.clone(),
            resources: Vec::new(),
            grace_period: Duration::from_secs(600),
            keep_departed: false,
            concurrency: 16,
            problems: Problems::default(),
        }
    }

    /// Syncs one more resource. Copies from one namespace share a namespace below.
    pub fn resource(mut self, resource: SyncedResource) -> Self {
        self.resources.push(resource);
        self
    }

    /// How long the copies of a cluster that has left stay, and an empty namespace. Default 10 min.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.grace_period = period;
        self
    }

    /// Keeps the copies of a cluster that no endpoint's APIBindings show any more.
    pub fn keep_departed(mut self) -> Self {
        self.keep_departed = true;
        self
    }

    /// How many objects are worked on at once. Default 16.
    pub fn concurrency(mut self, objects: usize) -> Self {
        self.concurrency = objects;
        self
    }

    /// A live view of the objects that fail to sync.
    pub fn problems(&self) -> Problems {
        self.problems.clone()
    }

    /// Syncs until the future is dropped.
    ///
    /// Fails on bad input, and if a first list fails in a way that waiting does not cure, such as
    /// 401 or 403. Any other failure is retried, and shows in [`problems`](Self::problems).
    pub async fn run(self) -> Result<()> {
        self.run_until(std::future::pending()).await
    }

    /// As [`run`](Self::run), until `shutdown` resolves and the objects in hand are finished.
    pub async fn run_until(
        self,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let format = Format::new(&self.id)?;
        let resources = self.resources.into_iter().map(|resource| resource.0);
        let resources = resources.collect::<Result<Vec<_>>>()?;
        let related = related_resources(&resources)?;
        let (source, target) = (self.source, self.target.with_source(Source::single())?);

        let lane = |rules| Lane::start(&source, &target, &format, rules);
        let related_lane = |(resource, travels_up): &(Resource, bool)| {
            RelatedLane::start(&source, &target, &format, resource, *travels_up)
        };
        let clusters = (!self.keep_departed).then(|| source.clusters());
        let context = Context {
            lanes: resources.into_iter().map(lane).collect::<Result<_>>()?,
            related: related.iter().map(related_lane).collect::<Result<_>>()?,
            clusters: clusters.transpose()?,
            departures: Grace::new(self.grace_period),
            target: Target {
                namespaces: Namespaces::start(&target, &format, Grace::new(self.grace_period))?,
                cluster: super::target::cluster_of(&target)?,
                client: target,
                format,
            },
            client: source,
        };
        let controller = Controller::keyed(&format!("sync-{}", self.id))
            .concurrency(self.concurrency)
            .graceful_shutdown_on(shutdown);
        engine::run(context, controller, self.problems).await
    }
}

/// Each resource of related objects, with whether any of them travel up. Fails unless every
/// resource has just one role, since a key's resource decides what is done with it.
fn related_resources(synced: &[Rules]) -> Result<Vec<(Resource, bool)>> {
    let invalid = |message: String| Err(Error::new(ErrorKind::InvalidInput, message));
    if synced.is_empty() {
        return invalid("the syncer has no resource to sync".into());
    }
    let mut related: Vec<(Resource, bool)> = Vec::new();
    for reference in synced.iter().flat_map(|rules| &rules.references) {
        let is_up = reference.direction == Direction::Up;
        let name = reference.resource.group_resource();
        match (related.iter_mut()).find(|(known, _)| known.group_resource() == name) {
            Some((_, travels_up)) => *travels_up |= is_up,
            None => related.push((reference.resource.clone(), is_up)),
        }
    }
    let mut seen = Vec::new();
    let all = synced.iter().map(|rules| &rules.resource);
    for resource in all.chain(related.iter().map(|(resource, _)| resource)) {
        let name = resource.group_resource().to_string();
        if name == NAMESPACES {
            return invalid("namespaces cannot be synced: the syncer makes its own".into());
        }
        if seen.contains(&name) {
            return invalid(format!(
                "{name} is synced twice, or both synced and related"
            ));
        }
        seen.push(name);
    }
    Ok(related)
}
