//! The namespaces that a syncer makes on the target.

use super::{
    fields,
    format::StoredFormat,
    timers::{GracePeriods, LATER},
};
use crate::{
    Client, Error, ErrorKind, Informer, Key, Object, Result, Workspace, controller::Action,
};
use serde_json::Value;

pub(super) const NAMESPACES: &str = "namespaces";

/// What a cluster puts into every namespace by itself.
const DEFAULT_OBJECTS: [(&str, &str); 2] = [
    ("serviceaccounts", "default"),
    ("configmaps", "kube-root-ca.crt"),
];

pub(super) struct Namespaces {
    client: Client,
    cluster: Workspace,
    format: StoredFormat,
    pub(super) informer: Informer,
    idle: GracePeriods,
}

impl Namespaces {
    pub(super) fn start(
        target: &Client,
        cluster: &Workspace,
        format: &StoredFormat,
        idle: GracePeriods,
    ) -> Result<Self> {
        let informer = target.informer(NAMESPACES).labels(format.selector()?);
        Ok(Self {
            client: target.clone(),
            cluster: cluster.clone(),
            format: format.clone(),
            informer: informer.start()?,
            idle,
        })
    }

    /// Makes sure that the copy of `source` has a namespace, and that it is the syncer's own.
    pub(super) async fn provide(&self, source: &Key) -> Result<()> {
        let name = self.format.namespace(source.cluster(), source.namespace());
        let read = || self.cluster.get(NAMESPACES, None, &name);
        let mut found = read().await?.found();
        if found.is_none() {
            let body = self.format.namespace_for(source);
            let create = self.cluster.create(NAMESPACES, &body);
            match create.field_manager(self.format.manager()).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return created.map(drop),
            }
            found = read().await?.found();
        }
        let taken = "exists, and is not this syncer's own";
        let (kind, fault) = match found {
            Some(it) if !self.is_ours(it.object(), &it) => (ErrorKind::AlreadyExists, taken),
            Some(it) if !it.object().is_deleting() => return Ok(()),
            _ => (ErrorKind::Conflict, "is being deleted"),
        };
        let message = format!("the target's namespace {name} {fault}");
        Err(Error::new(kind, message))
    }

    /// One that has lost its label is still good for copies, though it is never deleted.
    fn is_ours(&self, namespace: &Object, json: &Value) -> bool {
        let is_labelled = self.format.is_labelled(namespace);
        is_labelled.unwrap_or_else(|| fields::is_written_by(json, &self.format.manager()))
    }

    /// The key under which a downstream namespace takes its turn with its tenant's other work.
    pub(super) fn key_of(&self, namespace: &Object) -> Option<Key> {
        let (cluster, _) = self.format.source_of_namespace(namespace)?;
        let resource = namespace.resource();
        Some(Key::new(resource, &cluster, None, namespace.name()))
    }

    /// Deletes a namespace that has not been `in_use` for the grace period, and holds nothing.
    pub(super) async fn reconcile(
        &self,
        key: &Key,
        in_use: impl Fn(&Object) -> bool,
    ) -> Result<Action> {
        let store = self.informer.store();
        let Some(namespace) = store.find(self.cluster.cluster(), None, key.name()) else {
            self.idle.reset(key);
            return Ok(Action::await_change());
        };
        if namespace.is_deleting() {
            return self.finish(&namespace).await;
        }
        if in_use(&namespace) {
            self.idle.reset(key);
        } else if self.idle.is_over(key) {
            self.idle.reset(key);
            // Deleting a namespace deletes all that others have put there.
            if self.holds_only(&namespace, &DEFAULT_OBJECTS).await? && !in_use(&namespace) {
                self.client.delete(&namespace).if_unchanged().await?;
            }
        }
        Ok(Action::requeue(self.idle.interval()))
    }

    /// Without a namespace controller a deleted namespace would stay, and block its name for good.
    async fn finish(&self, namespace: &Object) -> Result<Action> {
        if self.holds_only(namespace, &[]).await? {
            let read = self.client.get(namespace).await?.found();
            let mut json = read.map_or(Value::Null, |found| (*found).clone());
            if let Some(Value::Array(finalizers)) = json.pointer_mut("/spec/finalizers")
                && finalizers.iter().any(|name| name == "kubernetes")
            {
                finalizers.retain(|name| name != "kubernetes");
                self.finalize(namespace.name(), &json).await?;
            }
        }
        Ok(Action::requeue(LATER))
    }

    /// The subresource takes nothing but a PUT, which the body's UID and resourceVersion guard.
    async fn finalize(&self, name: &str, namespace: &Value) -> Result<()> {
        let path = format!("/api/v1/namespaces/{name}/finalize");
        let request = http::Request::put(path)
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(namespace.to_string().into_bytes().into())
            .map_err(Error::callback)?;
        // A refusal leaves the job to the cluster's own controller.
        let reply = self.cluster.kube_client()?.send(request).await;
        tracing::debug!(name, status = ?reply.ok().map(|reply| reply.status()), "finalize a namespace");
        Ok(())
    }

    /// Whether live lists of all resources show nothing there but events and `allowed`.
    async fn holds_only(&self, namespace: &Object, allowed: &[(&str, &str)]) -> Result<bool> {
        for group in self.cluster.groups().await? {
            for api in self.cluster.apis(&group).await? {
                let resource = api.resource().group_resource().to_string();
                let is_events = matches!(&*resource, "events" | "events.events.k8s.io");
                if !api.is_namespaced() || !api.supports("list") || is_events {
                    continue;
                }
                let list = self.cluster.list(api.resource());
                let objects = match list.namespace(namespace.name()).metadata().await {
                    Err(error) if error.kind() == ErrorKind::Forbidden => {
                        tracing::info!(%error, "keeping a namespace that may not be empty");
                        return Ok(false);
                    }
                    listed => listed?,
                };
                let is_allowed = |object: &Object| allowed.contains(&(&resource, object.name()));
                if !objects.iter().all(is_allowed) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
