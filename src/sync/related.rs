//! Related objects. Each has a key of its own, that of the upstream object, since many copies
//! may name it. It travels for as long as one of them does.

use super::{
    body,
    deletion::MissingSource,
    fields,
    format::{self, Provenance},
    informers::{RelatedInformers, RelatedRef, SyncState, SyncedInformers},
    placement::Search,
    problems::{SyncError, SyncResult},
    resource::{Direction, version_of},
    throttle::Write,
    timers::{LATER, SOON},
};
use crate::{
    Error, ErrorKind, Full, Key, Lookup, Object, Outcome, Result, Written, controller::Action,
};
use serde_json::{Value, json};
use std::{collections::HashMap, time::Duration};

/// The work on one related object.
pub(super) struct RelatedObject<'a> {
    state: &'a SyncState,
    informers: &'a RelatedInformers,
    /// Downstream.
    namespace: String,
    pub(super) key: Key,
}

/// How soon to look again even if nothing happens.
type RequeueAfter = Option<Duration>;

impl<'a> RelatedObject<'a> {
    pub(super) fn new(state: &'a SyncState, informers: &'a RelatedInformers, key: Key) -> Self {
        let namespace = state.target.namespaces.name_for(&key);
        Self {
            state,
            informers,
            namespace,
            key,
        }
    }

    pub(super) async fn reconcile(&self) -> SyncResult<Action> {
        let (down, up) = (self.down().await, self.up().await);
        let again = down?.into_iter().chain(up?).min();
        Ok(again.map_or(Action::await_change(), Action::requeue))
    }

    /// Whether a change of the upstream object is of any concern.
    pub(super) fn matters(&self) -> bool {
        let is_named = |direction| !self.referrers(direction).is_empty();
        is_named(Direction::Down) || is_named(Direction::Up) || self.cached_upstream().is_some()
    }

