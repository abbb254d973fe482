//! The handle to an embedded kcp.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use super::connect;
use super::instance::Instance;
use super::shard::Shard;
use super::workspace::Workspace;
use crate::testing::controllers::{bindings, exports, workspaces};
use crate::testing::error::{Error, Result, qualified};
use crate::testing::settings::{ClaimLabelForm, NoBinding, Settings};
use crate::testing::state::watchers::Order;
use crate::testing::state::world::{ROOT, ROOT_SHARD, ShardState};
use crate::testing::wire::auth::WORKSPACE_ADMIN_TOKEN;
use crate::testing::wire::fault::{Fault, InjectedFault};
use crate::testing::wire::log::LoggedRequest;

/// An embedded kcp. Clones share it, and it stops when the last handle to it or to one of its parts is dropped.
#[derive(Clone)]
pub struct Kcp {
    instance: Arc<Instance>,
}

impl Kcp {
    /// Starts one shard, `root`, with the workspace `root`, on a free port of 127.0.0.1.
    ///
    /// This server is kinder than a real kcp. New tests should use [`start_strict`](Self::start_strict).
    pub async fn start() -> io::Result<Self> {
        Ok(Self {
            instance: Arc::new(Instance::start(Settings::default())?),
        })
    }

    /// Like [`start`](Self::start), but with a real kcp's answers, the awkward ones included.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let kcp = kcp_kube::testing::Kcp::start_strict().await?;
    /// let team = kcp.create_workspace("team")?;
    /// assert!(team.get("configmaps", "default/kube-root-ca.crt").is_ok());
    /// # Ok(())
    /// # }
    /// ```
    pub async fn start_strict() -> io::Result<Self> {
        Ok(Self {
            instance: Arc::new(Instance::start(Settings::strict())?),
        })
    }

    /// The root shard's URL, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        self.instance.url(ROOT_SHARD)
    }

    /// The root shard's admin configuration. Its URL has no `/clusters`.
    pub fn config(&self) -> kube::Config {
        self.instance.config(ROOT_SHARD, "")
    }

    /// Like [`config`](Self::config), for the admin of all workspaces, whom kcp calls `kcp-admin`.
    /// It gets 403 for `/clusters/*`, and for any cluster that the shard does not host.
    pub fn workspace_admin_config(&self) -> kube::Config {
        connect::config(&self.url(), Some(WORKSPACE_ADMIN_TOKEN))
    }

    /// A [`Client`](crate::Client) with default settings, as the first shard's admin.
    pub fn client(&self) -> crate::Result<crate::Client> {
        crate::Client::from_config(self.config())
    }

    /// A client like one made from [`config`](Self::config), but without a socket, so that paused tokio time works.
    pub fn kube_client(&self) -> kube::Client {
        self.instance.client(ROOT_SHARD, "")
    }

    /// Writes an admin kubeconfig like kcp's own: the current context `root` is that workspace, `base` is the shard.
    pub fn write_kubeconfig(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let (base, token) = (self.url(), self.instance.token(ROOT_SHARD));
        std::fs::write(
            path,
            connect::kubeconfig(
                &[(ROOT, &format!("{base}/clusters/{ROOT}")), ("base", &base)],
                token.as_deref(),
            ),
        )
    }

    /// The workspace `root`.
    pub fn root(&self) -> Workspace {
        Workspace::new(self.instance.clone(), ROOT.into(), ROOT.into())
    }

    /// Creates the workspace `root:<name>` on the root shard, with a generated cluster name and the namespace `default`.
    pub fn create_workspace(&self, name: &str) -> Result<Workspace> {
        self.root().create_workspace(name)
    }

    /// The workspace with this path or logical cluster name.
    pub fn workspace(&self, path: &str) -> Result<Workspace> {
        let world = self.instance.server.world.lock();
        let (cluster, location) = world
            .locate(path)
            .ok_or_else(|| Error::not_found("tenancy.kcp.io", "workspaces", path))?;
        Ok(Workspace::new(
            self.instance.clone(),
            cluster.into(),
            location.path.clone(),
        ))
    }

    /// Deletes a workspace and those below it. A strict server waits for terminators and for the finalizers
    /// of their objects, and a lenient one does not.
    pub fn delete_workspace(&self, workspace: &Workspace) -> Result<()> {
        self.instance
            .server
            .change(|world| workspaces::remove(world, workspace.cluster()))
    }

    /// The shard `root`.
    pub fn root_shard(&self) -> Shard {
        Shard::new(self.instance.clone(), ROOT_SHARD, ROOT)
    }

    /// Starts another shard on a port of its own, and creates its Shard object in `root`.
    pub async fn add_shard(&self, name: &str) -> io::Result<Shard> {
        Ok(Shard::new(
            self.instance.clone(),
            self.instance.add_shard(name)?,
            name,
        ))
    }

    /// The front proxy's URL. It reaches the workspaces of all shards, and answers `/clusters/*` with 403.
    pub fn front_proxy_url(&self) -> String {
        self.instance.front_proxy_url.clone()
    }

    /// The admin's configuration for [`front_proxy_url`](Self::front_proxy_url).
    pub fn front_proxy_config(&self) -> kube::Config {
        connect::config(&self.instance.front_proxy_url, None)
    }

    /// The latest 50,000 requests, in the order of their arrival.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.instance.server.log.lock().entries()
    }

    /// Empties the request log.
    pub fn clear_requests(&self) {
        self.instance.server.log.lock().clear();
    }
}

