//! Copies on the target: writing and removing them, and nothing that is not one.

use super::{
    dry_run::DryRun,
    fields,
    format::{self, CopyName, DIGEST, Provenance, StoredFormat},
    namespaces::{DEFAULT_OBJECTS, Namespaces},
    placement::{Copies, Search},
    problems::SyncResult,
    resource::version_of,
    template::Template,
    throttle::{Write, WriteThrottle},
    timers::GracePeriods,
};
use crate::{
    Client, Error, ErrorKind, Full, Key, Object, Outcome, Patch, Resource, Result, Workspace,
    Written,
};
use kube::core::params::PropagationPolicy;
use serde_json::{Value, json};

pub(super) struct TargetCluster {
    pub(super) client: Client,
    pub(super) cluster: Workspace,
    pub(super) format: StoredFormat,
    pub(super) namespaces: Namespaces,
    pub(super) copies: Vec<Copies>,
    /// These two are for the writes to both sides.
    pub(super) throttle: WriteThrottle,
    pub(super) dry_run: DryRun,
}

/// A copy as it should be.
pub(super) struct DesiredCopy {
    source: Object,
    resource: Resource,
    place: CopyName,
    body: Value,
    /// Whether an earlier template chose the place, so that no new copy is made there.
    is_former_place: bool,
    /// Whether something that is no copy lies there, and is to become one.
    is_adoption: bool,
}

/// A copy as it is.
pub(super) struct LiveCopy {
    pub(super) object: Object,
    pub(super) json: Value,
}

