//! What many objects have in common.

use super::packed::Parts;

pub(crate) const CLUSTER_ANNOTATION: &str = "kcp.io/cluster";
pub(crate) const ORIGINAL_VERSION_ANNOTATION: &str = "kcp.io/original-api-version";

/// `kcp.io/cluster` is present and names the object's own cluster, so its value is not kept.
pub(super) const CLUSTER_IMPLIED: usize = 1;
/// `kcp.io/original-api-version` is present, and its value ends the shape's text.
pub(super) const HAS_ORIGINAL_VERSION: usize = 2;
pub(super) const DELETING: usize = 4;

/// Label and annotation keys, finalizers, and the types of owners.
///
/// The text is packed: flags, the four counts, the four sections, and the original API version.
/// An owner is three parts: API version, kind, and a letter for each of its two flags.
#[derive(PartialEq, Eq)]
pub(crate) struct Shape {
    text: Box<str>,
    flags: usize,
    labels: Section,
    annotations: Section,
    finalizers: Section,
    owners: Section,
    original_version_start: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Section {
    start: usize,
    parts: usize,
}

impl Shape {
    /// `None` unless `text` is UTF-8.
    pub(crate) fn new(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let mut rest = Parts(text);
        let flags = rest.number()?;
        let counts = [
            rest.number()?,
            rest.number()?,
            rest.number()?,
            rest.number()? * 3,
        ];
        let [labels, annotations, finalizers, owners] = counts.map(|parts| {
            let start = text.len() - rest.0.len();
            rest = rest.clone().after(parts);
            Section { start, parts }
        });
        Some(Self {
            text: text.into(),
            flags,
            labels,
            annotations,
            finalizers,
            owners,
            original_version_start: text.len() - rest.next()?.len(),
        })
    }

    pub(crate) fn text(&self) -> &[u8] {
        self.text.as_bytes()
    }

    #[inline]
    pub(super) fn has(&self, flag: usize) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub(super) fn original_version(&self) -> Option<&str> {
        self.has(HAS_ORIGINAL_VERSION)
            .then(|| &self.text[self.original_version_start..])
    }

    fn section(&self, section: Section) -> impl Iterator<Item = &str> {
        Parts(&self.text[section.start..]).take(section.parts)
    }

    pub(super) fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.section(self.labels)
    }

    pub(super) fn annotation_keys(&self) -> impl Iterator<Item = &str> {
        self.section(self.annotations)
    }

    pub(super) fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.section(self.finalizers)
    }

    pub(super) fn owner_types(&self) -> impl Iterator<Item = &str> {
        self.section(self.owners)
    }

    /// How many of an object's own values precede those of its annotations.
    pub(super) fn values_before_annotations(&self) -> usize {
        self.labels.parts
    }

    pub(super) fn values_before_owners(&self) -> usize {
        let elsewhere = [CLUSTER_IMPLIED, HAS_ORIGINAL_VERSION].map(|f| usize::from(self.has(f)));
        self.labels.parts + self.annotations.parts - elsewhere[0] - elsewhere[1]
    }

    pub(super) fn values_before_extras(&self) -> usize {
        self.values_before_owners() + self.owners.parts / 3 * 2
    }
}
