use super::{
    builder::{RequestBuilder, awaits, setters},
    call::{RoutedCall, Stop},
    outcome::{Outcome, Written},
    perform::Operation,
};
use crate::{
    model::{Result, parse},
    wire::transport::{JSON, Repeat},
};
use bytes::Bytes;
use kube::core::params::PropagationPolicy;
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;

/// A delete of one observed object, and never of a namesake. Await it for a [`Written`].
#[must_use = "a request does nothing until it is awaited"]
pub struct Delete {
    builder: RequestBuilder,
    deletion: Deletion,
}

#[derive(Default)]
struct Deletion {
    propagation: Option<PropagationPolicy>,
    grace_period: Option<Duration>,
}

impl Delete {
    pub(crate) fn new(mut builder: RequestBuilder) -> Self {
        builder.options.prefers_storage_version = true;
        Self {
            builder,
            deletion: Deletion::default(),
        }
    }

    setters!(dry_run, if_unchanged);

    /// What becomes of the object's dependents. By default the server decides.
    pub fn propagation(mut self, policy: PropagationPolicy) -> Self {
        self.deletion.propagation = Some(policy);
        self
    }

    /// How long the object may take to end, in whole seconds, for resources that have such a time.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.deletion.grace_period = Some(period);
        self
    }
}

awaits!(Delete.deletion for 'static);

impl Operation for Deletion {
    const VERB: &'static str = "delete";
    type Output = Written;

    async fn run(&mut self, call: &mut RoutedCall<'_>) -> Result<Written, Stop> {
        let seen = call.object_ref.guard()?;
        let mut options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": seen.uid()}});
        if call.options.if_unchanged {
            options["preconditions"]["resourceVersion"] = seen.resource_version().into();
        }
        // With a body, the server ignores a dryRun in the query.
        if call.options.dry_run {
            options["dryRun"] = json!(["All"]);
        }
        if let Some(policy) = &self.propagation {
            options["propagationPolicy"] = json!(policy);
        }
        if let Some(period) = self.grace_period {
            options["gracePeriodSeconds"] = period.as_secs().into();
        }
        let request = call.request()?;
        let request = request.write(http::Method::DELETE, JSON, &options, Repeat::Safe);
        match call.send(request).await {
            Err(Stop::Refused { live, .. }) if call.lost_reply && live.is_deleting() => {
                Ok(call.ended(Outcome::Deleting))
            }
            Err(Stop::Refused { live, .. }) if call.is_changed(&live) => {
                Ok(call.ended(Outcome::Changed))
            }
            reply => Ok(accepted(call, reply?.into_body())?),
        }
    }
}

/// The reply is a Status, or the object: one that lingers, or for some resources its last state.
fn accepted(call: &RoutedCall, body: Bytes) -> Result<Written> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Type {
        kind: String,
        api_version: String,
    }
    let Type { kind, api_version } = parse(&body)?;
    if kind == "Status" && api_version == "v1" {
        return Ok(call.ended(Outcome::Deleted));
    }
    let object = call.decode(&body)?;
    // A namespace is held by the finalizers in its spec.
    let is_held = object.finalizers().next().is_some()
        || object.deletion_grace_period_seconds() != Some(0)
        || (kind == "Namespace" && api_version == "v1");
    let outcome = if object.is_deleting() && is_held {
        Outcome::Deleting
    } else {
        Outcome::Deleted
    };
    Ok(call.written(outcome, object, body))
}
