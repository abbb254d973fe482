use super::{
    owner::Owner,
    packed::Parts,
    shape::{CLUSTER_ANNOTATION, CLUSTER_IMPLIED, DELETING, ORIGINAL_VERSION_ANNOTATION, Shape},
};
use crate::model::{ClusterName, Endpoint, Key, ObjectSource, Resource, Selector};
use k8s_openapi::jiff::Timestamp;
use std::{fmt, hint::black_box, iter, sync::Arc};
use triomphe::HeaderSlice;

/// An object's metadata, and where the object was seen.
///
/// It holds everything in `metadata` except `managedFields`, never changes, and is cloned by
/// raising one reference count. Two are equal if their metadata and their source are.
///
/// ```
/// use kcp_kube::Object;
///
/// fn is_abandoned(object: &Object) -> bool {
///     object.label("expired") == Some("true") && object.owners().next().is_none()
/// }
/// ```
#[derive(Clone)]
pub struct Object(triomphe::Arc<HeaderSlice<Header, str>>);

/// The text behind it starts with namespace, name, UID and resourceVersion. The packed values
/// follow: of labels, of annotations, each owner's name and UID, and any [`Extra`]s.
#[derive(PartialEq, Eq)]
pub(super) struct Header {
    /// Where each of the first four ends.
    pub(super) ends: [u16; 4],
    /// In Unix seconds; out of a timestamp's range if absent.
    pub(super) created: i64,
    pub(super) generation: i64,
    pub(super) source: Arc<ObjectSource>,
    pub(super) shape: Arc<Shape>,
}

/// Fields that most objects lack, in the order in which they are packed. Numbers are decimal.
enum Extra {
    GenerateName,
    DeletionTimestamp,
    DeletionGracePeriod,
    SelfLink,
}

impl Object {
    #[inline]
    pub(super) fn new(header: Header, text: &str) -> Self {
        Self(triomphe::Arc::from_header_and_str(header, text))
    }

    #[inline]
    pub(crate) fn source(&self) -> &ObjectSource {
        &self.0.header.source
    }

    #[inline]
    pub(crate) fn ptr_eq(&self, other: &Self) -> bool {
        triomphe::Arc::ptr_eq(&self.0, &other.0)
    }

    /// Brings what a store compares and frees into the CPU's cache: the beginning and the end.
    #[inline]
    pub(crate) fn read_ahead(&self) {
        let text = self.0.slice.as_bytes();
        let byte = |at: usize| text.get(at).copied();
        black_box((
            triomphe::Arc::strong_count(&self.0),
            byte(16),
            byte(79),
            text.last().copied(),
        ));
    }

    #[inline]
    fn shape(&self) -> &Shape {
        &self.0.header.shape
    }

    #[inline]
    fn end(&self, field: usize) -> usize {
        self.0.header.ends[field].into()
    }

