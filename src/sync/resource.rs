//! What a user says about the resources to sync.

use super::{body, placement::PlacementRules, template::Template};
use crate::{BoxError, Client, Error, ErrorKind, Full, Object, Resource, Result, Selector};
use serde_json::Value;
use std::{fmt, sync::Arc};

type Transform = dyn Fn(&mut Value, &Object) -> Result<(), BoxError> + Send + Sync;
type StatusTransform = dyn Fn(&mut Value, &str, &str) -> Result<(), BoxError> + Send + Sync;

/// What a [`Syncer`](super::Syncer) does with a copy whose source it has not seen being deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeletionPolicy {
    /// Deletes it once the source is proven gone. A new source of that name gets a new copy.
    #[default]
    Delete,
    /// Keeps it, and lets a new source of that name adopt it, as after a restore from a backup.
    /// A copy goes only when its source has a `deletionTimestamp` while the tenant stays bound.
    ///
    /// A related copy stays for as long as a copy names it. kcp deletes a workspace's objects and
    /// its bindings in no fixed order, so the copies of a deleted workspace may still go.
    Retain,
}

/// One resource for a [`Syncer`](super::Syncer), and how its objects travel.
///
/// Bad input is reported by [`Syncer::run`](super::Syncer::run).
///
/// | Part | How it travels |
/// | --- | --- |
/// | Content | Everything but metadata and status goes down by server-side apply. A copy is first made by a create, which fails if its name is taken. |
/// | Metadata | Labels and annotations go down, except kcp's own and kubectl's last-applied one. Finalizers and owners do not. |
/// | Status | It goes up whole, with or without a status subresource, and even while the content cannot go down. Its values are not translated, so `observedGeneration` is the copy's. A copy without a status clears only a status that this syncer wrote. |
/// | `kcp-kube.io/*` keys | They are dropped at any depth, in both directions. |
/// | Version | It is an error on an object if the two sides have no version in common, or if one lacks a field that the other sends. The two `transform` hooks can convert. |
/// | Drift on the target | Changed fields, removed fields and deleted copies are restored. Fields that others add stay, and so do their items in merged lists. |
///
/// A `namespace` field in a spec goes down as the tenant wrote it. If a controller on the target
/// follows it, remove it in [`transform`](Self::transform).
///
/// When the target refuses an object and the tenant has accepted a claim on `events`, the tenant
/// gets one Event with the reason `SyncRefused` and the target's message.
///
/// ```
/// use kcp_kube::sync::{Related, SyncedResource};
///
/// // Tenants write v1, and the target serves v2, which calls the size `replicas`.
/// let widgets = SyncedResource::new("widgets.example.io")
///     .pin_version("v1")
///     .transform(|widget, _source| {
///         widget["apiVersion"] = "example.io/v2".into();
///         let spec = widget["spec"].as_object_mut().ok_or("a widget needs a spec")?;
///         let size = spec.remove("size").unwrap_or(1.into());
///         spec.insert("replicas".into(), size);
///         Ok(())
///     })
///     .related(Related::down("configmaps", "/spec/settings/name"))
///     .related(Related::up("secrets", "/status/credentials"));
/// ```
#[must_use]
pub struct SyncedResource(pub(super) Result<SyncConfig>);

pub(super) struct SyncConfig {
    pub(super) resource: Resource,
    pinned: Option<String>,
    pub(super) fields: Vec<RelatedField>,
    pub(super) filter: Filter,
    pub(super) placement: PlacementRules,
    transform: Option<Arc<Transform>>,
    status_transform: Option<Arc<StatusTransform>>,
}

#[derive(Default)]
pub(super) struct Filter {
    pub(super) labels: Selector,
    pub(super) namespace_labels: Selector,
    pub(super) removes_unselected: bool,
}

impl SyncedResource {
    /// Syncs `resource`, such as `"widgets.example.io"`. Each object travels at its
    /// [routed](crate::Client::route) version, or at one that both sides serve if the target lacks that.
    pub fn new(resource: impl TryInto<Resource, Error: Into<Error>>) -> Self {
        let resource = resource.try_into().map_err(Into::into);
        Self(resource.map(|resource| SyncConfig {
            resource,
            pinned: None,
            fields: Vec::new(),
            filter: Filter::default(),
            placement: PlacementRules::default(),
            transform: None,
            status_transform: None,
        }))
    }

    fn edit(self, edit: impl FnOnce(&mut SyncConfig) -> Result<()>) -> Self {
        Self(self.0.and_then(|mut it| edit(&mut it).map(|()| it)))
    }

    /// Reads every source at `version`. Where a workspace does not serve it, that is an error on
    /// its objects, which can still be deleted.
    pub fn pin_version(self, version: &str) -> Self {
        self.edit(|config| {
            config.resource.clone().with_version(version)?;
            config.pinned = Some(version.to_owned());
            Ok(())
        })
    }