impl LiveCopy {
    pub(super) fn read(copy: &Full<Value>) -> Self {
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
    pub(super) fn start(
        client: Client,
        format: StoredFormat,
        namespace: Option<Template>,
        idle: GracePeriods,
        dry_run: DryRun,
    ) -> Result<Self> {
        // The target's one cluster, spelled as in the keys of its informers.
        let own = client.own_workspace()?;
        let cluster = client.workspace_at(own.endpoint(), own.cluster().clone());
        Ok(Self {
            namespaces: Namespaces::start(&client, &cluster, &format, namespace, idle, &dry_run)?,
            client,
            cluster,
            format,
            copies: Vec::new(),
            throttle: WriteThrottle::default(),
            dry_run,
        })
    }

    /// Gives `body`, from [`for_target`](super::body::for_target), its place and marks, and reads
    /// the copy live. Fails if something else is in its place, or its version is not served.
    pub(super) async fn prepare(
        &self,
        source: &Object,
        from: &Provenance,
        mut body: Value,
        search: Search,
    ) -> Result<(DesiredCopy, Option<LiveCopy>)> {
        let (key, resource) = (source.key(), source.resource().group_resource());
        let resource = resource.with_version(version_of(&body))?;
        let location = self.locate(&resource, &key, search).await?;
        let place = match &location.copy {
            Some(copy) => CopyName::of(&copy.object),
            None => location.place.clone()?,
        };
        let occupant = location.occupant.filter(|_| location.copy.is_none());
        if let Some(occupant) = &occupant {
            self.expect_adoptable(&key, occupant)?;
        }
        body["kind"] = location.kind.into();
        self.format.mark(&mut body, source, from, &place);
        let desired = DesiredCopy {
            source: source.clone(),
            is_former_place: !location.place.is_ok_and(|new| new == place),
            is_adoption: occupant.is_some(),
            resource,
            place,
            body,
        };
        Ok((desired, location.copy.or(occupant)))
    }

    fn expect_adoptable(&self, source: &Key, found: &LiveCopy) -> Result<()> {
        let (object, resource) = (&found.object, source.resource().to_string());
        let is_ours = self.format.is_labelled(object) == Some(true);
        let is_controlled = object.owners().any(|owner| owner.is_controller())
            || DEFAULT_OBJECTS.contains(&(&resource, object.name()));
        let fault = match self.format.source_of(object).filter(|_| is_ours) {
            Some(other) => format!("is the copy of {other}; the templates give both one name"),
            None if !self.adopts(source) || !format::is_unmarked(object, &found.json) => {
                "is not this syncer's own".into()
            }
            None if is_controlled => "belongs to a controller, and is not adopted".into(),
            None => return Ok(()),
        };
        let message = format!("the target has {}, which {fault}", object.key());
        Err(Error::new(ErrorKind::AlreadyExists, message))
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
        if is_new && desired.is_former_place {
            return Ok(None);
        }
        if let Some(namespace) = desired.place.namespace.as_ref()
            && (is_new || desired.is_adoption)
        {
            let provided = self.namespaces.provide(namespace, &key, self.adopts(&key));
            provided.await.map_err(on_target)?;
        }
        if self.dry_run.is_on() {
            self.note(desired, found.as_ref())?;
            return Ok(found);
        }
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

    /// What a dry run does instead of writing a copy.
    fn note(&self, desired: &DesiredCopy, found: Option<&LiveCopy>) -> Result<()> {
        let key = desired.source.key();
        let copy = describe(&key, &desired.place);
        if !self.dry_run.reserve(&copy, &key.to_string()) {
            let message = format!("the templates give another source the same name: {copy}");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let (verb, why) = match found {
            None => ("create", "a copy of"),
            Some(_) if desired.is_adoption => ("update", "adopt it as the copy of"),
            Some(_) => ("update", "bring it in line with"),
        };
        self.dry_run.skips(verb, copy, format!("{why} {key}"));
        let mut body = desired.body.clone();
        body["status"] = found.map_or(Value::Null, |it| it.json["status"].clone());
        self.dry_run.set_copy(&key, Some(body));
        Ok(())
    }

    /// An apply would take over an object that got there first; a create fails.
    async fn create(&self, desired: &DesiredCopy) -> Result<Option<LiveCopy>> {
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
        let mut request = self.client.patch(&copy.object, Patch::apply(&desired.body));
        if desired.is_adoption {
            // Another source or syncer may be adopting it too.
            request = request.if_unchanged();
        }
        LiveCopy::written(&request.force().field_manager(manager).await?)
    }

    /// Deletes the copy of `source`; with `if_unchanged`, only in the state that was judged.
    pub(super) async fn delete(
        &self,
        source: &Key,
        copy: &Object,
        if_unchanged: bool,
        why: &str,
    ) -> SyncResult<Outcome> {
        if copy.is_deleting() {
            return Ok(Outcome::Deleting);
        }
        if (self.dry_run).skips("delete", describe(source, &CopyName::of(copy)), why) {
            self.dry_run.set_copy(source, None);
            return Ok(Outcome::Deleted);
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
        tracing::info!(copy = %copy.key(), %outcome, why, "delete a copy");
        Ok(outcome)
    }

    /// Reads the copy of `source` live. `None` means that the target itself says there is none.
    pub(super) async fn find(&self, source: &Key, search: Search) -> Result<Option<LiveCopy>> {
        let resource = source.resource();
        let is_gone = async || self.cluster.api_presence(resource).await.is_gone();
        match self.locate(resource, source, search).await {
            Err(error) if error.kind() == ErrorKind::NotServed && is_gone().await => Ok(None),
            located => Ok(located?.copy),
        }
    }

    /// As [`find`](Self::find), at the version that the copy was last written at.
    pub(super) async fn find_as_written(&self, source: &Key) -> Result<Option<LiveCopy>> {
        let Some(copy) = self.find(source, Search::KnownPlaces).await? else {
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

/// A copy, as a dry run names it.
pub(super) fn describe(source: &Key, place: &CopyName) -> String {
    format!("{} {place} on the target", source.resource())
}

/// The client's messages name a cluster, which leaves open which side is meant.
pub(super) fn on_target(error: Error) -> Error {
    error.context("on the target")
}
