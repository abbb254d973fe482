//! The work of initializers and terminators.

use crate::{
    Client, Error, ErrorKind, Object, Workspace,
    apis::{LogicalCluster, LogicalClusterStatus},
    controller::{Action, Failure},
};
use std::time::Duration;

/// A workspace that its URL no longer shows leaves the store well before this.
const RECHECK: Duration = Duration::from_secs(10);

/// Runs `work` inside a new workspace, and releases that once `work` answers
/// [`Action::await_change`]. Work that fails, or that answers [`Action::requeue`] because it is not
/// done yet, keeps the workspace waiting.
///
/// `cluster` is a LogicalCluster from an informer on [`Source::initializer`]. Only that
/// initializer is removed, and nothing is run for a workspace that no longer waits for it.
///
/// `work` may run **again after it succeeded**, and beside the workspace's other initializers. So
/// it must accept what exists already, and cannot count on the namespace `default`. After the
/// release, the [`Workspace`] that it was given is closed to it.
///
/// kcp lets `work` in with the type's `initializerPermissions`, or else as the workspace's
/// creator. It records no creator for a shard's admin, and then every request fails.
///
/// [`Source::initializer`]: crate::Source::initializer
///
/// ```
/// use kcp_kube::controller::{Action, Failure, Request};
///
/// async fn reconcile(request: Request) -> Result<Action, Failure> {
///     let Some(cluster) = request.object() else { return Ok(Action::await_change()) };
///     kcp_kube::provider::initialize(request.client(), cluster, |workspace| async move {
///         println!("it starts with {} namespaces", workspace.list("namespaces").await?.len());
///         Ok(Action::await_change())
///     })
///     .await
/// }
/// ```
pub async fn initialize<F>(
    client: &Client,
    cluster: &impl AsRef<Object>,
    work: impl FnOnce(Workspace) -> F,
) -> Result<Action, Failure>
where
    F: Future<Output = Result<Action, Failure>>,
{
    INITIALIZER.run(client, cluster.as_ref(), work).await
}

/// As [`initialize`], for a workspace that is being deleted and comes from an informer on
/// [`Source::terminator`](crate::Source::terminator). Its content stays until the last terminator
/// has released it. The rights are the type's `terminatorPermissions`, or else the creator's.
///
/// A workspace may be deleted before it was initialized, so `work` must accept that there is
/// nothing to undo. kcp has no discovery there: name the version of a resource that is not `v1`.
///
/// A workspace gets its terminators when it is made, so turning the flag on does nothing for older
/// ones.
pub async fn terminate<F>(
    client: &Client,
    cluster: &impl AsRef<Object>,
    work: impl FnOnce(Workspace) -> F,
) -> Result<Action, Failure>
where
    F: Future<Output = Result<Action, Failure>>,
{
    TERMINATOR.run(client, cluster.as_ref(), work).await
}

struct Hook {
    noun: &'static str,
    /// The segment before the hook's name in its URL.
    service: &'static str,
    pending: fn(&mut LogicalClusterStatus) -> &mut Vec<String>,
}

const INITIALIZER: Hook = Hook {
    noun: "initializer",
    service: "initializingworkspaces",
    pending: |status| &mut status.initializers,
};

const TERMINATOR: Hook = Hook {
    noun: "terminator",
    service: "terminatingworkspaces",
    pending: |status| &mut status.terminators,
};

impl Hook {
    async fn run<F>(
        &self,
        client: &Client,
        cluster: &Object,
        work: impl FnOnce(Workspace) -> F,
    ) -> Result<Action, Failure>
    where
        F: Future<Output = Result<Action, Failure>>,
    {
        let name = self.name_in(cluster).map_err(Failure::terminal)?;
        // The store may be behind a release, and the URL's own filter is too.
        let Some(live) = client.get(cluster).typed::<LogicalCluster>().await?.found() else {
            return Ok(Action::requeue(RECHECK));
        };
        let mut status = live.status.clone().unwrap_or_default();
        if !(self.pending)(&mut status).iter().any(|it| it == name) {
            return Ok(Action::await_change());
        }

        let action = match work(client.workspace_of(cluster)).await {
            Err(failure) if live.spec.created_by.is_none() => return Err(self.explain(failure)),
            action => action?,
        };
        if action != Action::await_change() {
            return Ok(action);
        }
        let release = client.update_typed(cluster, |cluster: &mut LogicalCluster| {
            if let Some(status) = &mut cluster.status {
                (self.pending)(status).retain(|it| it != name);
            }
            Ok(())
        });
        if release.status().await?.is_applied() {
            Ok(action)
        } else {
            Ok(Action::requeue(RECHECK))
        }
    }

    /// The hook's name, which is the end of the URL that `cluster` was seen through.
    fn name_in<'a>(&self, cluster: &'a Object) -> Result<&'a str, Error> {
        let mut segments = cluster.endpoint().url().rsplit('/');
        match (
            segments.next(),
            segments.next(),
            cluster.resource().plural(),
        ) {
            (Some(name), Some(service), "logicalclusters") if service == self.service => Ok(name),
            _ => {
                let (key, noun) = (cluster.key(), self.noun);
                let message = format!("{key} is no LogicalCluster from Source::{noun}");
                Err(Error::new(ErrorKind::InvalidInput, message))
            }
        }
    }

    /// kcp's own answer to a missing creator is a 500, which looks as if it would pass.
    fn explain(&self, failure: Failure) -> Failure {
        if failure.is_terminal() || failure.error().status_code() != Some(500) {
            return failure;
        }
        let advice = format!(
            "the workspace has no recorded creator, as when a shard's admin made it, \
             so its type needs {}Permissions",
            self.noun
        );
        failure.error().clone().context(advice).into()
    }
}
