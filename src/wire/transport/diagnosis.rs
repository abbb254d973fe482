//! Names the cause where kcp's answer does not.

use super::{Request, Transport};
use crate::model::{ClusterScope, Error, ErrorKind, Resource, Result};
use serde_json::Value;
use std::time::Duration;

/// The refusal is known by then, so the caller is not kept waiting long for its cause.
const TIMEOUT: Duration = Duration::from_secs(5);

const CONTENT_RULE: &str = "a rule for apiexports/content in the export's workspace";
const NO_BINDING: &str = "the workspace has no APIBinding to this export: it may be bound to another export \
     with the same identity, whose objects show here too but are only that export's to use, or it was unbound or deleted";

/// Adds to `error` what may have stopped a wildcard request that reached the server.
pub(super) fn explain_wildcard(request: &Request, error: Error) -> Error {
    let on_export = request.endpoint.export().is_some() && request.cluster.is_none();
    let is_typical = match error.status_code() {
        Some(code) => code == 504 || (code == 500 && on_export),
        None => error.kind() == ErrorKind::Unavailable,
    };
    if !(is_typical && request.resource.is_some() && (on_export || request.on_shard_wildcard)) {
        return error;
    }
    error.hint(
        "if this lasts, look for an inactive workspace: one LogicalCluster with the annotation \
         core.kcp.io/inactive=true stops all wildcard requests on its shard",
    )
}

impl Transport {
    /// Adds the cause to a 403 of an export's virtual workspace, which says "access denied" to all.
    pub(super) async fn explain_denial(&self, request: &Request, error: Error) -> Error {
        if error.status_code() != Some(403) || request.endpoint.export().is_none() {
            return error;
        }
        // Admission says so to a shard's admin, whom no authorizer stops.
        if error.api_status().is_some_and(|reply| reply.lacks_binding) {
            return error.hint(NO_BINDING);
        }
        if !error.to_string().contains("access denied") {
            return error;
        }
        let (Some(_), Some(resource)) = (&request.cluster, &request.resource) else {
            return error.hint(format_args!(
                "the likely cause is that the user lacks {CONTENT_RULE}"
            ));
        };
        // Who reads bindings is looking for a cause already.
        let cause = if resource.group() == "apis.kcp.io" {
            None
        } else {
            let cause = self.find_cause(request, resource);
            tokio::time::timeout(TIMEOUT.min(self.timeout), cause)
                .await
                .ok()
                .flatten()
        };
        error.hint(cause.unwrap_or_else(|| {
            format!("the user may lack {CONTENT_RULE}, or the workspace has not bound this export or accepted its claim")
        }))
    }

    async fn find_cause(&self, request: &Request, resource: &Resource) -> Option<String> {
        let (endpoint, cluster) = (request.endpoint.clone(), request.cluster.clone()?);
        let is_denied = |error: &Error| error.kind() == ErrorKind::Forbidden;
        match self
            .first_binding(&ClusterScope::single(endpoint.clone(), cluster.clone()))
            .await
        {
            Ok(Value::Null) => Some(NO_BINDING.to_owned()),
            Ok(binding) => {
                let path = binding["metadata"]["annotations"]["kcp.io/path"].as_str();
                self.paths.record(&cluster, path.unwrap_or_default());
                Some(cause_in(&binding, resource))
            }
            // A wildcard needs the same rule, and no binding.
            Err(error) if is_denied(&error) => match self
                .first_binding(&ClusterScope::wildcard(endpoint))
                .await
            {
                Ok(_) => Some(NO_BINDING.to_owned()),
                Err(error) => is_denied(&error).then(|| format!("the user lacks {CONTENT_RULE}")),
            },
            Err(_) => None,
        }
    }

    /// Null if there is none. A virtual workspace shows only the bindings to its own export.
    async fn first_binding(&self, scope: &ClusterScope) -> Result<Value> {
        let bindings = Resource::new("apis.kcp.io", "apibindings")?;
        let request = Request::collection(scope, &bindings, "v1alpha1", None)?.param("limit", 1);
        self.admit_request(&request).await;
        let mut response = self
            .attempt(&request)
            .await
            .map_err(|failure| failure.error)?;
        let list = response.collect(self.limits.object_bytes).await?;
        let list: Value = serde_json::from_slice(&list).map_err(kube::Error::SerdeError)?;
        Ok(list["items"][0].clone())
    }
}

fn cause_in(binding: &Value, resource: &Resource) -> String {
    let entry = |list: &Value| {
        let mut entries = list.as_array()?.iter();
        let found = entries.find(|entry| {
            entry["resource"] == resource.plural()
                && entry["group"].as_str().unwrap_or_default() == resource.group()
        });
        found.cloned()
    };
    if entry(&binding["status"]["boundResources"]).is_some() {
        return format!(
            "the workspace has bound this resource, so the user likely lacks this verb in {CONTENT_RULE}"
        );
    }
    let name = binding["metadata"]["name"].as_str().unwrap_or_default();
    let claim = entry(&binding["spec"]["permissionClaims"]).unwrap_or_default();
    let (verdict, advice) = match claim["state"].as_str() {
        Some("Rejected") => ("rejected", String::new()),
        Some("Accepted") => (
            "accepted",
            format!(", so this verb is likely missing from that claim, or from {CONTENT_RULE}"),
        ),
        _ => ("not accepted", String::new()),
    };
    let resource = resource.group_resource();
    format!(
        "the workspace's APIBinding {name:?} has {verdict} the permission claim for {resource}{advice}"
    )
}
