//! The dry run: applies the rules to a model of the objects until nothing moves.

use super::{
    context::GcContext,
    graph::distinct,
    hold::{Gap, Hold, enumerate},
    node::{DeletionPhase::*, FOREGROUND, Node, ORPHAN},
    owners::{self, OwnerError, OwnerError::Syncing},
    plan::{Effect, Plan, PlanEntry},
    reference::{ObjectId, OwnerAddress, OwnerEdge},
    rules::{self, Disposition, Mutation, OwnerState, OwnerState::*},
    scan::LiveScan,
    source,
};
use crate::{ClusterName, Object, Result};
use futures_util::{StreamExt, stream};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const READS_AT_ONCE: usize = 16;

#[derive(Default)]
struct Simulation {
    /// The dependents and the waiting owners; `None` once one would be gone.
    nodes: BTreeMap<ObjectId, Option<Node>>,
    /// By owner, those that were its dependents at first.
    dependents: HashMap<ObjectId, BTreeSet<ObjectId>>,
    /// As the servers have it.
    owner_states: HashMap<OwnerAddress, Result<OwnerState, OwnerError>>,
    /// For each workspace that has had its scan.
    gaps: HashMap<ClusterName, Vec<Gap>>,
    to_delete: BTreeSet<ObjectId>,
    to_release: BTreeSet<ObjectId>,
    holds: BTreeMap<ObjectId, Hold>,
    plan: Plan,
}

pub(super) async fn plan(context: &GcContext) -> Result<Plan> {
    let status = context.factory.settled().await;
    if let Some(error) = source::failure(&status) {
        return Err(error.clone());
    }
    let mut simulation = Simulation::default();
    simulation.plan.gaps = source::gaps(&status);
    simulation.add(context, fill_cache(context)).await;
    simulation.run(context).await;
    Ok(simulation.finish())
}

/// Returns the objects that the rules may touch.
fn fill_cache(context: &GcContext) -> Vec<Object> {
    let (mut cache, mut concerned) = (context.cache.write(), Vec::new());
    cache.has_settled = true;
    let informers = context.factory.informers();
    for object in informers.iter().flat_map(|it| it.store().list()) {
        let node = context.node(object);
        cache.insert(&node);
        if node.is_dependent() || node.phase.is_waiting() {
            concerned.push(node.object);
        }
    }
    concerned
}

impl Simulation {
    /// Takes in the objects that are new to the model, and looks up their owners.
    async fn add(&mut self, context: &GcContext, objects: Vec<Object>) {
        let mut unknown = HashMap::new();
        for object in distinct(objects) {
            let node = context.node(object);
            let id = node.id();
            if self.nodes.contains_key(&id) {
                continue;
            }
            for OwnerEdge { owner, .. } in &node.references {
                let siblings = self.dependents.entry(owner.id.clone()).or_default();
                siblings.insert(id.clone());
                if node.phase == Live && !self.owner_states.contains_key(owner) {
                    unknown.insert(owner.clone(), node.object.clone());
                }
            }
            self.nodes.insert(id.clone(), Some(node));
            self.to_delete.insert(id.clone());
            self.to_release.insert(id);
        }
        let reads = stream::iter(unknown).map(|(owner, dependent)| async move {
            let found = owners::find(context, &dependent, &owner, false).await;
            (owner, found.map(|(state, _)| state))
        });
        let found: Vec<_> = reads.buffer_unordered(READS_AT_ONCE).collect().await;
        self.owner_states.extend(found);
    }

    async fn run(&mut self, context: &GcContext) {
        loop {
            if let Some(id) = self.to_delete.pop_first() {
                self.attempt_to_delete(context, &id).await;
            } else if let Some(id) = self.to_release.pop_first() {
                self.release_owner(context, &id).await;
            } else if !self.break_deadlocks(context) {
                return;
            }
        }
    }

