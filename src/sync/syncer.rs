use super::{
    bindings::Bindings,
    brake::{DeletionBrake, DeletionBudget},
    controller,
    dry_run::DryRun,
    endpoints::SourceEndpoints,
    format::{DELETION, StoredFormat},
    informers::{DeletionOptions, RelatedInformers, SyncState, SyncedInformers},
    namespaces::NAMESPACES,
    paths::WorkspacePaths,
    placement::{Copies, PlacementRules},
    plan::{self, Plan},
    problems::Problems,
    resource::{DeletionPolicy, Direction, SyncConfig, SyncedResource},
    target::TargetCluster,
    template::{NamespaceScope, Template},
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
/// is touched that the syncer did not create or adopt, and while nothing changes, nothing is written. It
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
///
/// # What is deleted
///
/// A copy that stays without a source is logged once and shows in [`problems`](Self::problems) with
/// the reason, unless [`keep_departed`](Self::keep_departed) is why it stays.
///
/// | Case | Result |
/// | --- | --- |
/// | The source is being deleted, which is also how a tenant unbinds. | The copy is deleted. The finalizer goes when the target says that the copy is gone. |
/// | A live read finds no source, one with another UID, or no definition of the resource in its workspace. | The copy is deleted. |
/// | The workspace is proven gone. Or every endpoint's list of bindings is fresh, none shows the cluster, and a confirming read does not fail. | A warning is logged, and its copies go after the [grace period](Self::grace_period). On shards without any binding only the proof counts. The proof also counts for sources that a shard still lists. |
/// | The source is not visible, is forbidden, or is on a dead shard. | The copy stays. |
/// | The URL that the copy came through is no longer listed. | The copy stays and health is degraded, until that URL is back or itself shows no binding of the workspace. The URL is asked only if this process has seen it listed, or if it is on the client's own server. |
/// | The export has another identity now. | The copy stays, even beside a new source of its name, and health is degraded. |
/// | The copy came from another export. | It is left alone. Syncers that share a target or a workspace need different ids. |
/// | The copy is in stored format 1, and only its export, identity or URL could tell. | It stays until you delete it. |
/// | A namespace that the syncer made for a tenant was unused for the grace period. | It is deleted if live lists show only events, the `default` ServiceAccount and `kube-root-ca.crt` in it. Once it is empty the syncer finalizes it, in case no controller does. |
/// | An object or namespace that the syncer did not create is in the way. | It stays as it is and the source has an error, unless it is [adopted](SyncedResource::adopt_existing). |
///
/// # Claimed objects
///
/// A source that is in view only through a permission claim gets no finalizer, since the tenant can
/// take it out of view at any time. A finalizer from an earlier release comes off while the object
/// is in view. From an object that is not, the tenant has to remove it.
///
/// The copy of such a source goes when the tenant deletes the source or takes it out of the claim's
/// selector, while the claim is in force. If the tenant rejects the claim, the copy goes only with
/// [`remove_revoked`](Self::remove_revoked). Under [`DeletionPolicy::Retain`] it stays in these cases.
/// The copy of a related object that is still named needs `remove_revoked` in all of them.
///
/// # Rights
///
/// Upstream, the syncer also reads APIBindings, which an export's virtual workspace always allows.
/// On the target it needs `get`, `list`, `watch`, `create`, `patch` and `delete` on the synced and
/// related resources and on namespaces. Without `list` on every namespaced resource it cannot tell
/// that a namespace is empty, and keeps it. Finalizing one takes `update` on `namespaces/finalize`.
#[derive(Debug)]
#[must_use = "a syncer does nothing until it is run"]
pub struct Syncer {
    id: String,
    source: Client,
    target: Client,
    resources: Vec<SyncedResource>,
    namespace_template: Option<String>,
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
            namespace_template: None,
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

    /// Names the namespaces on the target by `template`, with the placeholders `{cluster}`,
    /// `{namespace}` and `{hash}` of a [name template](SyncedResource::name_template). Here the hash
    /// leaves out the source's name. The default is `kcp-{hash}`.
    ///
    /// | Template | A namespace holds the copies from |
    /// | --- | --- |
    /// | `{cluster}-{namespace}`, or any with `{hash}` | One namespace of one workspace. Only this allows [related](super::Related) objects, since a tenant could otherwise name those of another namespace. |
    /// | `tenant-{cluster}` | One workspace. |
    /// | `tenants` | All workspaces, so each resource needs `{cluster}` or `{hash}` in its name template. The namespace may exist already, and is never deleted. |
    ///
    /// A fixed namespace keeps only the copies' names apart. A tenant's spec travels unchanged, so it
    /// can name or select another tenant's objects there. Use one only for specs that refer to nothing.
    ///
    /// `{namespace}` without `{cluster}` or `{hash}` is refused, since tenants would collide. Except
    /// for a fixed one, a namespace belongs to one syncer, so two syncers need different templates.
    ///
    /// When the template changes, no copy moves. An upstream namespace that has a namespace to itself
    /// also keeps that for its new copies, for as long as it exists.
    pub fn namespace_template(mut self, template: impl Into<String>) -> Self {
        self.namespace_template = Some(template.into());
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
    /// Fails on bad input, and if all endpoints refuse a first list for 5 s, as with 401 or 403.
    /// Any other failure is retried, and shows in [`problems`](Self::problems).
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

    /// Reads both sides once, and tells what [`run`](Self::run) would write now. It writes nothing,
    /// so it cannot tell whether a server would refuse a write, and it covers all workspaces
    /// whatever the [`ownership`](Self::ownership). It fails only on bad input.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
    /// # use kcp_kube::sync::{SyncedResource, Syncer};
    /// # let (kcp, other) = (kcp_kube::testing::Kcp::start().await?, kcp_kube::testing::Kcp::start().await?);
    /// # let (client, target) = (kcp.client()?, kcp_kube::Client::from_config(other.root().config())?);
    /// # kcp.create_workspace("team")?.create(serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}))?;
    /// let syncer = Syncer::new("settings", &client, &target).resource(SyncedResource::new("configmaps"));
    /// let plan = syncer.plan().await?;
    /// assert!(plan.unseen().is_empty() && plan.to_string().contains("create  configmaps"));
    /// # Ok(()) }
    /// ```
    pub async fn plan(mut self) -> Result<Plan> {
        Ok(plan::plan(&self.start_informers(DryRun::on())?).await)
    }

    async fn start(mut self) -> Result<()> {
        let state = self.start_informers(DryRun::default())?;
        let name = format!("sync-{}", self.id);
        let mut controller = Controller::keyed(&name).lifecycle(&self.lifecycle);
        if let Some(objects) = self.concurrency {
            controller = controller.concurrency(objects);
        }
        controller::run(state, controller, self.problems, self.ownership).await
    }

    fn start_informers(&mut self, dry_run: DryRun) -> Result<SyncState> {
        let format = StoredFormat::new(&self.id)?;
        let resources: Vec<_> = Result::from_iter(self.resources.drain(..).map(|it| it.0))?;
        let related = related_resources(&resources)?;
        let namespace = self.namespace_template.as_deref();
        let namespace = namespace.map(Template::for_namespaces).transpose()?;
        if let Some(template) = &namespace {
            check_sharing(template.scope(), &resources)?;
        }
        let (source, target) = (
            self.source.clone(),
            self.target.with_source(Source::single())?,
        );
        let idle = GracePeriods::new(self.grace_period);
        let mut target = TargetCluster::start(target, format, namespace, idle, dry_run)?;

        let start = |config| SyncedInformers::start(&source, &target, config);
        let start_related = |(resource, travels_up): &(Resource, bool)| {
            RelatedInformers::start(&source, &target, resource, *travels_up)
        };
        let synced: Vec<_> = resources.into_iter().map(start).collect::<Result<_>>()?;
        let related: Vec<_> = related.iter().map(start_related).collect::<Result<_>>()?;
        let synced_copies = (synced.iter()).map(|it| (&it.copies, it.config.placement.clone()));
        let related_copies = (related.iter()).map(|it| (&it.downstream, PlacementRules::default()));
        let copies = synced_copies.chain(related_copies);
        for (informer, rules) in copies.clone() {
            target
                .copies
                .push(Copies::new(informer, &target.format, rules));
        }
        let by_label = |copy: &Object| copy.label(DELETION).map(str::to_owned);
        Ok(SyncState {
            paths: WorkspacePaths::new(),
            held: copies.map(|(it, _)| it.store().index(by_label)).collect(),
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
        })
    }
}

/// Fails if sharing a downstream namespace would let a tenant reach what is not its own.
fn check_sharing(scope: NamespaceScope, synced: &[SyncConfig]) -> Result<()> {
    for config in synced {
        let name = config.placement.name.as_ref();
        let fault = if scope != NamespaceScope::Namespace && !config.fields.is_empty() {
            "has related objects, so the namespace template needs {hash}, or both {cluster} and {namespace}"
        } else if scope == NamespaceScope::All && !name.is_some_and(Template::separates_tenants) {
            "needs {cluster} or {hash} in its name template, or tenants would collide in their one namespace"
        } else {
            continue;
        };
        let message = format!("{} {fault}", config.resource);
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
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