    /// Names new copies by `template`. By default a namespaced copy has its source's name, and a
    /// cluster-scoped one is `kcp-{hash}`.
    ///
    /// | Placeholder | Stands for |
    /// | --- | --- |
    /// | `{cluster}` | The name of the source's logical cluster |
    /// | `{namespace}` | Its namespace, or nothing; a dash that this leaves at either end is dropped |
    /// | `{name}` | Its name |
    /// | `{hash}` | 32 hex digits made of these three and the syncer's id |
    ///
    /// Unless the [namespace](super::Syncer::namespace_template) keeps tenants apart, the template
    /// needs `{cluster}` or `{hash}`. Without one, the syncer does not start; for a resource that
    /// is cluster-scoped on the target, each source gets an error. If two sources still get the same
    /// name, or a name is too long, the later source gets no copy and shows in
    /// [`problems`](super::Syncer::problems).
    ///
    /// A copy that exists keeps its name when the template changes, and is synced as before. Delete
    /// it to have it made anew under the new name. Related objects always keep their own names.
    ///
    /// ```
    /// # use kcp_kube::sync::SyncedResource;
    /// let widgets = SyncedResource::new("widgets.example.io")
    ///     .name_template("{namespace}-{name}")
    ///     .labels("tier=gold")
    ///     .namespace_labels("region in (eu, uk)");
    /// ```
    pub fn name_template(self, template: &str) -> Self {
        self.edit(|config| Template::for_names(template).map(|it| config.placement.name = Some(it)))
    }

    /// Lets a source take over an object that already has its copy's name. That object keeps its
    /// UID and the fields that the source does not set. From then on it is a copy like any other,
    /// and is deleted with its source. A namespace that exists is adopted too, but never deleted.
    ///
    /// Nothing is adopted that bears any syncer's marks or has a controlling owner, and no related
    /// object is.
    pub fn adopt_existing(self) -> Self {
        self.edit(|config| {
            config.placement.adopts = true;
            Ok(())
        })
    }

    /// Syncs only the sources with these labels. The others get neither a copy nor a finalizer.
    ///
    /// If a source stops matching, its copy stays as it is and shows in
    /// [`problems`](super::Syncer::problems), unless [`remove_unselected`](Self::remove_unselected)
    /// is set. The copy is still deleted with its source, and related objects still follow it.
    /// Tenants write these labels, so a filter is no access control.
    pub fn labels(self, selector: impl TryInto<Selector, Error: Into<Error>>) -> Self {
        let selector = selector.try_into().map_err(Into::into);
        self.edit(|config| selector.map(|it| config.filter.labels = it))
    }

    /// As [`labels`](Self::labels), for those of a source's namespace. Cluster-scoped sources pass.
    ///
    /// Through an export this takes an accepted claim on `namespaces`. A source whose namespace
    /// cannot be read is not synced and shows in [`problems`](super::Syncer::problems).
    pub fn namespace_labels(self, selector: impl TryInto<Selector, Error: Into<Error>>) -> Self {
        let selector = selector.try_into().map_err(Into::into);
        self.edit(|config| selector.map(|it| config.filter.namespace_labels = it))
    }

    /// Deletes a copy, and releases its source, once a live read shows that the source does not
    /// match the filter. A mistyped filter would do the same, so the [brake](super::DeletionBrake)
    /// counts these deletions. Under [`DeletionPolicy::Retain`] the copy stays.
    pub fn remove_unselected(self) -> Self {
        self.edit(|config| {
            config.filter.removes_unselected = true;
            Ok(())
        })
    }

    /// Edits each object on its way down. The hook gets the object without status and with no
    /// metadata but labels and annotations, and the source's own metadata. The copy is written at
    /// the `apiVersion` that it leaves.
    ///
    /// It must give the same result for the same object. Its errors are logged as they are.
    pub fn transform(
        self,
        hook: impl Fn(&mut Value, &Object) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.edit(|config| {
            config.transform = Some(Arc::new(hook));
            Ok(())
        })
    }

    /// Edits each status on its way up. The hook gets the status, the copy's version and the
    /// source's version, such as `v2` and `v1`. It must give the same result for the same input.
    pub fn transform_status(
        self,
        hook: impl Fn(&mut Value, &str, &str) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.edit(|config| {
            config.status_transform = Some(Arc::new(hook));
            Ok(())
        })
    }

    /// Lets the objects that this resource names travel with it. Several calls add up.
    pub fn related(self, related: Related) -> Self {
        self.edit(|config| related.0.map(|field| config.fields.push(field)))
    }
}

