//! An object, as far as the rules care.

use super::{
    hold::{Hold, HoldKind},
    reference::{AllowList, AnnotatedOwner, OWNERS_ANNOTATION, ObjectId, OwnerEdge, refused},
};
use crate::{Error, Object};

pub(super) const ORPHAN: &str = "orphan";
pub(super) const FOREGROUND: &str = "foregroundDeletion";

/// How far an object's deletion has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DeletionPhase {
    Live,
    /// It waits for its dependents to be let go.
    Orphaning,
    /// It waits for its dependents to be deleted.
    Foreground,
    /// It waits for something that is not the collector's business.
    Terminating,
}

impl DeletionPhase {
    pub(super) fn of(object: &Object) -> Self {
        if object.is_deleting() {
            Self::requested_by(object)
        } else {
            Self::Live
        }
    }

    /// The phase that the object's own finalizers ask for once it is deleted.
    pub(super) fn requested_by(object: &Object) -> Self {
        if object.has_finalizer(ORPHAN) {
            Self::Orphaning
        } else if object.has_finalizer(FOREGROUND) {
            Self::Foreground
        } else {
            Self::Terminating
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
    pub(super) phase: DeletionPhase,
    /// Those that count.
    pub(super) references: Vec<OwnerEdge>,
    /// Why the annotation, or a part of it, does not count.
    pub(super) refusal: Option<Hold>,
}

impl Node {
    pub(super) fn new(object: Object, allowed: &AllowList) -> Self {
        let local = object.owners().map(|own| OwnerEdge::local(&object, own));
        let mut references = Vec::from_iter(local);
        let mut refusal = None;
        let mut refuse = |why: Error| {
            let why = format!("{OWNERS_ANNOTATION} is not honoured: {why}");
            refusal.get_or_insert(Hold::new(object.key(), HoldKind::RefusedReference, why));
        };
        let entries = AnnotatedOwner::read(&object).map_err(&mut refuse);
        for entry in entries.unwrap_or_default() {
            match entry.into_reference() {
                Ok(found) if allowed.allows(&found.owner.id.cluster, object.cluster()) => {
                    references.push(found);
                }
                Ok(found) => refuse(refused(format!(
                    "owners in {} are not on the allow list for dependents in {}",
                    found.owner.id.cluster,
                    object.cluster()
                ))),
                Err(why) => refuse(why),
            }
        }
        Self {
            phase: DeletionPhase::of(&object),
            object,
            references,
            refusal,
        }
    }

    pub(super) fn id(&self) -> ObjectId {
        ObjectId::of(&self.object)
    }

    pub(super) fn is_dependent(&self) -> bool {
        !self.references.is_empty() || self.refusal.is_some()
    }

    pub(super) fn references_to(&self, owner: &ObjectId) -> Vec<OwnerEdge> {
        let all = self.references.iter();
        all.filter(|it| it.owner.id == *owner).cloned().collect()
    }
}