    fn values(&self) -> Parts<'_> {
        Parts(&self.0.slice[self.end(3)..])
    }

    fn extra(&self, extra: Extra) -> Option<&str> {
        let index = self.shape().values_before_extras() + extra as usize;
        self.values().nth(index).filter(|text| !text.is_empty())
    }

    /// The logical cluster that holds the object.
    #[inline]
    pub fn cluster(&self) -> &ClusterName {
        &self.source().cluster
    }

    /// The endpoint that it was seen through, and that writes go back to.
    #[inline]
    pub fn endpoint(&self) -> &Endpoint {
        &self.source().endpoint
    }

    /// Its resource, with the version that it was read at. A write may go to another version.
    #[inline]
    pub fn resource(&self) -> &Resource {
        &self.source().resource
    }

    /// Cluster, resource, namespace and name.
    pub fn key(&self) -> Key {
        Key::new(
            self.resource(),
            self.cluster(),
            self.namespace(),
            self.name(),
        )
    }

    /// The namespace, unless the object is cluster-scoped.
    #[inline]
    pub fn namespace(&self) -> Option<&str> {
        (self.end(0) > 0).then(|| &self.0.slice[..self.end(0)])
    }

    /// The name, which is never empty.
    #[inline]
    pub fn name(&self) -> &str {
        &self.0.slice[self.end(0)..self.end(1)]
    }

    /// The prefix from which the server made the name.
    pub fn generate_name(&self) -> Option<&str> {
        self.extra(Extra::GenerateName)
    }

    /// The UID, which tells the object from a recreated namesake. Empty if the server sent none.
    #[inline]
    pub fn uid(&self) -> &str {
        &self.0.slice[self.end(1)..self.end(2)]
    }

    /// The resourceVersion. It has a meaning only at the object's [endpoint](Self::endpoint).
    #[inline]
    pub fn resource_version(&self) -> &str {
        &self.0.slice[self.end(2)..self.end(3)]
    }

    /// The generation of the desired state, for resources that count it.
    #[inline]
    pub fn generation(&self) -> Option<i64> {
        Some(self.0.header.generation).filter(|generation| *generation != 0)
    }

    /// When the object was created, to the second.
    pub fn creation_timestamp(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.0.header.created).ok()
    }

    /// When the object is due to go, to the second, if it is being deleted.
    pub fn deletion_timestamp(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.extra(Extra::DeletionTimestamp)?.parse().ok()?).ok()
    }

    /// The grace period that its deletion was given.
    pub fn deletion_grace_period_seconds(&self) -> Option<i64> {
        self.extra(Extra::DeletionGracePeriod)?.parse().ok()
    }

    pub(super) fn self_link(&self) -> Option<&str> {
        self.extra(Extra::SelfLink)
    }

    /// Whether the object was deleted, and waits for its finalizers or grace period.
    #[inline]
    pub fn is_deleting(&self) -> bool {
        self.shape().has(DELETING)
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().find(|label| label.0 == key).map(|l| l.1)
    }

    /// All labels, sorted by key.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.shape().label_keys().zip(self.values())
    }

    /// The value of one annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().find(|entry| entry.0 == key).map(|e| e.1)
    }

    /// All annotations, sorted by key, including those that kcp adds.
    pub fn annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        let shape = self.shape();
        let mut values = self.values().after(shape.values_before_annotations());
        shape.annotation_keys().map_while(move |key| {
            let value = match key {
                CLUSTER_ANNOTATION if shape.has(CLUSTER_IMPLIED) => self.cluster().as_str(),
                ORIGINAL_VERSION_ANNOTATION => shape.original_version()?,
                _ => values.next()?,
            };
            Some((key, value))
        })
    }

    /// The `kcp.io/original-api-version` annotation as it came. It may be empty, stale or forged.
    #[inline]
    pub fn original_api_version(&self) -> Option<&str> {
        self.shape().original_version()
    }

    /// The finalizers, in the server's order.
    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.shape().finalizers()
    }

    /// Whether `name` is among the finalizers.
    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().any(|finalizer| finalizer == name)
    }

    /// The owner references, in the server's order.
    pub fn owners(&self) -> impl Iterator<Item = Owner<'_>> {
        let mut types = self.shape().owner_types();
        let mut values = self.values().after(self.shape().values_before_owners());
        iter::from_fn(move || Owner::read(&mut types, &mut values))
    }

    /// Whether one of its owner references has the UID of `owner`.
    pub fn is_owned_by(&self, owner: &impl AsRef<Self>) -> bool {
        self.owners().any(|it| it.uid() == owner.as_ref().uid())
    }

    /// Whether the labels satisfy `selector`.
    pub fn matches(&self, selector: &Selector) -> bool {
        selector.matches(|key| self.label(key))
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.ptr_eq(other) || (self.0.slice == other.0.slice && self.0.header == other.0.header)
    }
}

impl Eq for Object {}

impl AsRef<Object> for Object {
    #[inline]
    fn as_ref(&self) -> &Object {
        self
    }
}

/// Leaves out annotation values: kubectl keeps a copy of a Secret's data in one.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = fmt::from_fn(|f| f.debug_map().entries(self.labels()).finish());
        let keys = fmt::from_fn(|f| {
            f.debug_set()
                .entries(self.shape().annotation_keys())
                .finish()
        });
        f.debug_struct("Object")
            .field("resource", self.resource())
            .field("cluster", self.cluster())
            .field("namespace", &self.namespace())
            .field("name", &self.name())
            .field("uid", &self.uid())
            .field("resource_version", &self.resource_version())
            .field("deleting", &self.is_deleting())
            .field("labels", &labels)
            .field("annotations", &keys)
            .finish_non_exhaustive()
    }
}