    fn node(&self, id: &ObjectId) -> Option<&Node> {
        self.nodes.get(id)?.as_ref()
    }

    fn dependents_of(&self, owner: &ObjectId) -> impl Iterator<Item = &Node> {
        let ids = self.dependents.get(owner).into_iter().flatten();
        ids.filter_map(|id| self.node(id))
            .filter(move |node| node.references.iter().any(|it| it.owner.id == *owner))
    }

    fn owner_states_of(&self, node: &Node) -> Result<Vec<OwnerState>, Hold> {
        node.refusal.clone().map_or(Ok(()), Err)?;
        let state = |owner: &OwnerAddress| {
            let real = self.owner_states.get(owner);
            match (real.unwrap_or(&Err(Syncing)), self.nodes.get(&owner.id)) {
                (Err(error), _) => Err(error.hold(&node.object, owner)),
                (Ok(Present | Waiting), Some(Some(it))) => Ok(OwnerState::in_phase(it.phase)),
                (Ok(Present | Waiting), Some(None)) => Ok(Absent),
                (Ok(real), _) => Ok(*real),
            }
        };
        let references = node.references.iter();
        references.map(|it| state(&it.owner)).collect()
    }

    async fn attempt_to_delete(&mut self, context: &GcContext, id: &ObjectId) {
        let is_due = |it: &&Node| it.phase == Live && context.is_selected(&it.object);
        let Some(node) = self.node(id).filter(is_due).cloned() else {
            return;
        };
        self.holds.remove(id);
        let owner_states = match self.owner_states_of(&node) {
            Ok(owner_states) => owner_states,
            Err(hold) => return drop(self.holds.insert(id.clone(), hold)),
        };
        let mutations = match rules::classify(&node, &owner_states) {
            Disposition::Keep => return,
            Disposition::Detach(references) => vec![Mutation::Detach(references)],
            Disposition::Garbage => vec![rules::delete_garbage(&node)],
            Disposition::Awaited => {
                self.scan_workspace(context, &node.object).await;
                let phases = Vec::from_iter(self.dependents_of(id).map(|it| it.phase));
                rules::delete_awaited(&node, &phases)
            }
        };
        let causes = (node.references.iter().zip(owner_states)).filter_map(|(it, state)| {
            let cause = match state {
                Present => return None,
                Waiting => "is being deleted in the foreground",
                Orphaned => "has orphaned it",
                Absent if matches!(self.nodes.get(&it.owner.id), Some(None)) => "would be gone",
                Absent => "is gone",
            };
            Some(format!("its owner {} {cause}", it.owner))
        });
        let reason = enumerate(Vec::from_iter(causes).iter());
        for mutation in mutations {
            self.apply(id, mutation, &reason);
        }
    }

    async fn release_owner(&mut self, context: &GcContext, id: &ObjectId) {
        let Some(owner) = self.node(id).cloned() else {
            return;
        };
        let Some(finalizer) = owner.phase.finalizer() else {
            return;
        };
        let key = owner.object.key();
        let gaps = self.scan_workspace(context, &owner.object).await;
        if owner.phase == Orphaning {
            let dependents = self
                .dependents_of(id)
                .filter(|it| context.is_selected(&it.object));
            let detached = Vec::from_iter(dependents.map(|it| (it.id(), it.references_to(id))));
            let reason = format!("its owner {key} orphans it");
            for (dependent, references) in detached {
                self.apply(&dependent, Mutation::Detach(references), &reason);
            }
        }
        if !context.is_selected(&owner.object) {
            return;
        }
        let blockers = self.dependents_of(id);
        let blockers = blockers.filter(|it| rules::blocks_release(it, id, owner.phase));
        let blockers = Vec::from_iter(blockers.map(|it| it.object.key()));
        let hold = if !gaps.is_empty() {
            Hold::unseen(key, finalizer, &gaps)
        } else if !blockers.is_empty() {
            Hold::remaining(key, finalizer, &blockers)
        } else {
            let reason = format!("no dependent holds up {finalizer}");
            return self.apply(id, Mutation::Release(finalizer), &reason);
        };
        self.holds.insert(id.clone(), hold);
    }

