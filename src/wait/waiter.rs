use super::{apply::Apply, condition, object::ObjectWait, retry::RetryPolicy};
use crate::{
    client::Workspace,
    model::{Binding, Error, ErrorKind, Full, GroupKey, Resource, Result, redact},
    routing::discovery::ServedApi,
    wire::transport::Request,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::time::Duration;
use tokio::time::Instant;

const SLICES: &str = "apiexportendpointslices.v1alpha1.apis.kcp.io";
const EXPORTS: &str = "apiexports.v1alpha1.apis.kcp.io";

impl Workspace {
    /// Waits in this workspace, each for at most `timeout`; [`Duration::MAX`] means for ever.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
    /// # let kcp = kcp_kube::testing::Kcp::start().await?;
    /// # let workspace = kcp.client()?.workspace("root")?;
    /// use k8s_openapi::api::core::v1::Namespace;
    ///
    /// let wait = workspace.wait(std::time::Duration::from_secs(30));
    /// let namespace = wait.object("namespaces", None, "default").typed::<Namespace>();
    /// namespace.until(|namespace| namespace.metadata.deletion_timestamp.is_none()).await?;
    /// wait.object("configmaps", Some("default"), "lock").deleted().await?;
    /// # Ok(()) }
    /// ```
    pub fn wait(&self, timeout: Duration) -> Waiter {
        Waiter {
            workspace: self.clone(),
            policy: RetryPolicy {
                timeout,
                tolerates_forbidden: false,
            },
        }
    }
}

/// Waits in one workspace; see [`Workspace::wait`].
///
/// A missing object, API or workspace is waited for, and so is a server that is down. What
/// waiting cannot cure fails at once: 401, 403, a bad request, an object that cannot be decoded.
/// An [`ErrorKind::Timeout`] tells the last thing seen. Dropping a wait ends its requests.
///
/// A server that answers 5xx or 429 counts as down. The wrong scope, a failing check and another
/// manager's field also fail at once.
#[derive(Clone, Debug)]
#[must_use = "a waiter does nothing until it is told what to wait for"]
pub struct Waiter {
    workspace: Workspace,
    policy: RetryPolicy,
}

impl Waiter {
    /// Takes 403 for *not yet*, which is how a workspace that is still being set up answers.
    pub fn tolerate_forbidden(mut self) -> Self {
        self.policy.tolerates_forbidden = true;
        self
    }

    /// A wait on the object of this name; `namespace` is `None` for a cluster-scoped one.
    pub fn object(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        namespace: Option<&str>,
        name: &str,
    ) -> ObjectWait {
        let (workspace, resource) = (self.workspace.clone(), resource.try_into());
        let resource = resource.map_err(Into::into);
        ObjectWait::new(workspace, self.policy, resource, namespace, name)
    }

    /// Waits until discovery lists the resource, at its version if it names one.
    pub async fn api(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
    ) -> Result<ServedApi> {
        let resource: Resource = resource.try_into().map_err(Into::into)?;
        let scope = self.workspace.scope();
        let attempt = || async {
            let key = GroupKey::new(&self.workspace.hosted().await?.scope(), resource.group());
            let group = self.workspace.context.discovery.fresh(&key).await?;
            let served = group.versions(resource.plural());
            let fits = |api: &&ServedApi| resource.version().is_none_or(|v| v == api.version());
            served.iter().find(fits).cloned().ok_or_else(|| {
                let versions = Vec::from_iter(served.iter().map(ServedApi::version));
                let message = match versions[..] {
                    [] => "discovery does not list it".to_owned(),
                    _ => format!("it is served only at {}", versions.join(", ")),
                };
                Error::new(ErrorKind::NotServed, message)
            })
        };
        let goal = format!("{resource} to be served in {scope}");
        self.policy.retry(goal, attempt).await
    }

    /// Waits until the APIBinding of this name is in the phase `Bound` and its resources can be
    /// used, which is a moment later. Returns it as `v1alpha1`, which every kcp serves. Its
    /// permission claims may take effect later still.
    pub async fn binding(&self, name: &str) -> Result<Full<Value>> {
        let started = Instant::now();
        let binding = self.object(Binding::resource()?, None, name);
        let check = |binding: &Full<Value>| {
            let bound = (binding["status"]["phase"] == "Bound").then(|| binding.clone());
            Ok(bound.ok_or_else(|| condition::with_unmet("it is not bound", binding)))
        };
        let binding = binding.present("be bound", check).await?;
        let bound = Binding::deserialize(&*binding).unwrap_or_default();
        for resource in bound.resources() {
            let goal = format!("{resource} of the APIBinding {name:?} to be served");
            let attempt = || self.try_out(&resource);
            self.policy.since(started).retry(goal, attempt).await?;
        }
        Ok(binding)
    }

    /// Discovery and the handler of a resource each learn of it in their own time.
    async fn try_out(&self, resource: &Resource) -> Result<()> {
        let Workspace { context, .. } = &self.workspace;
        let scope = self.workspace.hosted().await?.scope();
        let key = GroupKey::new(&scope, resource.group());
        let group = context.discovery.fresh(&key).await?;
        let Some(api) = group.versions(resource.plural()).first() else {
            return Err(Error::new(
                ErrorKind::NotServed,
                "discovery does not list it",
            ));
        };
        let list = Request::collection(&scope, resource, api.version(), None)?.param("limit", 1);
        match context.transport.open(&list).await {
            // Whoever may not list it may still be allowed to create.
            Err(error) if error.kind() != ErrorKind::Forbidden => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits until the APIExportEndpointSlice of this name has URLs, and returns them. More may
    /// come: [`Source::endpoint_slice`](crate::Source::endpoint_slice) follows them.
    pub async fn endpoint_slice(&self, name: &str) -> Result<Vec<String>> {
        let advice = "a URL appears with the first APIBinding on a shard";
        self.urls(SLICES, name, "endpoints", advice).await
    }

    /// Waits until the APIExport of this name has URLs in its deprecated
    /// `status.virtualWorkspaces`, and returns them. That is for kcp before 0.28.
    pub async fn export_urls(&self, name: &str) -> Result<Vec<String>> {
        let advice = "kcp 0.28 and later leave status.virtualWorkspaces empty, \
                      so wait for an APIExportEndpointSlice there";
        self.urls(EXPORTS, name, "virtualWorkspaces", advice).await
    }

    /// As [`Workspace::apply`], and repeated while the CRD, its webhook, the namespace or the
    /// workspace is not up yet. A timeout carries the last failure, also as its `source`.
    pub fn apply(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        body: &impl Serialize,
    ) -> Apply {
        let body = serde_json::to_value(body).map_err(|error| {
            let why = redact::json_error(&error);
            Error::invalid(format!("the body cannot be written as JSON: {why}"))
        });
        let resource = resource.try_into().map_err(Into::into);
        Apply {
            workspace: self.workspace.clone(),
            policy: self.policy,
            input: resource.and_then(|resource| Ok((resource, body?))),
            force: false,
            field_manager: None,
        }
    }

    async fn urls(
        &self,
        resource: &str,
        name: &str,
        field: &str,
        advice: &str,
    ) -> Result<Vec<String>> {
        let check = |object: &Full<Value>| {
            let entries = object["status"][field].as_array().into_iter().flatten();
            let urls = entries.filter_map(|entry| entry["url"].as_str());
            let urls = Vec::from_iter(urls.filter(|url| !url.is_empty()).map(str::to_owned));
            let urls = Some(urls).filter(|urls| !urls.is_empty());
            Ok(urls.ok_or_else(|| condition::with_unmet("it has no URLs", object)))
        };
        let wait = self.object(resource, None, name);
        let urls = wait.present("have URLs", check).await;
        urls.map_err(|error| match error.kind() {
            ErrorKind::Timeout => error.hint(advice),
            _ => error,
        })
    }
}
