//! Requests for the Leases of one namespace. Every write is guarded by a resourceVersion.

use super::{record::LeaseRecord, timing::Timing};
use crate::{
    client::Workspace,
    model::{ClusterScope, Error, ErrorKind, Resource, Result},
    wire::transport::{JSON, Repeat, Request, Transport},
};
use http::Method;
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

pub(super) struct LeaseApi {
    transport: Arc<Transport>,
    collection: Request,
    scope: ClusterScope,
    namespace: String,
    timeout: Duration,
}

impl LeaseApi {
    pub(super) fn new(workspace: &Workspace, namespace: &str, timing: &Timing) -> Result<Self> {
        let scope = workspace.scope();
        let leases = Resource::new("coordination.k8s.io", "leases")?;
        Ok(Self {
            transport: workspace.context.transport.clone(),
            // A busy controller must not queue its own renewals behind its work.
            collection: Request::collection(&scope, &leases, "v1", Some(namespace))?.unthrottled(),
            scope,
            namespace: namespace.to_owned(),
            timeout: timing.request_timeout(),
        })
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<LeaseRecord>> {
        let request = self.collection.clone().named(name, None)?;
        match self.send("get", name, request).await {
            Err(error) if is_missing(&error, name) => Ok(None),
            reply => LeaseRecord::from_server(reply?).map(Some),
        }
    }

    pub(super) async fn list(&self, selector: &str) -> Result<Vec<LeaseRecord>> {
        let request = self.collection.clone().param("labelSelector", selector);
        let mut list = self.send("list", "*", request).await?;
        match list.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items.into_iter().map(LeaseRecord::from_server).collect(),
            Some(Value::Null) => Ok(Vec::new()),
            _ => Err(Error::decode("the reply is not a list of Leases")),
        }
    }

    /// `None` if somebody else was first.
    pub(super) async fn create(&self, name: &str, body: &Value) -> Result<Option<LeaseRecord>> {
        let request = self.collection.clone();
        let request = request.write(Method::POST, JSON, body, Repeat::Never);
        match self.send("create", name, request).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            reply => LeaseRecord::from_server(reply?).map(Some),
        }
    }

    /// `body` has the UID and resourceVersion that were read. `None` if they are out of date.
    pub(super) async fn replace(&self, name: &str, body: &Value) -> Result<Option<LeaseRecord>> {
        let request = self.collection.clone().named(name, None)?;
        let request = request.write(Method::PUT, JSON, body, Repeat::Never);
        match self.send("update", name, request).await {
            Err(error) if is_overtaken(&error, name) => Ok(None),
            reply => LeaseRecord::from_server(reply?).map(Some),
        }
    }

    /// Does nothing if the Lease has changed since it was read.
    pub(super) async fn delete(&self, record: &LeaseRecord) -> Result<()> {
        let guard = json!({"uid": record.uid(), "resourceVersion": record.resource_version()});
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": guard});
        let request = self.collection.clone().named(record.name(), None)?;
        let request = request.write(Method::DELETE, JSON, &options, Repeat::Safe);
        match self.send("delete", record.name(), request).await {
            Err(error) if is_overtaken(&error, record.name()) => Ok(()),
            reply => reply.map(drop),
        }
    }

    pub(super) fn describe(&self, name: &str) -> String {
        format!("the Lease {}/{name} in {}", self.namespace, self.scope)
    }

    async fn send(&self, verb: &str, name: &str, request: Request) -> Result<Value> {
        let max_bytes = self.transport.limits.object_bytes;
        let reply = tokio::time::timeout(self.timeout, self.transport.json(&request, max_bytes));
        let reply = reply.await.unwrap_or_else(|_| {
            let message = format!("the server did not answer within {:?}", self.timeout);
            Err(Error::new(ErrorKind::Timeout, message))
        });
        reply.map_err(|error| error.context(format_args!("{verb} {}", self.describe(name))))
    }
}

fn is_missing(error: &Error, name: &str) -> bool {
    let reply = error.api_status();
    reply.is_some_and(|reply| reply.code == 404 && reply.name == name && reply.plural == "leases")
}

fn is_overtaken(error: &Error, name: &str) -> bool {
    error.status_code() == Some(409) || is_missing(error, name)
}
