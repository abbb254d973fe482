//! Where a copy lies on the target. Templates place only new copies, so one that exists may lie
//! where an earlier template put it.

use super::{
    fields,
    format::{self, CopyName, StoredFormat},
    target::{LiveCopy, TargetCluster, on_target},
    template::Template,
    timers::SOON,
};
use crate::{Error, ErrorKind, Full, Index, Informer, Key, Object, Resource, Result};
use serde_json::Value;

const MAX_NAMESPACE: usize = 63;
const MAX_NAME: usize = 253;

/// How the copies of one resource get their place.
#[derive(Clone, Debug, Default)]
pub(super) struct PlacementRules {
    pub(super) name: Option<Template>,
    pub(super) adopts: bool,
}

/// The copies of one resource.
pub(super) struct Copies {
    rules: PlacementRules,
    informer: Informer,
    /// Those with other names than the default ones, by their source.
    by_source: Index<Object>,
}

impl Copies {
    pub(super) fn new(informer: &Informer, format: &StoredFormat, rules: PlacementRules) -> Self {
        let format = format.clone();
        let by_source = informer.store().index(move |copy: &Object| {
            let is_renamed = format::is_renamed(copy) && format.is_labelled(copy) == Some(true);
            let source = is_renamed.then(|| format.source_of(copy)).flatten();
            source.as_ref().map(Key::to_string)
        });
        Self {
            rules,
            informer: informer.clone(),
            by_source,
        }
    }
}

/// How far to look for a copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    /// Where the cache, the templates and the default rule have it.
    KnownPlaces,
    /// Also in a live list, in case the cache trails a process with other templates.
    Everywhere,
}

/// What live reads show of a source's copy.
pub(super) struct Location {
    pub(super) kind: String,
    pub(super) copy: Option<LiveCopy>,
    /// The place of a new copy.
    pub(super) place: Result<CopyName>,
    /// What else lies there.
    pub(super) occupant: Option<LiveCopy>,
}

impl TargetCluster {
    fn copies_of(&self, source: &Key) -> Option<&Copies> {
        let is_it = |it: &&Copies| it.informer.resource().group_resource() == *source.resource();
        self.copies.iter().find(is_it)
    }

    pub(super) fn adopts(&self, source: &Key) -> bool {
        self.copies_of(source).is_some_and(|it| it.rules.adopts)
    }

    /// Whether the caches can tell what names are in use, without which a copy could be doubled.
    pub(super) async fn is_listed(&self, source: &Key) -> Result<bool> {
        let copies = self.copies_of(source).map(|it| &it.informer);
        for informer in copies.into_iter().chain([&self.namespaces.informer]) {
            if informer.status().has_synced() {
                continue;
            }
            let Ok(status) = tokio::time::timeout(SOON, informer.settled()).await else {
                return Ok(false);
            };
            if let Some(error) = status.state().error() {
                return Err(on_target(error.clone()));
            }
        }
        Ok(true)
    }

    /// The cached copy of `source`.
    pub(super) fn cached(&self, source: &Key) -> Option<Object> {
        self.all_cached(source).into_iter().next()
    }

    /// Oldest first. Only processes with different templates, at the same time, make a second.
    pub(super) fn all_cached(&self, source: &Key) -> Vec<Object> {
        let Some(copies) = self.copies_of(source) else {
            return Vec::new();
        };
        let (store, mut all) = (
            copies.informer.store(),
            copies.by_source.get(&source.to_string()),
        );
        for is_namespaced in [true, false] {
            let CopyName { namespace, name } = self.format.place(source, is_namespaced);
            let copy = store.find(self.cluster.cluster(), namespace.as_deref(), &name);
            all.extend(copy.filter(|copy| {
                self.format.is_labelled(copy) == Some(true) && self.format.is_for(copy, source)
            }));
        }
        all.sort_by(|a, b| {
            (a.creation_timestamp(), a.uid()).cmp(&(b.creation_timestamp(), b.uid()))
        });
        all.dedup_by(|a, b| a.uid() == b.uid());
        all
    }

