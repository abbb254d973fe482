//! Making a workspace.

use super::{
    bind::BINDINGS,
    deadline::{DEFAULT_TIMEOUT, Deadline},
    tree::{LOGICAL_CLUSTERS, SHARD_ANNOTATION, WORKSPACES},
};
use crate::{
    ClusterName, Error, ErrorKind, Full, Result, Workspace,
    apis::{self, WorkspaceTypeReference},
};
use futures_util::future::BoxFuture;
use std::time::Duration;

/// Creates the workspace `name` below `parent`, and waits until it can be used: its initializers
/// have released it, the server lets the caller in, and the APIs that its type binds are served.
/// The result is opened by its cluster's name.
///
/// With several shards, `parent` has to come from a client that points at the front proxy, or has
/// [`Source::shards`].
///
/// [`Source::shards`]: crate::Source::shards
///
/// # Errors
/// [`AlreadyExists`](ErrorKind::AlreadyExists) if the name is taken. A
/// [`Timeout`](ErrorKind::Timeout) says what the workspace waits for, and leaves it in place.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let home = kcp_kube::testing::TestKcp::embedded().await?.create_workspace().await?;
/// # let client = home.client();
/// use kcp_kube::provider::{create_workspace, locate};
///
/// let team = create_workspace(&client.own_workspace()?, "team").on_shard("shard-1").await?;
/// assert_eq!(locate(&team).await?.shard(), Some("shard-1"));
/// # Ok(()) }
/// ```
pub fn create_workspace(parent: &Workspace, name: &str) -> CreateWorkspace {
    CreateWorkspace {
        parent: parent.clone(),
        name: name.to_owned(),
        wanted: apis::Workspace::new(name),
        shard: None,
        ignores_existing: false,
        timeout: DEFAULT_TIMEOUT,
    }
}

/// A workspace to be made; see [`create_workspace`]. Await it.
#[must_use = "a request does nothing until it is awaited"]
pub struct CreateWorkspace {
    parent: Workspace,
    name: String,
    wanted: apis::Workspace,
    shard: Option<String>,
    ignores_existing: bool,
    timeout: Duration,
}

impl CreateWorkspace {
    /// Gives it the WorkspaceType `name`, which lies in the workspace with the path `path`. The
    /// default is the type that its parent's type names for children.
    pub fn of_type(mut self, path: &str, name: &str) -> Self {
        self.wanted.spec.type_ = Some(WorkspaceTypeReference::new(path, name));
        self
    }

    /// Puts it on the shard of this name. By default kcp chooses one at random.
    pub fn on_shard(mut self, name: &str) -> Self {
        let location = self.wanted.spec.location.get_or_insert_default();
        let selector = location.selector.get_or_insert_default();
        selector.match_labels = Some([("name".to_owned(), name.to_owned())].into());
        self.shard = Some(name.to_owned());
        self
    }

    /// Puts a label on its Workspace object.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        let labels = self.wanted.metadata.labels.get_or_insert_default();
        labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Takes a workspace of this name that exists already, as it is, unless it has another type or
    /// shard than the ones asked for, or is being deleted. That makes the call safe to repeat.
    pub fn ignore_existing(mut self) -> Self {
        self.ignores_existing = true;
        self
    }

    /// How long it may take. Default 2 min. A refusal is final after a quarter of that.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    async fn run(&self) -> Result<Workspace> {
        let deadline = Deadline::after(self.timeout);
        let path: ClusterName = format!("{}:{}", self.parent.cluster(), self.name).parse()?;
        match deadline
            .create(&self.parent, WORKSPACES, &self.wanted)
            .await
        {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && self.ignores_existing => {}
            created => created?,
        }
        let ready = self.ready(&deadline).await?;
        let Some(cluster) = ready.spec.cluster.as_deref() else {
            return Err(taken("it is a mount, and has no logical cluster"));
        };
        // The front proxy learns of the name and of the path each in its own time.
        let client = self.parent.client();
        let workspace = client.workspace(cluster)?;
        for handle in [&workspace, &client.workspace(path)?] {
            let wait = deadline.wait(handle).tolerate_forbidden();
            let cluster = wait.object(LOGICAL_CLUSTERS, None, "cluster");
            cluster.exists().await?;
        }
        // kcp calls a workspace ready once its type's bindings are bound, before they are served.
        for binding in workspace.list(BINDINGS).typed::<apis::APIBinding>().await? {
            if !binding.bound_resources().is_empty() && !binding.object().is_deleting() {
                let wait = deadline.wait(&workspace);
                wait.binding(binding.object().name()).await?;
            }
        }
        Ok(workspace)
    }

    async fn ready(&self, deadline: &Deadline) -> Result<Full<apis::Workspace>> {
        let mut last = None;
        let wait = deadline.wait(&self.parent);
        let wait = wait.object(WORKSPACES, None, &self.name);
        let ready = wait.typed::<apis::Workspace>().try_until(|found| {
            self.expect_as_wanted(found)?;
            last.clone_from(&found.status);
            Ok(last.as_ref().and_then(|it| it.phase.as_deref()) == Some("Ready"))
        });
        ready.await.map_err(|error| match &last {
            Some(status) if error.kind() == ErrorKind::Timeout => error.context(obstacle(status)),
            _ => error,
        })
    }

    fn expect_as_wanted(&self, found: &Full<apis::Workspace>) -> Result<()> {
        let id = |workspace: &apis::Workspace| {
            let kind = workspace.spec.type_.as_ref()?;
            Some(format!("{}:{}", kind.path.as_deref()?, kind.name))
        };
        let differs = |what: &str, wanted: Option<&str>, found: Option<&str>| {
            let (wanted, found) = wanted
                .zip(found)
                .filter(|(wanted, found)| wanted != found)?;
            Some(taken(format!("its {what} is {found:?}, not {wanted:?}")))
        };
        // With an empty path, kcp looks for the type itself.
        let wanted = id(&self.wanted).filter(|id| !id.starts_with(':'));
        let shard = found.object().annotation(SHARD_ANNOTATION);
        let error = (found.object().is_deleting())
            .then(|| taken("it is being deleted"))
            .or_else(|| differs("type", wanted.as_deref(), id(found).as_deref()))
            .or_else(|| differs("shard", self.shard.as_deref(), shard));
        error.map_or(Ok(()), Err)
    }
}

fn taken(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::AlreadyExists, why)
}

fn obstacle(status: &apis::WorkspaceStatus) -> String {
    let mut conditions = status.conditions.iter();
    if conditions.any(|it| it.type_ == "WorkspaceScheduled" && it.status == "False") {
        "no shard takes it".to_owned()
    } else if status.initializers.is_empty() {
        format!("its phase is {:?}", status.phase.as_deref().unwrap_or(""))
    } else {
        format!("it waits for the initializers {:?}", status.initializers)
    }
}

impl IntoFuture for CreateWorkspace {
    type Output = Result<Workspace>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (name, parent) = (&self.name, self.parent.cluster());
            let created = self.run().await;
            created.map_err(|it| it.context(format_args!("create workspace {name:?} in {parent}")))
        })
    }
}
