use super::{
    bindings::Bindings,
    brake::{DeletionBrake, DeletionBudget},
    controller,
    endpoints::SourceEndpoints,
    format::{DELETION, StoredFormat},
    informers::{DeletionOptions, RelatedInformers, SyncState, SyncedInformers},
    namespaces::NAMESPACES,
    problems::Problems,
    resource::{DeletionPolicy, Direction, SyncConfig, SyncedResource},
    target::TargetCluster,
    timers::GracePeriods,
};
use crate::{
    Client, Error, ErrorKind, Object, Resource, Result, Source,
    controller::{Controller, HealthMonitor, Lifecycle},
    lease::Ownership,
};
use std::time::Duration;

/// Copies resources from all workspaces of a client's source to one cluster, and status back.
///
/// A copy is deleted only on proof that its source is gone or has left. Unless it is claimed, a
/// source gets a finalizer before its copy is made, and loses it once the copy is gone. Nothing
/// is touched that the syncer did not create, and while nothing changes, nothing is written. It
/// can be stopped at any point: all that it must remember is in the two clusters.
///
/// It assumes that no other process works on a workspace under its id: give replicas an
/// [`ownership`](Self::ownership). It fails only at its [start](Self::run). Later, an object that
/// fails shows in [`problems`](Self::problems), and a watch that fails in [`health`](Self::health).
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
    deletion: DeletionOptions,
    brake: DeletionBrake,
    ownership: Option<Ownership>,
    concurrency: Option<usize>,
    lifecycle: Lifecycle,
    problems: Problems,
}

impl Syncer {
    /// A syncer from the workspaces of `source` to the one cluster that `target` points at.
    ///
    /// `id`, a DNS label of at most 58 characters, goes into its finalizer and into the names of
    /// its copies, so it must stay the same for as long as those exist.
    pub fn new(id: impl Into<String>, source: &Client, target: &Client) -> Self {
        Self {
            id: id.into(),
            source: source.clone(),
            target: target.clone(),
            resources: Vec::new(),
            grace_period: Duration::from_secs(600),
            deletion: DeletionOptions::default(),
            brake: DeletionBrake::default(),
            ownership: None,
            concurrency: None,
            lifecycle: Lifecycle::default(),
            problems: Problems::default(),
        }
    }

    /// Syncs one more resource. Copies from one namespace share a namespace downstream.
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
    ///
    /// A tenant that unbinds still loses its copies, since kcp deletes its objects first.
    /// [`DeletionPolicy::Retain`] keeps those too.
    pub fn keep_departed(mut self) -> Self {
        self.deletion.keep_departed = true;
        self
    }

    /// What becomes of a copy whose source was not seen being deleted. The default deletes it.
    pub fn deletion_policy(mut self, policy: DeletionPolicy) -> Self {
        self.deletion.policy = policy;
        self
    }

    /// Deletes the copies of claimed objects that a tenant has taken back: by rejecting the claim
    /// or, for related objects, by deleting them or taking them out of its selector.
    pub fn remove_revoked(mut self) -> Self {
        self.deletion.remove_revoked = true;
        self
    }

    /// Changes the limit on deletions that no tenant asked for.
    pub fn brake(mut self, brake: DeletionBrake) -> Self {
        self.brake = brake;
        self
    }

    /// A hard limit on how many objects are worked on at once. By default, workspaces and shards
    /// share the work as under a [`Controller`], so that one which hangs holds up no other.
    pub fn concurrency(mut self, objects: usize) -> Self {
        self.concurrency = Some(objects);
        self
    }

    /// Syncs only the workspaces that this process owns, and stops at once when it loses one.
    pub fn ownership(mut self, ownership: Ownership) -> Self {
        self.ownership = Some(ownership);
        self
    }

    /// Once `signal` resolves, [`run`](Self::run) ends when the objects in hand are finished.
    pub fn graceful_shutdown_on(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.lifecycle = self.lifecycle.graceful_shutdown_on(signal);
        self
    }

    /// A live view of how the watches on both sides are doing. It is degraded while copies are kept
    /// for a missing URL, a changed identity or the [brake](Self::brake).
    pub fn health(&self) -> HealthMonitor {
        self.lifecycle.health()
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
        let lifecycle = self.lifecycle.clone();
        self.start().await.inspect_err(|it| lifecycle.fail(it))
    }

    /// As [`run`](Self::run), until `shutdown` resolves and the objects in hand are finished.
    pub async fn run_until(
        self,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        self.graceful_shutdown_on(shutdown).run().await
    }

    async fn start(self) -> Result<()> {
        let format = StoredFormat::new(&self.id)?;
        let resources: Vec<_> = Result::from_iter(self.resources.into_iter().map(|it| it.0))?;
        let related = related_resources(&resources)?;
        let (source, target) = (self.source, self.target.with_source(Source::single())?);
        let target = TargetCluster::start(target, format, GracePeriods::new(self.grace_period))?;

        let start = |config| SyncedInformers::start(&source, &target, config);
        let start_related = |(resource, travels_up): &(Resource, bool)| {
            RelatedInformers::start(&source, &target, resource, *travels_up)
        };
        let synced: Vec<_> = resources.into_iter().map(start).collect::<Result<_>>()?;
        let related: Vec<_> = related.iter().map(start_related).collect::<Result<_>>()?;
        let copies = synced
            .iter()
            .map(|it| &it.copies)
            .chain(related.iter().map(|it| &it.downstream));
        let by_label = |copy: &Object| copy.label(DELETION).map(str::to_owned);
        let state = SyncState {
            held: copies.map(|it| it.store().index(by_label)).collect(),
            synced,
            related,
            endpoints: SourceEndpoints::start(&source)?,
            options: self.deletion,
            budget: DeletionBudget::new(self.brake),
            seen: Default::default(),
            stranded: Default::default(),
            bindings: Bindings::start(&source)?,
            departures: GracePeriods::new(self.grace_period),
            target,
            client: source,
        };
        let name = format!("sync-{}", self.id);
        let mut controller = Controller::keyed(&name).lifecycle(&self.lifecycle);
        if let Some(objects) = self.concurrency {
            controller = controller.concurrency(objects);
        }
        controller::run(state, controller, self.problems, self.ownership).await
    }
}

/// Each resource of related objects, with whether any of them travel up. Fails unless every
/// resource has just one role, since a key's resource decides what is done with it.
fn related_resources(synced: &[SyncConfig]) -> Result<Vec<(Resource, bool)>> {
    let invalid = |message: String| Err(Error::new(ErrorKind::InvalidInput, message));
    if synced.is_empty() {
        return invalid("the syncer has no resource to sync".into());
    }
    let mut related: Vec<(Resource, bool)> = Vec::new();
    for field in synced.iter().flat_map(|config| &config.fields) {
        let is_up = field.direction == Direction::Up;
        let name = field.resource.group_resource();
        match (related.iter_mut()).find(|(known, _)| known.group_resource() == name) {
            Some((_, travels_up)) => *travels_up |= is_up,
            None => related.push((field.resource.clone(), is_up)),
        }
    }
    let mut seen = Vec::new();
    let all = synced.iter().map(|config| &config.resource);
    for resource in all.chain(related.iter().map(|(resource, _)| resource)) {
        let name = resource.group_resource().to_string();
        if name == NAMESPACES {
            return invalid("namespaces cannot be synced: the syncer makes its own".into());
        }
        if seen.contains(&name) {
            return invalid(name + " is synced twice, or both synced and related");
        }
        seen.push(name);
    }
    Ok(related)
}