impl SyncConfig {
    /// Reads `source` live, at the version that it travels at.
    pub(super) async fn read(
        &self,
        client: &Client,
        source: &Object,
    ) -> Result<Option<Full<Value>>> {
        let read = match &self.pinned {
            Some(version) => client.get(source).versions([version]),
            None => client.get(source),
        };
        Ok(read.await?.found())
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pinned.is_some()
    }

    /// The body of the copy of `source`, still without its name and marks.
    pub(super) fn render(&self, source: &Full<Value>) -> Result<Value> {
        let mut body = body::for_target(source);
        if let Some(hook) = &self.transform {
            hook(&mut body, source.object()).map_err(Error::callback)?;
            body = body::for_target(&body);
        }
        Ok(body)
    }

    /// The status of `copy`, as a source at `version` is to have it. `Null` stands for none.
    pub(super) fn render_status(&self, copy: &Value, version: &str) -> Result<Value> {
        let mut status = copy["status"].clone();
        if let Some(hook) = self.status_transform.as_ref().filter(|_| !status.is_null()) {
            hook(&mut status, version_of(copy), version).map_err(Error::callback)?;
        }
        Ok(body::without_marks(&status))
    }
}

/// The version in an object's `apiVersion`.
pub(super) fn version_of(object: &Value) -> &str {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    api_version.rsplit('/').next().unwrap_or_default()
}

impl fmt::Debug for SyncedResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = self.0.as_ref().map(|config| &config.resource);
        f.debug_tuple("SyncedResource").field(&resource).finish()
    }
}

/// Objects that a synced object names, and the way they travel.
///
/// The names are read from the copy, at the version that the target prefers, through a JSON
/// pointer in which `*` stands for every item or field: `/spec/volumes/*/secretName`. They resolve
/// only in the object's own namespace. A name that no object has is no error.
///
/// Related objects keep their names, and arrive just after the object that names them. Their copies
/// go when the original is gone or nothing names them. Those that come up belong to the sources
/// that name them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Related(Result<RelatedField>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Down,
    Up,
}

#[derive(Clone, Debug)]
pub(super) struct RelatedField {
    pub(super) direction: Direction,
    pub(super) resource: Resource,
    pointer: String,
}

impl Related {
    /// The tenant's objects of `resource`, copied to the target under the same name.
    pub fn down(resource: impl TryInto<Resource, Error: Into<Error>>, pointer: &str) -> Self {
        Self::new(Direction::Down, resource, pointer)
    }

    /// The target's objects of `resource`, copied to the tenant under the same name, without
    /// their labels and annotations. With a pointer into the spec, the tenant picks which object
    /// of its downstream namespace it gets.
    pub fn up(resource: impl TryInto<Resource, Error: Into<Error>>, pointer: &str) -> Self {
        Self::new(Direction::Up, resource, pointer)
    }

    fn new(
        direction: Direction,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        pointer: &str,
    ) -> Self {
        if !pointer.starts_with('/') {
            let message = format!("{pointer:?} is not a JSON pointer such as /spec/secretName");
            return Self(Err(Error::new(ErrorKind::InvalidInput, message)));
        }
        let resource = resource.try_into().map_err(Into::into);
        Self(resource.map(|resource| RelatedField {
            direction,
            resource,
            pointer: pointer.to_owned(),
        }))
    }
}

impl RelatedField {
    /// The usable names in `object`.
    pub(super) fn names<'a>(&self, object: &'a Value) -> impl Iterator<Item = &'a str> + use<'a> {
        self.values(object).into_iter().filter_map(as_name)
    }

    /// Fails if `object` names something that cannot travel.
    pub(super) fn check(&self, object: &Value, has_namespace: bool) -> Result<()> {
        let values = self.values(object);
        let fault = if values.iter().any(|value| as_name(value).is_none()) {
            "is not the name of an object in the same namespace"
        } else if !has_namespace && !values.is_empty() {
            "names a related object, which takes a namespace both upstream and downstream"
        } else {
            return Ok(());
        };
        let message = format!("the value at {} {fault}", self.pointer);
        Err(Error::new(ErrorKind::InvalidInput, message))
    }

    fn values<'a>(&self, object: &'a Value) -> Vec<&'a Value> {
        let mut found = vec![object];
        for step in self.pointer.split('/').skip(1) {
            let children = |value: &'a Value| match (step, value) {
                ("*", Value::Array(items)) => items.iter().collect(),
                ("*", Value::Object(fields)) => fields.values().collect(),
                _ => Vec::from_iter(value.pointer(&format!("/{step}"))),
            };
            found = found.into_iter().flat_map(children).collect();
        }
        found.retain(|value| !value.is_null() && *value != "");
        found
    }
}

/// Kubernetes' rule for every name: it is one segment of a path.
fn as_name(value: &Value) -> Option<&str> {
    let is_segment = |name: &&str| !matches!(*name, "." | "..") && !name.contains(['/', '%']);
    value.as_str().filter(is_segment)
}
