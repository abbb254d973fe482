//! The namespaces that a syncer makes on the target.

use super::{
    dry_run::DryRun,
    fields,
    format::{self, ADOPTED, ANY_NAMESPACE, StoredFormat},
    template::{NamespaceScope, Template},
    timers::{GracePeriods, LATER},
};
use crate::{
    Client, ClusterName, Error, ErrorKind, Full, Index, Informer, Key, Object, Patch, Result,
    Workspace, controller::Action,
};
use serde_json::{Value, json};

pub(super) const NAMESPACES: &str = "namespaces";

/// What a cluster puts into every namespace by itself.
pub(super) const DEFAULT_OBJECTS: [(&str, &str); 2] = [
    ("serviceaccounts", "default"),
    ("configmaps", "kube-root-ca.crt"),
];

pub(super) struct Namespaces {
    client: Client,
    cluster: Workspace,
    format: StoredFormat,
    pub(super) informer: Informer,
    template: Option<Template>,
    /// Those with other names than the default ones, by what they stand for.
    by_origin: Index<Object>,
    idle: GracePeriods,
    dry_run: DryRun,
}

fn origin(cluster: &ClusterName, namespace: Option<&str>) -> String {
    format!("{cluster}|{}", namespace.unwrap_or_default())
}

fn describe(name: &str) -> String {
    format!("{NAMESPACES} {name} on the target")
}

impl Namespaces {
    pub(super) fn start(
        target: &Client,
        cluster: &Workspace,
        format: &StoredFormat,
        template: Option<Template>,
        idle: GracePeriods,
        dry_run: &DryRun,
    ) -> Result<Self> {
        let informer = target.informer(NAMESPACES).labels(format.selector()?);
        let (informer, marks) = (informer.start()?, format.clone());
        let by_origin = informer.store().index(move |made: &Object| {
            let source = marks.source_of_namespace(made);
            let source = source.filter(|_| format::is_renamed(made));
            source.map(|(cluster, namespace)| origin(&cluster, namespace))
        });
        Ok(Self {
            client: target.clone(),
            cluster: cluster.clone(),
            format: format.clone(),
            informer,
            template,
            by_origin,
            idle,
            dry_run: dry_run.clone(),
        })
    }

    /// The namespace for a new copy of `source`. An upstream namespace that has one to itself
    /// keeps it under any template, since the objects in it may name each other.
    pub(super) fn name_for(&self, source: &Key) -> String {
        let (cluster, upstream) = (source.cluster(), source.namespace());
        let default = self.format.namespace(cluster, upstream);
        let mut made = self.by_origin.get(&origin(cluster, upstream));
        made.extend((self.informer.store()).find(self.cluster.cluster(), None, &default));
        made.retain(|it| !it.is_deleting());
        let oldest = (made.iter()).min_by_key(|it| (it.creation_timestamp(), it.name()));
        match (oldest, &self.template) {
            (Some(made), _) => made.name().to_owned(),
            (None, Some(template)) => {
                template.render(source, &self.format.namespace_hash(cluster, upstream))
            }
            (None, None) => default,
        }
    }

    /// Makes sure that the namespace `name` exists, and that the copy of `source` may lie in it.
    pub(super) async fn provide(&self, name: &str, source: &Key, adopts: bool) -> Result<()> {
        let (cluster, upstream) = (source.cluster(), source.namespace());
        let is_default = name == self.format.namespace(cluster, upstream);
        let template = self.template.as_ref().filter(|_| !is_default);
        let scope = template.map_or(NamespaceScope::Namespace, Template::scope);
        let serves = match scope {
            NamespaceScope::Namespace => upstream,
            _ => Some(ANY_NAMESPACE),
        };
        let (metadata, owner) = match scope {
            NamespaceScope::All => (json!({"name": name}), "all workspaces".to_owned()),
            _ => (
                self.format.namespace_marks(name, cluster, serves),
                origin(cluster, serves),
            ),
        };
        let read = || self.cluster.get(NAMESPACES, None, name);
        let mut found = read().await?.found();
        if found.is_none() {
            match self.create(name, &metadata, &owner).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && !self.dry_run.is_on() => {
                }
                created => return created,
            }
            found = read().await?.found();
        }
        let refuse = |kind, fault: &str| {
            let message = format!("the target's namespace {name} {fault}");
            Err(Error::new(kind, message))
        };
        let Some(found) = found.filter(|it| !it.object().is_deleting()) else {
            return refuse(ErrorKind::Conflict, "is being deleted");
        };
        let (object, is_ours) = (found.object(), self.is_ours(found.object(), &found));
        match self.format.source_of_namespace(object).filter(|_| is_ours) {
            _ if is_ours && is_default => Ok(()),
            Some((of, it)) if of == *cluster && (it == upstream || it == serves) => Ok(()),
            Some((of, it)) => {
                let other = origin(&of, it);
                let fault = format!("stands for {other}; the templates give both one name");
                refuse(ErrorKind::AlreadyExists, &fault)
            }
            None if scope == NamespaceScope::All && !format::has_origin(object) => Ok(()),
            None if adopts && format::is_unmarked(object, &found) => {
                if object.owners().any(|owner| owner.is_controller()) {
                    let fault = "belongs to a controller, and is not adopted";
                    return refuse(ErrorKind::AlreadyExists, fault);
                }
                self.adopt(&found, metadata, &owner).await
            }
            None => refuse(
                ErrorKind::AlreadyExists,
                "exists, and is not this syncer's own",
            ),
        }
    }

    async fn create(&self, name: &str, metadata: &Value, owner: &str) -> Result<()> {
        if !self.skips("create", name, owner)? {
            let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
            let create = self.cluster.create(NAMESPACES, &body);
            create.field_manager(self.format.manager()).await?;
        }
        Ok(())
    }

    async fn adopt(&self, found: &Full<Value>, mut metadata: Value, owner: &str) -> Result<()> {
        if !self.skips("update", found.object().name(), owner)? {
            metadata["annotations"][ADOPTED] = "true".into();
            let patch = Patch::merge("v1", json!({"metadata": metadata}));
            let request = self.client.patch(found, patch).if_unchanged();
            request
                .field_manager(self.format.manager())
                .await?
                .or_error()?;
        }
        Ok(())
    }

    /// As [`DryRun::skips`], for taking a namespace. Fails if another would have taken it.
    fn skips(&self, verb: &str, name: &str, owner: &str) -> Result<bool> {
        let namespace = describe(name);
        if !self.dry_run.reserve(&namespace, owner) {
            let message = format!("the templates give another namespace the same name: {name}");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let why = format!("for the copies from {owner}");
        Ok(self.dry_run.skips(verb, namespace, why))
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
    /// One that was adopted is not the syncer's to delete.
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
        if namespace.annotation(ADOPTED).is_some() {
            return Ok(Action::await_change());
        }
        if self.dry_run.is_on() {
            if !namespace.is_deleting()
                && !in_use(&namespace)
                && self.holds_only(&namespace, &DEFAULT_OBJECTS).await?
            {
                let why = "it is empty, and goes after the grace period";
                self.dry_run.skips("delete", describe(key.name()), why);
            }
            return Ok(Action::await_change());
        }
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
