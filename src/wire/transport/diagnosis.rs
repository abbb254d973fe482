//! Names the cause where kcp's answer does not.

use super::{Request, Transport};
use crate::{
    apis::APIBinding,
    model::{Binding, ClusterScope, Error, ErrorKind, Resource, Result, parse},
};
use kube::{ResourceExt, core::ObjectList};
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
            Ok(None) => Some(NO_BINDING.to_owned()),
            Ok(Some(binding)) => {
                if let Some(path) = binding.annotations().get("kcp.io/path") {
                    self.paths.record(&cluster, path);
                }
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

    /// A virtual workspace shows only the bindings to its own export.
    async fn first_binding(&self, scope: &ClusterScope) -> Result<Option<APIBinding>> {
        let request = Request::of(scope, &Binding::resource()?)?.param("limit", 1);
        self.admit_request(&request).await;
        let mut response = self
            .attempt(&request)
            .await
            .map_err(|failure| failure.error)?;
        let list = response.collect(self.limits.object_bytes).await?;
        Ok(parse::<ObjectList<APIBinding>>(&list)?.items.pop())
    }
}

fn cause_in(binding: &APIBinding, resource: &Resource) -> String {
    let is_it =
        |group: &str, plural: &str| (group, plural) == (resource.group(), resource.plural());
    let mut bound = binding.bound_resources().iter();
    if bound.any(|it| is_it(&it.group, &it.resource)) {
        return format!(
            "the workspace has bound this resource, so the user likely lacks this verb in {CONTENT_RULE}"
        );
    }
    let (name, mut claims) = (binding.name_any(), binding.spec.permission_claims.iter());
    let claim = claims.find(|it| is_it(it.group.as_deref().unwrap_or_default(), &it.resource));
    let (verdict, advice) = match claim.map(|it| it.state.as_str()) {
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