/// Behaviour that differs between kcp releases. It can be changed at any time.
impl Kcp {
    /// Chooses how a virtual workspace answers while its shard has no binding. A lenient server starts with 404.
    pub fn set_no_binding(&self, reply: NoBinding) {
        self.instance.server.world.lock().settings.no_binding = reply;
    }

    /// Chooses the form of permission-claim labels. Objects keep theirs until their next write.
    pub fn set_claim_label_form(&self, form: ClaimLabelForm) {
        self.instance.server.world.lock().settings.claim_label_form = form;
    }

    /// Switches the admission that overwrites claim labels on every create and update. It starts out on.
    pub fn set_claim_admission(&self, on: bool) {
        self.instance
            .server
            .world
            .lock()
            .settings
            .skip_claim_admission = !on;
    }

    /// As before kcp 0.28: exports list every shard in `status.virtualWorkspaces`, and new ones get no slice.
    pub fn set_legacy_export_urls(&self, on: bool) {
        self.instance.server.change(|world| {
            world.settings.legacy_export_urls = on;
            exports::reconcile_all(world);
        });
    }
}

/// kcp's controllers.
impl Kcp {
    /// Switches kcp's garbage collector, which acts on later changes. It starts out on only on a strict server.
    pub fn set_garbage_collection(&self, on: bool) {
        self.instance.server.world.lock().settings.collect_garbage = on;
    }

    /// Stretches kcp's delays after binding until [`release_bindings`](Self::release_bindings): a new binding is
    /// `Bound` but its API is not served, and an older one does not follow changes of its export.
    pub fn hold_bindings(&self) {
        self.instance.server.world.lock().settings.bindings_held = true;
    }

    /// Undoes [`hold_bindings`](Self::hold_bindings). All bindings have caught up when this returns.
    pub fn release_bindings(&self) {
        self.instance.server.change(bindings::release);
    }
}

/// Faults. They strike requests, never the shortcuts of a [`Workspace`].
impl Kcp {
    /// Puts a fault in force for later requests.
    pub fn inject(&self, fault: Fault) -> InjectedFault {
        self.instance.server.faults.lock().add(fault)
    }

    /// Lifts all injected faults. Requests that hang and watches that are silent stay so.
    pub fn clear_faults(&self) {
        self.instance.server.faults.lock().clear();
    }

    /// How many requests have been struck by injected faults since the start.
    pub fn faults_fired(&self) -> usize {
        self.instance.server.faults.lock().fired
    }

    /// Breaks the connection of every open watch. Events not yet sent are lost.
    pub fn cut_watches(&self) {
        self.each_shard(|shard| shard.watchers.cut());
    }

    /// Ends every open watch cleanly, after the events up to now.
    pub fn close_watches(&self) {
        self.each_shard(|shard| {
            shard
                .watchers
                .order(&Order::Close(shard.store.revision()), |_, _| true)
        });
    }

    /// Makes every open watch send nothing from now on, until it is cut or closed.
    pub fn silence_watches(&self) {
        self.order_watches(&Order::Silence);
    }

    /// Ends every open watch with an ERROR event of this code, such as 410 or 500.
    pub fn fail_watches(&self, code: u16) {
        self.order_watches(&Order::Fail(Error::new(code, "injected fault")));
    }

    /// Sends a bookmark on every open watch that allows them. Otherwise they come once a minute and before a timeout.
    pub fn send_bookmarks(&self) {
        self.order_watches(&Order::Bookmark);
    }

    /// Expires every resourceVersion and continue token handed out so far. Open watches go on.
    pub fn compact(&self) {
        self.each_shard(|shard| shard.store.compact());
    }

    /// The number of open watches, on all shards.
    pub fn open_watches(&self) -> usize {
        self.instance
            .server
            .world
            .lock()
            .shards
            .iter()
            .map(|shard| shard.watchers.resources().count())
            .sum()
    }

    /// The number of open watches of one resource, given as `configmaps` or `widgets.example.io`.
    pub fn open_watches_of(&self, resource: &str) -> usize {
        let world = self.instance.server.world.lock();
        let watched = world
            .shards
            .iter()
            .flat_map(|shard| shard.watchers.resources());
        watched
            .filter(|watched| qualified(&watched.plural, &watched.group) == resource)
            .count()
    }

    /// The number of open TCP connections, idle ones included.
    pub fn open_connections(&self) -> usize {
        self.instance.server.open_connections()
    }

    fn order_watches(&self, order: &Order) {
        self.each_shard(|shard| shard.watchers.order(order, |_, _| true));
    }

    fn each_shard(&self, action: impl FnMut(&mut ShardState)) {
        self.instance
            .server
            .world
            .lock()
            .shards
            .iter_mut()
            .for_each(action);
    }
}

impl fmt::Debug for Kcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kcp")
            .field("url", &self.url())
            .finish_non_exhaustive()
    }
}
