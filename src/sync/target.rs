//! Copies on the target: finding, writing and removing them, and nothing that is not one.

use super::{
    fields,
    format::{self, CopyName, DIGEST, Provenance, StoredFormat},
    namespaces::Namespaces,
    resource::version_of,
    timers::GracePeriods,
};
use crate::{
    Client, Error, ErrorKind, Full, Informer, Key, Object, Outcome, Patch, Resource, Result,
    Workspace, Written,
};
use kube::core::params::PropagationPolicy;
use serde_json::{Value, json};

pub(super) struct TargetCluster {
    pub(super) client: Client,
    pub(super) cluster: Workspace,
    pub(super) format: StoredFormat,
    pub(super) namespaces: Namespaces,
}

/// A copy as it should be.
pub(super) struct DesiredCopy {
    source: Object,
    resource: Resource,
    place: CopyName,
    body: Value,
}

/// A copy as it is.
pub(super) struct LiveCopy {
    pub(super) object: Object,
    pub(super) json: Value,
}

impl LiveCopy {
    fn read(copy: &Full<Value>) -> Self {
        let (object, json) = (copy.object().clone(), Value::clone(copy));
        Self { object, json }
    }

    /// `None` if there was nothing to write to.
    fn written(written: &Written) -> Result<Option<Self>> {
        let Some(object) = written.object().cloned() else {
            return Ok(None);
        };
        let json = written.parse()?;
        Ok(Some(Self { object, json }))
    }
}

impl TargetCluster {
    pub(super) fn start(client: Client, format: StoredFormat, idle: GracePeriods) -> Result<Self> {
        // The target's one cluster, spelled as in the keys of its informers.
        let own = client.own_workspace()?;
        let cluster = client.workspace_at(own.endpoint(), own.cluster().clone());
        Ok(Self {
            namespaces: Namespaces::start(&client, &cluster, &format, idle)?,
            client,
            cluster,
            format,
        })
    }

    /// The copy of `source` that an informer of the target holds.
    pub(super) fn cached(&self, copies: &Informer, source: &Key) -> Option<Object> {
        [true, false].into_iter().find_map(|is_namespaced| {
            let CopyName { namespace, name } = self.format.place(source, is_namespaced);
            let copy = (copies.store()).find(self.cluster.cluster(), namespace.as_deref(), &name);
            copy.filter(|copy| self.format.is_labelled(copy) == Some(true))
        })
    }

    /// Gives `body`, from [`for_target`](super::body::for_target), its place and marks.
    pub(super) async fn plan(
        &self,
        source: &Object,
        from: &Provenance,
        mut body: Value,
    ) -> Result<DesiredCopy> {
        let resource = source.resource().group_resource();
        let resource = resource.with_version(version_of(&body))?;
        let (place, kind) = self.locate(&resource, &source.key()).await?;
        body["kind"] = kind.into();
        self.format.mark(&mut body, source, from, &place);
        Ok(DesiredCopy {
            source: source.clone(),
            resource,
            place,
            body,
        })
    }

