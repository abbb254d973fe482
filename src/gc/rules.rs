//! The decisions, free of I/O. The collector and the dry run share them.

use super::{
    node::{DeletionPhase, Node},
    reference::{ObjectId, OwnerEdge},
};
use std::collections::{BTreeMap, HashMap};

/// What is known of an owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OwnerState {
    /// It exists, even if it is being deleted, but not in the foreground.
    Present,
    /// It is being deleted in the foreground.
    Waiting,
    Absent,
    /// It is absent, and was last seen asking that its dependents be kept.
    Orphaned,
}

impl OwnerState {
    pub(super) fn in_phase(phase: DeletionPhase) -> Self {
        match phase {
            DeletionPhase::Foreground => Self::Waiting,
            _ => Self::Present,
        }
    }
}

pub(super) enum Disposition {
    Keep,
    /// It stays, without these references.
    Detach(Vec<OwnerEdge>),
    /// All of its owners are absent.
    Garbage,
    /// No owner keeps it, and one waits for it.
    Awaited,
}

/// One write.
#[derive(Clone, Debug)]
pub(super) enum Mutation {
    Detach(Vec<OwnerEdge>),
    Unblock(Vec<OwnerEdge>),
    /// The object goes on to this phase: `Terminating` is a deletion in the background.
    Delete(DeletionPhase),
    Release(&'static str),
}

/// `owner_states` are those of the node's references, in order.
pub(super) fn classify(node: &Node, owner_states: &[OwnerState]) -> Disposition {
    let has = |state| owner_states.contains(&state);
    if has(OwnerState::Present) || has(OwnerState::Orphaned) {
        let classified = || node.references.iter().zip(owner_states);
        // References are removed by UID, and a second one may spell the same owner correctly.
        let is_present = |id: &ObjectId| {
            classified()
                .any(|(other, state)| *state == OwnerState::Present && other.owner.id == *id)
        };
        let mut stale = node.references.clone();
        stale.retain(|it| !is_present(&it.owner.id));
        if stale.is_empty() {
            Disposition::Keep
        } else {
            Disposition::Detach(stale)
        }
    } else if has(OwnerState::Waiting) {
        Disposition::Awaited
    } else if has(OwnerState::Absent) {
        Disposition::Garbage
    } else {
        Disposition::Keep
    }
}

/// Deletes a node in the way that its own finalizers ask for.
pub(super) fn delete_garbage(node: &Node) -> Mutation {
    Mutation::Delete(DeletionPhase::requested_by(&node.object))
}

/// Deletes a node that an owner waits for, given the phases of the node's own dependents.
pub(super) fn delete_awaited(node: &Node, dependents: &[DeletionPhase]) -> Vec<Mutation> {
    if dependents.is_empty() {
        return vec![delete_garbage(node)];
    }
    let blocking = Vec::from_iter(node.references.iter().filter(|it| it.blocks).cloned());
    let may_close_cycle = dependents.contains(&DeletionPhase::Foreground) && !blocking.is_empty();
    let unblock = may_close_cycle.then_some(Mutation::Unblock(blocking));
    Vec::from_iter(
        unblock
            .into_iter()
            .chain([Mutation::Delete(DeletionPhase::Foreground)]),
    )
}

/// Whether `dependent` keeps the collector's finalizer on `owner`, which is in `phase`.
pub(super) fn blocks_release(dependent: &Node, owner: &ObjectId, phase: DeletionPhase) -> bool {
    let mut references = dependent.references.iter();
    references.any(|it| it.owner.id == *owner && (it.blocks || phase == DeletionPhase::Orphaning))
}

/// Among nodes in foreground deletion, the references to unblock so that none waits for itself,
/// as pairs of dependent and owner.
pub(super) fn deadlocks<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<(ObjectId, ObjectId)> {
    let waiting = nodes.filter(|node| node.phase == DeletionPhase::Foreground);
    let waiting = BTreeMap::from_iter(waiting.map(|node| (node.id(), node)));
    let mut is_on_path: HashMap<&ObjectId, bool> = HashMap::new();
    let mut cuts = Vec::new();
    // A depth-first search with a stack of its own, as a tenant chooses the depth.
    for (root, node) in &waiting {
        if is_on_path.contains_key(root) {
            continue;
        }
        is_on_path.insert(root, true);
        let mut path = vec![(root, node.references.iter())];
        while let Some((id, references)) = path.last_mut() {
            let id = *id;
            let Some(reference) = references.find(|reference| reference.blocks) else {
                is_on_path.insert(id, false);
                path.pop();
                continue;
            };
            let Some((owner, node)) = waiting.get_key_value(&reference.owner.id) else {
                continue;
            };
            match is_on_path.get(owner) {
                Some(true) => cuts.push((id.clone(), owner.clone())),
                Some(false) => {}
                None => {
                    is_on_path.insert(owner, true);
                    path.push((owner, node.references.iter()));
                }
            }
        }
    }
    cuts
}
