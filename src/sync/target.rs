//! Copies on the target: finding, writing and removing them, and nothing that is not one.

use super::{
    fields,
    format::{CopyName, DIGEST, Provenance, StoredFormat},
    namespaces::Namespaces,
    problems::SyncResult,
    resource::version_of,
    throttle::{Write, WriteThrottle},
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
    /// For the writes to both sides.
    pub(super) throttle: WriteThrottle,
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
            throttle: WriteThrottle::default(),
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

    /// Creates the copy or brings it in line, and writes nothing if it is. `None` means that
    /// somebody else wrote in between.
    pub(super) async fn put(
        &self,
        desired: &DesiredCopy,
        mut found: Option<LiveCopy>,
    ) -> SyncResult<Option<LiveCopy>> {
        let (key, manager) = (desired.source.key(), self.format.manager());
        let digest = desired.body["metadata"]["annotations"][DIGEST]
            .as_str()
            .unwrap_or_default();
        let is_in_line = |copy: &LiveCopy| {
            copy.object.annotation(DIGEST) == Some(digest)
                && fields::as_applied(&copy.json, &manager).is_none()
                && fields::is_in_force(&desired.body, &copy.json, &manager)
        };
        if found.as_ref().is_some_and(is_in_line) {
            return Ok(found);
        }
        self.throttle.check(&key, Write::Copy, digest)?;
        let is_new = found.is_none();
        if is_new {
            found = self.create(desired).await.map_err(on_target)?;
        }
        let Some(copy) = found else {
            return Ok(None);
        };
        let applied = self.apply(desired, copy).await.map_err(on_target);
        // A new copy counts at once, since it may be deleted even before its apply.
        if is_new || matches!(applied, Ok(Some(_))) {
            self.throttle.record(&key, Write::Copy, digest);
        }
        Ok(applied?)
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

    /// Deletes the copy of `source`; with `if_unchanged`, only in the state that was judged.
    pub(super) async fn delete(
        &self,
        source: &Key,
        copy: &Object,
        if_unchanged: bool,
    ) -> SyncResult<Outcome> {
        if copy.is_deleting() {
            return Ok(Outcome::Deleting);
        }
        // Some resources leave their dependents behind unless told otherwise.
        let mut delete = (self.client.delete(copy)).propagation(PropagationPolicy::Background);
        if if_unchanged {
            delete = delete.if_unchanged();
        }
        let digest = copy.annotation(DIGEST).unwrap_or_default();
        self.throttle.check(source, Write::Deletion, digest)?;
        let outcome = delete.await.map_err(on_target)?.outcome();
        if matches!(outcome, Outcome::Deleted | Outcome::Deleting) {
            self.throttle.record(source, Write::Deletion, digest);
        }
        tracing::info!(copy = %copy.key(), %outcome, "delete a copy");
        Ok(outcome)
    }

    /// Reads the copy of `source` live. `None` means that the target itself says there is none.
    pub(super) async fn find(&self, source: &Key) -> Result<Option<LiveCopy>> {
        let resource = source.resource();
        let is_gone = async || self.cluster.api_presence(resource).await.is_gone();
        let place = match self.locate(resource, source).await {
            Err(error) if error.kind() == ErrorKind::NotServed && is_gone().await => {
                return Ok(None);
            }
            located => located?.0,
        };
        let found = self.read_at(resource, &place).await?;
        Ok(found.filter(|copy| self.is_ours(copy)))
    }

    /// As [`find`](Self::find), at the version that the copy was last written at.
    pub(super) async fn find_as_written(&self, source: &Key) -> Result<Option<LiveCopy>> {
        let Some(copy) = self.find(source).await? else {
            return Ok(None);
        };
        let written_at = fields::written_at(&copy.json, &self.format.manager());
        let version = written_at.and_then(|api_version| api_version.rsplit('/').next());
        let Some(version) = version.filter(|it| *it != version_of(&copy.json)) else {
            return Ok(Some(copy));
        };
        let read = self.client.get(&copy.object).versions([version]);
        Ok(read
            .await
            .map_err(on_target)?
            .found()
            .as_ref()
            .map(LiveCopy::read))
    }
}

/// The client's messages name a cluster, which leaves open which side is meant.
fn on_target(error: Error) -> Error {
    error.context("on the target")
}