    /// The place and kind of a copy, which depend on how the target defines the resource.
    async fn locate(&self, resource: &Resource, source: &Key) -> Result<(CopyName, String)> {
        let route = self.cluster.route(resource).await.map_err(on_target)?;
        let Some(kind) = route.kind() else {
            let message = format!("the target's discovery does not answer for {resource}");
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        let place = self.format.place(source, route.is_namespaced());
        Ok((place, kind.to_owned()))
    }

    async fn read_at(&self, resource: &Resource, place: &CopyName) -> Result<Option<LiveCopy>> {
        let read = (self.cluster).get(resource, place.namespace.as_deref(), &place.name);
        let found = read.await.map_err(on_target)?.found();
        Ok(found.as_ref().map(LiveCopy::read))
    }

    /// A copy that has lost its label is known by the content that the syncer wrote.
    fn is_ours(&self, found: &LiveCopy) -> bool {
        let is_labelled = self.format.is_labelled(&found.object);
        is_labelled.unwrap_or_else(|| fields::has_content_of(&found.json, &self.format.manager()))
    }

    /// Reads the copy live. Fails if something else is in its place, or its version is not served.
    pub(super) async fn read(&self, desired: &DesiredCopy) -> Result<Option<LiveCopy>> {
        match self.read_at(&desired.resource, &desired.place).await? {
            Some(found) if !self.is_ours(&found) => {
                let key = found.object.key();
                let message = format!("the target has {key}, which is not this syncer's own");
                Err(Error::new(ErrorKind::AlreadyExists, message))
            }
            found => Ok(found),
        }
    }

    /// Brings what [`read`](Self::read) found in line, and writes nothing if it is. `None` means
    /// that an earlier copy has yet to go, or that somebody else wrote in between.
    pub(super) async fn put(
        &self,
        desired: &DesiredCopy,
        mut found: Option<LiveCopy>,
    ) -> Result<Option<LiveCopy>> {
        let is_past = |copy: &mut LiveCopy| {
            copy.object.is_deleting() || format::is_of_namesake(&copy.object, &desired.source)
        };
        if let Some(past) = found.take_if(is_past)
            && !self.delete(&past.object).await?
        {
            return Ok(None);
        }
        if found.is_none() {
            found = self.create(desired).await.map_err(on_target)?;
        }
        match found {
            Some(copy) => self.apply(desired, copy).await.map_err(on_target),
            None => Ok(None),
        }
    }

    /// An apply would take over an object that got there first; a create fails.
    async fn create(&self, desired: &DesiredCopy) -> Result<Option<LiveCopy>> {
        if desired.place.namespace.is_some() {
            self.namespaces.provide(&desired.source.key()).await?;
        }
        let create = self.cluster.create(&desired.resource, &desired.body);
        LiveCopy::written(&create.field_manager(self.format.manager()).await?)
    }

    async fn apply(&self, desired: &DesiredCopy, copy: LiveCopy) -> Result<Option<LiveCopy>> {
        let manager = self.format.manager();
        if let Some(entries) = fields::as_applied(&copy.json, &manager) {
            let body = json!({"metadata": {"managedFields": entries}});
            let patch = Patch::merge(version_of(&desired.body), body);
            let request = self.client.patch(&copy.object, patch).if_unchanged();
            if request.field_manager(&manager).await?.object().is_none() {
                return Ok(None);
            }
        } else if desired.body["metadata"]["annotations"][DIGEST].as_str()
            == copy.object.annotation(DIGEST)
            && fields::is_in_force(&desired.body, &copy.json, &manager)
        {
            return Ok(Some(copy));
        }
        if let Some(body) = fields::emptying(&desired.body, &copy.json, &manager) {
            let patch = Patch::merge(version_of(&desired.body), body);
            let request = self.client.patch(&copy.object, patch);
            match request.field_manager(&manager).await {
                // It may be valid only together with the rest of the change.
                Err(error) if error.kind() == ErrorKind::Rejected => {}
                other => drop(other?),
            }
        }
        let request = self.client.patch(&copy.object, Patch::apply(&desired.body));
        LiveCopy::written(&request.force().field_manager(manager).await?)
    }

    /// Deletes a copy, and tells whether it is gone.
    pub(super) async fn delete(&self, copy: &Object) -> Result<bool> {
        if copy.is_deleting() {
            return Ok(false);
        }
        // Some resources leave their dependents behind unless told otherwise.
        let delete = (self.client.delete(copy)).propagation(PropagationPolicy::Background);
        let outcome = delete.await.map_err(on_target)?.outcome();
        tracing::info!(copy = %copy.key(), %outcome, "delete a copy");
        Ok(matches!(outcome, Outcome::Deleted | Outcome::Gone))
    }

    /// Deletes the copy of `source`, and tells whether the target itself says that none is left.
    pub(super) async fn remove(&self, source: &Key) -> Result<bool> {
        let resource = source.resource();
        let is_gone = async || self.cluster.api_presence(resource).await.is_gone();
        let place = match self.locate(resource, source).await {
            Err(error) if error.kind() == ErrorKind::NotServed && is_gone().await => {
                return Ok(true);
            }
            located => located?.0,
        };
        match self.read_at(resource, &place).await? {
            Some(copy) if self.is_ours(&copy) => self.delete(&copy.object).await,
            _ => Ok(true),
        }
    }
}

/// The client's messages name a cluster, which leaves open which side is meant.
fn on_target(error: Error) -> Error {
    error.context("on the target")
}