    fn related_ref(&self, direction: Direction) -> RelatedRef<'_> {
        RelatedRef {
            direction,
            resource: self.key.resource(),
            namespace: &self.namespace,
            name: self.key.name(),
        }
    }

    /// In a dry run: the sources whose copies would change, with whether those then name the object.
    fn changed(&self, synced: &SyncedInformers, direction: Direction) -> HashMap<Key, bool> {
        let names_it = |copy: &Value| {
            self.related_ref(direction)
                .is_in(copy, &synced.config.fields)
        };
        let mut changed = (self.state.target.dry_run).check_neighbours(&self.key, names_it);
        changed.retain(|key, _| *key.resource() == synced.config.resource.group_resource());
        changed
    }

    /// For each cached copy that names the object, its source if that is in view.
    fn referrers(&self, direction: Direction) -> Vec<Option<Object>> {
        let mut sources = Vec::new();
        for synced in &self.state.synced {
            let (store, changed) = (synced.sources.store(), self.changed(synced, direction));
            for copy in synced.referrers(self.related_ref(direction)) {
                let key = self.state.target.format.source_of(&copy);
                if !key.as_ref().is_some_and(|key| changed.contains_key(key)) {
                    let source = key.and_then(|key| store.get(&key));
                    sources.push(source.filter(|source| !format::is_of_namesake(&copy, source)));
                }
            }
            let naming = changed.iter().filter(|(_, names_it)| **names_it);
            sources.extend(naming.map(|(key, _)| store.get(key)));
        }
        sources
    }

    /// Whether live reads agree that nothing names the object.
    async fn is_unnamed(&self, direction: Direction) -> Result<bool> {
        let (target, namespace) = (&self.state.target, &self.namespace);
        let related_ref = self.related_ref(direction);
        for synced in self.state.synced.iter().filter(|it| it.index.is_some()) {
            let names_it = |object: &Value| related_ref.is_in(object, &synced.config.fields);
            let list = target.cluster.list(synced.copies.resource());
            let list = list.namespace(namespace).labels(target.format.selector()?);
            let mut by_source = self.changed(synced, direction);
            for copy in list.await? {
                match target.format.source_of(copy.object()) {
                    Some(key) => _ = by_source.entry(key).or_insert(names_it(&copy)),
                    None if names_it(&copy) => return Ok(false),
                    None => {}
                }
            }
            if by_source.values().any(|names_it| *names_it) {
                return Ok(false);
            }
            // A copy that somebody deleted is about to come back, and to name it again.
            let (cluster, upstream) =
                (self.key.cluster(), self.key.namespace().unwrap_or_default());
            for source in synced.sources.store().in_namespace(cluster, upstream) {
                let has_copy = by_source.contains_key(&source.key());
                if has_copy || source.is_deleting() || synced.selects(&source) == Some(false) {
                    continue;
                }
                let Some(source) = synced.config.read(&self.state.client, &source).await? else {
                    continue;
                };
                let mut body = (synced.config.render(&source)).unwrap_or_else(|_| json!({}));
                body["status"] = source["status"].clone();
                if names_it(&body) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn is_listing(&self, url: Option<&str>) -> bool {
        self.state.synced.iter().any(|it| it.is_listing(url))
    }

    async fn down(&self) -> SyncResult<RequeueAfter> {
        let (state, key) = (self.state, &self.key);
        let (target, informer) = (&state.target, &self.informers.upstream);
        let referrers = self.referrers(Direction::Down);
        let copy = target.cached(key);
        let was_seen = state.seen.lock().remove(key);
        let Some(source) = referrers.iter().flatten().next() else {
            return match copy {
                _ if !referrers.is_empty() => Ok(Some(SOON)),
                None => Ok(None),
                Some(copy) => self.delete_if_unnamed(&copy).await,
            };
        };
        let versions = target.cluster.versions(key.resource()).await?;
        let read =
            state
                .client
                .workspace_of(source)
                .get(informer.resource(), key.namespace(), key.name());
        let read = if versions.is_empty() || informer.resource().version().is_some() {
            read
        } else {
            read.versions(versions)
        };
        let original = match read.await.map(Lookup::found) {
            Ok(Some(original)) if self.came_up(&original) => return Ok(None),
            Ok(Some(original)) => original,
            Ok(None) if copy.is_none() => return Ok(None),
            Err(error) if copy.is_none() || error.kind() != ErrorKind::Forbidden => {
                return Err(once_if_forbidden(error.into()));
            }
            _ => {
                let source = MissingSource {
                    informer,
                    key,
                    is_related: true,
                    was_seen,
                };
                return state.judge_orphan(&source).await.map(|()| Some(LATER));
            }
        };
        let Some(from) = state.provenance(original.object(), copy.as_ref()).await? else {
            return Ok(Some(SOON));
        };
        state.seen.lock().insert(key.clone());
        let body = body::for_target(&original);
        let prepared = target.prepare(original.object(), &from, body, Search::KnownPlaces);
        let (desired, found) = prepared.await?;
        let copy = state
            .write_copy(original.object(), &from, &desired, found)
            .await?;
        Ok(copy.is_none().then_some(LATER))
    }

    async fn delete_if_unnamed(&self, copy: &Object) -> SyncResult<RequeueAfter> {
        let from = Provenance::of(copy);
        if self.is_listing(from.as_ref().map(|it| &*it.endpoint)) {
            return Ok(Some(SOON));
        }
        // What names another export's copy may be of a resource that this syncer does not know.
        if let Some(from) = &from {
            self.state.endpoints.expect_own_export(from)?;
            if self
                .state
                .endpoints
                .clusters
                .status()
                .endpoints()
                .next()
                .is_none()
            {
                self.state.endpoints.expect_left(self.key.cluster(), from)?;
            }
        }
        // An earlier template may have put it into another namespace than a new copy would get.
        let beside = Self {
            namespace: copy.namespace().unwrap_or_default().to_owned(),
            key: self.key.clone(),
            ..*self
        };
        if !beside.is_unnamed(Direction::Down).await? {
            return Ok(Some(LATER));
        }
        self.state
            .target
            .delete(&self.key, copy, false, "no copy names it")
            .await
            .map(|_| None)
    }

    /// The tenant is to see no marks, so what came up is known by its field manager.
    fn came_up(&self, upstream: &Value) -> bool {
        fields::is_written_by(upstream, &self.state.target.format.manager())
    }

    /// The cached upstream object, if its owners suggest that it came up.
    fn cached_upstream(&self) -> Option<Object> {
        let is_synced = |api_version: &str| {
            let group = api_version.split_once('/').map_or("", |(group, _)| group);
            (self.state.synced.iter()).any(|synced| synced.config.resource.group() == group)
        };
        let upstream = self.informers.upstream.store().get(&self.key);
        let is_owned = |it: &Object| it.owners().any(|owner| is_synced(owner.api_version()));
        upstream.filter(|it| self.informers.travels_up && is_owned(it))
    }

    pub(super) async fn up(&self) -> SyncResult<RequeueAfter> {
        let referrers = self.referrers(Direction::Up);
        let sources = referrers.iter().flatten();
        let owners: Vec<_> = sources.filter(|source| !source.is_deleting()).collect();
        if owners.is_empty() {
            let again = (!referrers.is_empty()).then_some(SOON);
            return match self.cached_upstream() {
                None => Ok(again),
                Some(it) if self.is_listing(Some(it.endpoint().url())) => Ok(Some(SOON)),
                Some(upstream) => self.withdraw(&upstream, true).await,
            };
        }
        let (target, resource) = (&self.state.target, self.informers.downstream.resource());
        let versions = self
            .state
            .client
            .workspace_of(owners[0])
            .versions(resource)
            .await?;
        let read = (target.cluster).get(resource, Some(&self.namespace), self.key.name());
        let read = if versions.is_empty() {
            read
        } else {
            read.versions(versions)
        };
        match read.await?.found() {
            Some(original) if !format::is_copy(original.object()) => self
                .deliver(&original, &owners)
                .await
                .map_err(once_if_forbidden),
            _ => match self.cached_upstream() {
                Some(upstream) => self.withdraw(&upstream, false).await,
                None => Ok(None),
            },
        }
    }

    /// `None` in a dry run.
    async fn write_up(
        &self,
        verb: &str,
        wanted: &Value,
        request: impl IntoFuture<Output = Result<Written>>,
    ) -> SyncResult<Option<Outcome>> {
        let (target, why) = (&self.state.target, "a related object from the target");
        if target.dry_run.skips(verb, &self.key, why) {
            return Ok(None);
        }
        let digest = format::digest(wanted.clone());
        let write = (target.throttle).run(&self.key, Write::Upstream, &digest, request);
        Ok(Some(write.await?.outcome()))
    }

    /// Deletes the upstream object if it came up.
    async fn withdraw(&self, upstream: &Object, only_if_unnamed: bool) -> SyncResult<RequeueAfter> {
        let live = self.state.client.get(upstream).await?.found();
        let Some(live) = live.filter(|live| self.came_up(live) && !live.object().is_deleting())
        else {
            return Ok(None);
        };
        if only_if_unnamed && !self.is_unnamed(Direction::Up).await? {
            return Ok(Some(LATER));
        }
        let delete = self.state.client.delete(&live);
        self.write_up("delete", &Value::Null, delete)
            .await
            .map(|_| None)
    }

    /// Gives the tenant the content of `original`, owned by the sources that name it.
    async fn deliver(
        &self,
        original: &Full<Value>,
        owners: &[&Object],
    ) -> SyncResult<RequeueAfter> {
        let client = &self.state.client;
        let Some(workspace) = owners.first().map(|owner| client.workspace_of(owner)) else {
            return Ok(None);
        };
        let (key, manager) = (&self.key, self.state.target.format.manager());
        let (content, version) = (body::content(original), version_of(original));
        let resource = self.informers.upstream.resource().clone();
        let resource = resource.with_version(version)?;
        let mut references = Vec::new();
        for owner in owners {
            let route = client.route(owner).await?;
            references.push(json!({
                "apiVersion": route.api_version(), "kind": route.kind(),
                "name": owner.name(), "uid": owner.uid(),
            }));
        }

        let read = workspace.get(&resource, key.namespace(), key.name());
        let Some(live) = read.await?.found() else {
            let mut body = Value::from(content);
            body["metadata"] = json!({
                "namespace": key.namespace(), "name": key.name(), "ownerReferences": references,
            });
            let create = workspace.create(&resource, &body);
            return self
                .write_up("create", original, create.field_manager(manager))
                .await
                .map(|_| None);
        };
        if !self.came_up(&live) {
            let message = format!("{key} exists, and is not this syncer's own");
            return Err(Error::new(ErrorKind::AlreadyExists, message).into());
        }
        let upstream = live.object();
        references.retain(|new| upstream.owners().all(|old| new["uid"] != old.uid()));
        let differs = body::content(&live) != content;
        if upstream.is_deleting() || (!differs && references.is_empty()) {
            return Ok(None);
        }
        if differs && (live["immutable"] == true || live["type"] != original["type"]) {
            // No update can change these. The deletion's event brings the key back.
            return self
                .write_up("delete", original, client.delete(upstream))
                .await
                .map(|_| Some(LATER));
        }
        let update = client.update(upstream, |json, _| {
            let mut metadata = json["metadata"].take();
            let existing = metadata["ownerReferences"].as_array().into_iter().flatten();
            metadata["ownerReferences"] = existing.chain(&references).cloned().collect();
            *json = content.clone().into();
            json["metadata"] = metadata;
            Ok(())
        });
        let update = update.versions([version]).if_unchanged();
        let update = update.field_manager(manager);
        // Each further owner takes a write, and undoes none.
        let wanted = if differs {
            Value::clone(original)
        } else {
            json!(references)
        };
        let outcome = self.write_up("update", &wanted, update).await?;
        Ok((outcome == Some(Outcome::Changed)).then_some(SOON))
    }
}

/// A claim that the tenant does not accept stays so, however often it is tried.
fn once_if_forbidden(error: SyncError) -> SyncError {
    match error {
        SyncError::Failed(error) if error.kind() == ErrorKind::Forbidden => {
            SyncError::blocked(error.kind(), error.to_string())
        }
        other => other,
    }
}
