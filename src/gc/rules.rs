//! The decisions, free of I/O. The collector and the dry run share them.

use super::{
    node::{FOREGROUND, Node, ORPHAN, Phase},
    reference::{Id, Reference},
};
use std::collections::{BTreeMap, HashMap};

/// What is known of an owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It exists, even if it is being deleted, but not in the foreground.
    Present,
    /// It is being deleted in the foreground.
    Waiting,
    Absent,
    /// It is absent, and was last seen asking that its dependents be kept.
    Orphaned,
}

impl Standing {
    pub(super) fn in_phase(phase: Phase) -> Self {
        match phase {
            Phase::Foreground => Self::Waiting,
            _ => Self::Present,
        }
    }
}

pub(super) enum Verdict {
    Keep,
    /// It stays, without these references.
    Detach(Vec<Reference>),
    /// All of its owners are absent.
    Garbage,
    /// No owner keeps it, and one waits for it.
    Awaited,
}

/// One write.
#[derive(Clone, Debug)]
pub(super) enum Step {
    Detach(Vec<Reference>),
    Unblock(Vec<Reference>),
    /// The object goes on to this phase: `Terminating` is a deletion in the background.
    Delete(Phase),
    Release(&'static str),
}

/// `standings` are those of the node's references, in order.
pub(super) fn judge(node: &Node, standings: &[Standing]) -> Verdict {
    let has = |standing| standings.contains(&standing);
    if has(Standing::Present) || has(Standing::Orphaned) {
        let judged = || node.references.iter().zip(standings);
        // References are removed by UID, and a second one may spell the same owner correctly.
        let is_present = |id: &Id| {
            judged()
                .any(|(other, standing)| *standing == Standing::Present && other.owner.id == *id)
        };
        let stale = node
            .references
            .iter()
            .filter(|it| !is_present(&it.owner.id));
        let stale = Vec::from_iter(stale.cloned());
        match stale.is_empty() {
            true => Verdict::Keep,
            false => Verdict::Detach(stale),
        }
    } else if has(Standing::Waiting) {
        Verdict::Awaited
    } else if has(Standing::Absent) {
        Verdict::Garbage
    } else {
        Verdict::Keep
    }
}

/// Deletes a node in the way that its own finalizers ask for.
pub(super) fn delete_garbage(node: &Node) -> Step {
    Step::Delete(if node.object.has_finalizer(ORPHAN) {
        Phase::Orphaning
    } else if node.object.has_finalizer(FOREGROUND) {
        Phase::Foreground
    } else {
        Phase::Terminating
    })
}

/// Deletes a node that an owner waits for, given the phases of the node's own dependents.
pub(super) fn delete_awaited(node: &Node, dependents: &[Phase]) -> Vec<Step> {
    if dependents.is_empty() {
        return vec![delete_garbage(node)];
    }
    let blocking = Vec::from_iter(node.references.iter().filter(|it| it.blocks).cloned());
    let may_close_cycle = dependents.contains(&Phase::Foreground) && !blocking.is_empty();
    let unblock = may_close_cycle.then_some(Step::Unblock(blocking));
    Vec::from_iter(unblock.into_iter().chain([Step::Delete(Phase::Foreground)]))
}

/// Whether `dependent` keeps the collector's finalizer on `owner`, which is in `phase`.
pub(super) fn holds_up(dependent: &Node, owner: &Id, phase: Phase) -> bool {
    phase == Phase::Orphaning || dependent.blocks(owner)
}

/// Among nodes in foreground deletion, the references to unblock so that none waits for itself,
/// as pairs of dependent and owner.
pub(super) fn deadlocks<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<(Id, Id)> {
    let waiting = nodes.filter(|node| node.phase == Phase::Foreground);
    let waiting = BTreeMap::from_iter(waiting.map(|node| (node.id(), node)));
    let mut is_on_path: HashMap<&Id, bool> = HashMap::new();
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
