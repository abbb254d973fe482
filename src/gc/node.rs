//! An object, as far as the rules care.

use super::reference::{AllowList, Annotated, Id, OWNERS_ANNOTATION, Reference};
use crate::Object;

pub(super) const ORPHAN: &str = "orphan";
pub(super) const FOREGROUND: &str = "foregroundDeletion";

/// How far an object's deletion has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Live,
    /// It waits for its dependents to be let go.
    Orphaning,
    /// It waits for its dependents to be deleted.
    Foreground,
    /// It waits for something that is not the collector's business.
    Terminating,
}

impl Phase {
    pub(super) fn of(object: &Object) -> Self {
        match object.is_deleting() {
            false => Self::Live,
            true if object.has_finalizer(ORPHAN) => Self::Orphaning,
            true if object.has_finalizer(FOREGROUND) => Self::Foreground,
            true => Self::Terminating,
        }
    }

    /// The finalizer that the collector is to take off.
    pub(super) fn finalizer(self) -> Option<&'static str> {
        match self {
            Self::Orphaning => Some(ORPHAN),
            Self::Foreground => Some(FOREGROUND),
            Self::Live | Self::Terminating => None,
        }
    }

    pub(super) fn is_waiting(self) -> bool {
        self.finalizer().is_some()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) object: Object,
    pub(super) phase: Phase,
    /// Those that count.
    pub(super) references: Vec<Reference>,
    /// Why the annotation, or a part of it, does not count.
    pub(super) refusal: Option<String>,
}

impl Node {
    pub(super) fn new(object: Object, allowed: &AllowList) -> Self {
        let local = object.owners().map(|own| Reference::local(&object, own));
        let mut references = Vec::from_iter(local);
        let mut refusal = None;
        let mut refuse = |why: String| {
            refusal.get_or_insert(format!("{OWNERS_ANNOTATION} is not honoured: {why}"));
        };
        let entries = Annotated::read(&object).map_err(&mut refuse);
        for entry in entries.unwrap_or_default() {
            match entry.into_reference() {
                Ok(found) if allowed.allows(&found.owner.id.cluster, object.cluster()) => {
                    references.push(found);
                }
                Ok(found) => refuse(format!(
                    "owners in {} are not on the allow list for dependents in {}",
                    found.owner.id.cluster,
                    object.cluster()
                )),
                Err(why) => refuse(why),
            }
        }
        Self {
            phase: Phase::of(&object),
            object,
            references,
            refusal,
        }
    }

    pub(super) fn id(&self) -> Id {
        Id::of(&self.object)
    }

    pub(super) fn is_dependent(&self) -> bool {
        !self.references.is_empty() || self.refusal.is_some()
    }

    pub(super) fn references_to(&self, owner: &Id) -> Vec<Reference> {
        let all = self.references.iter();
        all.filter(|it| it.owner.id == *owner).cloned().collect()
    }

    pub(super) fn blocks(&self, owner: &Id) -> bool {
        let mut all = self.references.iter();
        all.any(|it| it.blocks && it.owner.id == *owner)
    }
}