    /// The place of a new copy.
    fn place(&self, source: &Key, is_namespaced: bool) -> Result<CopyName> {
        let refuse = |message: String| Err(Error::new(ErrorKind::InvalidInput, message));
        let mut place = self.format.place(source, is_namespaced);
        if is_namespaced {
            let namespace = self.namespaces.name_for(source);
            if namespace.len() > MAX_NAMESPACE {
                return refuse(format!(
                    "the namespace template gives {namespace}, which is longer than {MAX_NAMESPACE} characters"
                ));
            }
            place.namespace = Some(namespace);
        }
        if let Some(template) = self.copies_of(source).and_then(|it| it.rules.name.as_ref()) {
            if !is_namespaced && !template.separates_tenants() {
                let why = "the resource is cluster-scoped on the target, so tenants could collide; add {cluster} or {hash} to its name template";
                return refuse(why.into());
            }
            place.name = template.render(source, &self.format.object_hash(source));
            if place.name.is_empty() || place.name.len() > MAX_NAME {
                return refuse(format!(
                    "the name template gives a name that is empty or longer than {MAX_NAME} characters"
                ));
            }
        }
        Ok(place)
    }

    /// Looks for the copy of `source` live. Its place depends on how the target defines `resource`.
    pub(super) async fn locate(
        &self,
        resource: &Resource,
        source: &Key,
        search: Search,
    ) -> Result<Location> {
        let route = self.cluster.route(resource).await.map_err(on_target)?;
        let Some(kind) = route.kind() else {
            let message = format!("the target's discovery does not answer for {resource}");
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        let is_namespaced = route.is_namespaced();
        let mut location = Location {
            kind: kind.to_owned(),
            copy: None,
            place: self.place(source, is_namespaced),
            occupant: None,
        };
        if self.dry_run.has_deleted(source) {
            return Ok(location);
        }
        let mut places = Vec::from_iter(self.all_cached(source).iter().map(CopyName::of));
        places.retain(|place| place.namespace.is_some() == is_namespaced);
        let default = self.format.place(source, is_namespaced);
        for place in [default].into_iter().chain(location.place.clone()) {
            if !places.contains(&place) {
                places.push(place);
            }
        }
        for place in &places {
            let found = self.read_at(resource, place).await?;
            if found.as_ref().is_some_and(|it| self.is_copy(it, source)) {
                location.copy = found;
                return Ok(location);
            }
            if location.place.as_ref().is_ok_and(|new| new == place) {
                location.occupant = found;
            }
        }
        if search == Search::Everywhere {
            let selector = self.format.selector_for(source.cluster())?;
            let list = self.cluster.list(resource).labels(selector).metadata();
            let listed = list.await.map_err(on_target)?;
            let is_it = |copy: &&Object| self.format.source_of(copy).as_ref() == Some(source);
            if let Some(copy) = listed.iter().find(is_it) {
                // Another object may have taken the name since the list.
                let found = self.read_at(resource, &CopyName::of(copy)).await?;
                location.copy = found.filter(|it| self.is_copy(it, source));
            }
        }
        Ok(location)
    }

    async fn read_at(&self, resource: &Resource, place: &CopyName) -> Result<Option<LiveCopy>> {
        let read = (self.cluster).get(resource, place.namespace.as_deref(), &place.name);
        let found: Option<Full<Value>> = read.await.map_err(on_target)?.found();
        Ok(found.as_ref().map(LiveCopy::read))
    }

    /// A copy that has lost its label is known by the content that the syncer wrote.
    fn is_copy(&self, found: &LiveCopy, source: &Key) -> bool {
        let is_labelled = self.format.is_labelled(&found.object);
        is_labelled.unwrap_or_else(|| fields::has_content_of(&found.json, &self.format.manager()))
            && self.format.is_for(&found.object, source)
    }
}