    /// Scans the object's workspace, once, and returns its gaps.
    async fn scan_workspace(&mut self, context: &GcContext, object: &Object) -> Vec<Gap> {
        let cluster = object.cluster().clone();
        if let Some(gaps) = self.gaps.get(&cluster) {
            return gaps.clone();
        }
        let scan = LiveScan::take(context, &context.client.workspace_of(object)).await;
        let objects = Vec::from_iter(scan.graph.objects().cloned());
        self.add(context, objects).await;
        self.gaps.insert(cluster, scan.gaps.clone());
        scan.gaps
    }

    fn break_deadlocks(&mut self, context: &GcContext) -> bool {
        let mut cuts = rules::deadlocks(self.nodes.values().flatten());
        cuts.retain(|(id, _)| {
            self.node(id)
                .is_some_and(|it| context.is_selected(&it.object))
        });
        for (dependent, owner) in &cuts {
            let references = self.node(dependent).map(|it| it.references_to(owner));
            let unblock = Mutation::Unblock(references.unwrap_or_default());
            let reason = "it is in a cycle of foreground deletions";
            self.apply(dependent, unblock, reason);
        }
        !cuts.is_empty()
    }

    /// Does to the model what the server would do, and records it.
    fn apply(&mut self, id: &ObjectId, mutation: Mutation, reason: &str) {
        let Some(mut node) = self.nodes.get_mut(id).and_then(Option::take) else {
            return;
        };
        self.holds.remove(id);
        self.to_delete.insert(id.clone());
        self.to_release.insert(id.clone());
        let owners = node.references.iter().map(|it| it.owner.id.clone());
        self.to_release.extend(owners);
        let dependents = self.dependents.get(id).into_iter().flatten();
        self.to_delete.extend(dependents.cloned());

        let (effect, references) = match mutation {
            Mutation::Detach(references) => {
                node.references.retain(|it| !references.contains(it));
                (Effect::Detach, references)
            }
            Mutation::Unblock(references) => {
                for reference in &mut node.references {
                    reference.blocks &= !references.contains(reference);
                }
                (Effect::Unblock, references)
            }
            Mutation::Delete(phase) => {
                node.phase = phase;
                (Effect::Delete, node.references.clone())
            }
            Mutation::Release(_) => {
                node.phase = Terminating;
                (Effect::Release, Vec::new())
            }
        };
        let finalizers = node.object.finalizers();
        let others = Vec::from_iter(finalizers.filter(|it| ![ORPHAN, FOREGROUND].contains(it)));
        let has_ended =
            node.phase == Terminating && matches!(effect, Effect::Delete | Effect::Release);
        let is_gone = has_ended && others.is_empty();
        let reason = if has_ended && !is_gone {
            let others = enumerate(others.iter().map(|it| it.escape_debug()));
            format!("{reason}; it would still wait for {others}")
        } else {
            reason.to_owned()
        };
        self.record(&node, effect, reason, &references);
        self.nodes.insert(id.clone(), (!is_gone).then_some(node));
    }

    fn record(&mut self, node: &Node, effect: Effect, reason: String, about: &[OwnerEdge]) {
        self.plan.entries.push(PlanEntry {
            key: node.object.key(),
            id: node.id(),
            effect,
            reason,
            owners: about.iter().map(|it| it.owner.clone()).collect(),
        });
    }

    fn finish(mut self) -> Plan {
        for (id, hold) in std::mem::take(&mut self.holds) {
            if let Some(node) = self.node(&id).cloned() {
                let reason = hold.reason().to_owned();
                self.record(&node, Effect::Keep, reason, &node.references);
            }
        }
        self.plan
    }
}
