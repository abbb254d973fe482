//! Related objects. Each has a key of its own, that of the object above, since many copies may
//! name it. It travels for as long as one of them does.

use super::{
    body, fields, format,
    lane::{Lane, Mention, RelatedLane},
    resource::{Direction, version_of},
    target::Target,
    timers::{LATER, SOON},
};
use crate::{
    Client, Error, ErrorKind, Full, Key, Lookup, Object, Outcome, Result, controller::Action,
};
use serde_json::{Value, json};
use std::time::Duration;

/// The work on one related object.
pub(super) struct Relation<'a> {
    pub(super) client: &'a Client,
    pub(super) target: &'a Target,
    pub(super) lanes: &'a [Lane],
    pub(super) lane: &'a RelatedLane,
    pub(super) key: Key,
}

/// How soon to look again even if nothing happens.
type Again = Option<Duration>;

impl Relation<'_> {
    pub(super) async fn reconcile(&self) -> Result<Action> {
        let (down, up) = (self.down().await, self.up().await);
        let again = down?.into_iter().chain(up?).min();
        Ok(again.map_or(Action::await_change(), Action::requeue))
    }

    /// Whether a change of the object above is of any concern.
    pub(super) fn matters(&self) -> bool {
        let is_named = |direction| !self.namers(direction).is_empty();
        is_named(Direction::Down) || is_named(Direction::Up) || self.cached_above().is_some()
    }

    fn namespace_below(&self) -> String {
        (self.target.format).namespace(self.key.cluster(), self.key.namespace())
    }

    fn mention<'a>(&'a self, direction: Direction, namespace: &'a str) -> Mention<'a> {
        Mention {
            direction,
            resource: self.key.resource(),
            namespace,
            name: self.key.name(),
        }
    }

    /// For each cached copy that names the object, its source if that is in view.
    fn namers(&self, direction: Direction) -> Vec<Option<Object>> {
        let (namespace, mut sources) = (self.namespace_below(), Vec::new());
        for lane in self.lanes {
            let source_of = |copy: &Object| {
                let key = self.target.format.source_of(copy)?;
                let source = lane.sources.store().get(&key);
                source.filter(|source| !format::is_of_namesake(copy, source))
            };
            let copies = lane.naming(self.mention(direction, &namespace));
            sources.extend(copies.iter().map(source_of));
        }
        sources
    }

    /// Whether live reads agree that nothing names the object.
    async fn is_unnamed(&self, direction: Direction) -> Result<bool> {
        let (target, namespace) = (self.target, self.namespace_below());
        let mention = self.mention(direction, &namespace);
        for lane in self.lanes.iter().filter(|lane| lane.namers.is_some()) {
            let names_it = |object: &Value| mention.is_in(object, &lane.rules.references);
            let list = target.cluster.list(lane.copies.resource());
            let list = list.namespace(&namespace).labels(target.format.selector()?);
            let copies = list.await?;
            if copies.iter().any(|copy| names_it(copy)) {
                return Ok(false);
            }
            // A copy that somebody deleted is about to come back, and to name it again.
            let above = self.key.namespace().unwrap_or_default();
            for source in lane.sources.store().in_namespace(self.key.cluster(), above) {
                let has_copy = (copies.iter()).any(|copy| copy.object().name() == source.name());
                if has_copy || source.is_deleting() {
                    continue;
                }
                let Some(source) = lane.rules.read(self.client, &source).await? else {
                    continue;
                };
                let mut body = (lane.rules.render(&source)).unwrap_or_else(|_| json!({}));
                body["status"] = source["status"].clone();
                if names_it(&body) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn is_listing(&self) -> bool {
        self.lanes.iter().any(Lane::is_listing)
    }

    async fn down(&self) -> Result<Again> {
        let (target, key) = (self.target, &self.key);
        let namers = self.namers(Direction::Down);
        let Some(source) = namers.iter().flatten().next() else {
            return match target.cached(&self.lane.below, key) {
                _ if !namers.is_empty() => Ok(Some(SOON)),
                None => Ok(None),
                Some(_) if self.is_listing() => Ok(Some(SOON)),
                Some(copy) if self.is_unnamed(Direction::Down).await? => {
                    target.delete(&copy).await.map(|_| None)
                }
                Some(_) => Ok(Some(LATER)),
            };
        };
        let workspace = self.client.workspace_of(source);
        let resource = self.lane.above.resource();
        match workspace.get(resource, key.namespace(), key.name()).await? {
            Lookup::Found(original) if self.came_up(&original) => Ok(None),
            Lookup::Found(original) => {
                let body = body::for_target(&original);
                let wanted = target.plan(original.object(), body).await?;
                let copy = target.put(&wanted, target.read(&wanted).await?).await?;
                Ok(copy.is_none().then_some(LATER))
            }
            Lookup::Gone => target.remove(key).await.map(|_| None),
            _ => Ok(None),
        }
    }

    /// The tenant is to see no marks, so what came up is known by its field manager.
    fn came_up(&self, above: &Value) -> bool {
        fields::is_written_by(above, &self.target.format.manager())
    }

    /// The cached object above, if its owners suggest that it came up.
    fn cached_above(&self) -> Option<Object> {
        let is_synced = |api_version: &str| {
            let group = api_version.split_once('/').map_or("", |(group, _)| group);
            (self.lanes.iter()).any(|lane| lane.rules.resource.group() == group)
        };
        let above = self.lane.above.store().get(&self.key);
        above.filter(|above| {
            self.lane.travels_up && above.owners().any(|owner| is_synced(owner.api_version()))
        })
    }

    pub(super) async fn up(&self) -> Result<Again> {
        let namers = self.namers(Direction::Up);
        let sources = namers.iter().flatten();
        let owners: Vec<_> = sources.filter(|source| !source.is_deleting()).collect();
        if owners.is_empty() {
            let again = (!namers.is_empty()).then_some(SOON);
            return match self.cached_above() {
                None => Ok(again),
                Some(_) if self.is_listing() => Ok(Some(SOON)),
                Some(above) => self.withdraw(&above, true).await,
            };
        }
        let (resource, namespace) = (self.lane.below.resource(), self.namespace_below());
        let read = (self.target.cluster).get(resource, Some(&namespace), self.key.name());
        match read.await?.found() {
            Some(original) if !format::is_copy(original.object()) => {
                self.deliver(&original, &owners).await
            }
            _ => match self.cached_above() {
                Some(above) => self.withdraw(&above, false).await,
                None => Ok(None),
            },
        }
    }

    /// Deletes the object above if it came up.
    async fn withdraw(&self, above: &Object, only_if_unnamed: bool) -> Result<Again> {
        let live = self.client.get(above).await?.found();
        let Some(live) = live.filter(|live| self.came_up(live) && !live.object().is_deleting())
        else {
            return Ok(None);
        };
        if only_if_unnamed && !self.is_unnamed(Direction::Up).await? {
            return Ok(Some(LATER));
        }
        self.client.delete(&live).await.map(|_| None)
    }

    /// Gives the tenant the content of `original`, owned by the sources that name it.
    async fn deliver(&self, original: &Full<Value>, owners: &[&Object]) -> Result<Again> {
        let Some(workspace) = owners.first().map(|owner| self.client.workspace_of(owner)) else {
            return Ok(None);
        };
        let (key, manager) = (&self.key, self.target.format.manager());
        let (content, version) = (body::content(original), version_of(original));
        let resource = self.lane.above.resource().clone().with_version(version)?;
        let mut references = Vec::new();
        for owner in owners {
            let route = self.client.route(owner).await?;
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
            return create.field_manager(manager).await.map(|_| None);
        };
        if !self.came_up(&live) {
            let message = format!("{key} exists, and is not this syncer's own");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let above = live.object();
        references.retain(|new| above.owners().all(|old| new["uid"] != old.uid()));
        let differs = body::content(&live) != content;
        if above.is_deleting() || (!differs && references.is_empty()) {
            return Ok(None);
        }
        if differs && (live["immutable"] == true || live["type"] != original["type"]) {
            // No update can change these. The deletion's event brings the key back.
            return self.client.delete(above).await.map(|_| Some(LATER));
        }
        let update = self.client.update(above, |json, _| {
            let mut metadata = json["metadata"].take();
            let existing = metadata["ownerReferences"].as_array().into_iter().flatten();
            metadata["ownerReferences"] = existing.chain(&references).cloned().collect();
            *json = content.clone().into();
            json["metadata"] = metadata;
            Ok(())
        });
        let update = update.versions([version]).if_unchanged();
        let outcome = update.field_manager(manager).await?.outcome();
        Ok((outcome == Outcome::Changed).then_some(SOON))
    }
}
