//! The dry run: applies the rules to a model of the objects until nothing moves.

use super::{
    census::Census,
    context::Context,
    graph::distinct,
    hold::{Gap, Hold, HoldKind, enumerate},
    node::{FOREGROUND, Node, ORPHAN, Phase},
    owners::{self, Doubt},
    plan::{Effect, Plan, PlanEntry},
    reference::{Address, Id, Reference},
    rules::{self, Standing, Step, Verdict},
    source,
};
use crate::{ClusterName, Object, Result};
use futures_util::{StreamExt, stream};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const READS_AT_ONCE: usize = 16;

struct Simulation<'a> {
    context: &'a Context,
    /// The dependents and the waiting owners; `None` once one would be gone.
    nodes: BTreeMap<Id, Option<Node>>,
    /// By owner, those that were its dependents at first.
    dependents: HashMap<Id, BTreeSet<Id>>,
    /// As the servers have it.
    standings: HashMap<Address, Result<Standing, Doubt>>,
    /// For each workspace that has had its census.
    gaps: HashMap<ClusterName, Vec<Gap>>,
    to_judge: BTreeSet<Id>,
    to_serve: BTreeSet<Id>,
    holds: BTreeMap<Id, Hold>,
    plan: Plan,
}

pub(super) async fn plan(context: &Context) -> Result<Plan> {
    let status = context.factory.settled().await;
    if let Some(error) = source::failure(&status) {
        return Err(error.clone());
    }
    let mut simulation = Simulation {
        context,
        nodes: BTreeMap::new(),
        dependents: HashMap::new(),
        standings: HashMap::new(),
        gaps: HashMap::new(),
        to_judge: BTreeSet::new(),
        to_serve: BTreeSet::new(),
        holds: BTreeMap::new(),
        plan: Plan {
            entries: Vec::new(),
            gaps: source::gaps(&status),
        },
    };
    simulation.add(fill_cache(context)).await;
    simulation.run().await;
    Ok(simulation.finish())
}

/// Returns the objects that the rules may touch.
fn fill_cache(context: &Context) -> Vec<Object> {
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

impl Simulation<'_> {
    /// Takes in the objects that are new to the model, and looks up their owners.
    async fn add(&mut self, objects: Vec<Object>) {
        let (context, mut unknown) = (self.context, HashMap::new());
        for object in distinct(objects) {
            let node = context.node(object);
            let id = node.id();
            if self.nodes.contains_key(&id) {
                continue;
            }
            for Reference { owner, .. } in &node.references {
                let siblings = self.dependents.entry(owner.id.clone()).or_default();
                siblings.insert(id.clone());
                if node.phase == Phase::Live && !self.standings.contains_key(owner) {
                    unknown.insert(owner.clone(), node.object.clone());
                }
            }
            self.nodes.insert(id.clone(), Some(node));
            self.to_judge.insert(id.clone());
            self.to_serve.insert(id);
        }
        let reads = stream::iter(unknown).map(|(owner, dependent)| async move {
            let found = owners::find(context, &dependent, &owner).await;
            (owner, found.map(|finding| finding.standing))
        });
        let found: Vec<_> = reads.buffer_unordered(READS_AT_ONCE).collect().await;
        self.standings.extend(found);
    }

    async fn run(&mut self) {
        loop {
            if let Some(id) = self.to_judge.pop_first() {
                self.judge(&id).await;
            } else if let Some(id) = self.to_serve.pop_first() {
                self.serve(&id).await;
            } else if !self.break_deadlocks() {
                return;
            }
        }
    }

    fn node(&self, id: &Id) -> Option<&Node> {
        self.nodes.get(id)?.as_ref()
    }

    fn dependents_of(&self, owner: &Id) -> impl Iterator<Item = &Node> {
        let ids = self.dependents.get(owner).into_iter().flatten();
        ids.filter_map(|id| self.node(id))
            .filter(move |node| node.references.iter().any(|it| it.owner.id == *owner))
    }

    fn standings_of(&self, node: &Node) -> Result<Vec<Standing>, Hold> {
        if let Some(why) = &node.refusal {
            return Err(Hold::new(
                node.object.key(),
                HoldKind::RefusedReference,
                why,
            ));
        }
        let standing = |owner: &Address| {
            let real = self.standings.get(owner).unwrap_or(&Err(Doubt::Early));
            match (real, self.nodes.get(&owner.id)) {
                (Err(doubt), _) => Err(doubt.hold(&node.object, owner)),
                (Ok(Standing::Present | Standing::Waiting), Some(modelled)) => Ok(modelled
                    .as_ref()
                    .map_or(Standing::Absent, |it| Standing::in_phase(it.phase))),
                (Ok(real), _) => Ok(*real),
            }
        };
        let references = node.references.iter();
        references.map(|it| standing(&it.owner)).collect()
    }

    async fn judge(&mut self, id: &Id) {
        let Some(node) = self.node(id).filter(|it| it.phase == Phase::Live).cloned() else {
            return;
        };
        self.holds.remove(id);
        let standings = match self.standings_of(&node) {
            Ok(standings) => standings,
            Err(hold) => return drop(self.holds.insert(id.clone(), hold)),
        };
        let steps = match rules::judge(&node, &standings) {
            Verdict::Keep => return,
            Verdict::Detach(references) => vec![Step::Detach(references)],
            Verdict::Garbage => vec![rules::delete_garbage(&node)],
            Verdict::Awaited => {
                self.take_census(&node.object).await;
                let phases = Vec::from_iter(self.dependents_of(id).map(|it| it.phase));
                rules::delete_awaited(&node, &phases)
            }
        };
        let fates = (node.references.iter().zip(standings)).filter_map(|(it, standing)| {
            let fate = match standing {
                Standing::Present => return None,
                Standing::Waiting => "is being deleted in the foreground",
                Standing::Orphaned => "has orphaned it",
                Standing::Absent if matches!(self.nodes.get(&it.owner.id), Some(None)) => {
                    "would be gone"
                }
                Standing::Absent => "is gone",
            };
            Some(format!("its owner {} {fate}", it.owner))
        });
        let reason = enumerate(Vec::from_iter(fates).iter());
        for step in steps {
            self.apply(id, step, &reason);
        }
    }

    async fn serve(&mut self, id: &Id) {
        let Some(owner) = self.node(id).cloned() else {
            return;
        };
        let Some(finalizer) = owner.phase.finalizer() else {
            return;
        };
        let (key, gaps) = (owner.object.key(), self.take_census(&owner.object).await);
        if owner.phase == Phase::Orphaning {
            let dependents = self.dependents_of(id);
            let detached = Vec::from_iter(dependents.map(|it| (it.id(), it.references_to(id))));
            let reason = format!("its owner {key} orphans it");
            for (dependent, references) in detached {
                self.apply(&dependent, Step::Detach(references), &reason);
            }
        }
        let obstacles = self.dependents_of(id);
        let obstacles = obstacles.filter(|it| rules::holds_up(it, id, owner.phase));
        let obstacles = Vec::from_iter(obstacles.map(|it| it.object.key()));
        let hold = if !gaps.is_empty() {
            Hold::unseen(key, finalizer, &gaps)
        } else if !obstacles.is_empty() {
            Hold::remaining(key, finalizer, &obstacles)
        } else {
            let reason = format!("no dependent holds up {finalizer}");
            return self.apply(id, Step::Release(finalizer), &reason);
        };
        self.holds.insert(id.clone(), hold);
    }

    /// Takes the census of the object's workspace, once, and returns its gaps.
    async fn take_census(&mut self, object: &Object) -> Vec<Gap> {
        if let Some(gaps) = self.gaps.get(object.cluster()) {
            return gaps.clone();
        }
        let census = Census::take(self.context, &self.context.client.workspace_of(object)).await;
        let objects = Vec::from_iter(census.graph.objects().cloned());
        self.add(objects).await;
        let cluster = object.cluster().clone();
        self.gaps.insert(cluster, census.gaps.clone());
        census.gaps
    }

    fn break_deadlocks(&mut self) -> bool {
        let cuts = rules::deadlocks(self.nodes.values().flatten());
        for (dependent, owner) in &cuts {
            let references = self.node(dependent).map(|it| it.references_to(owner));
            let step = Step::Unblock(references.unwrap_or_default());
            self.apply(dependent, step, "it is in a cycle of foreground deletions");
        }
        !cuts.is_empty()
    }

    /// Does to the model what the server would do, and records it.
    fn apply(&mut self, id: &Id, step: Step, reason: &str) {
        let Some(mut node) = self.nodes.get_mut(id).and_then(Option::take) else {
            return;
        };
        self.holds.remove(id);
        self.to_judge.insert(id.clone());
        self.to_serve.insert(id.clone());
        let owners = node.references.iter().map(|it| it.owner.id.clone());
        self.to_serve.extend(owners);
        let dependents = self.dependents.get(id).into_iter().flatten();
        self.to_judge.extend(dependents.cloned());

        let before = node.phase;
        let (effect, references) = match step {
            Step::Detach(references) => {
                node.references.retain(|it| !references.contains(it));
                (Effect::Detach, references)
            }
            Step::Unblock(references) => {
                for reference in &mut node.references {
                    reference.blocks &= !references.contains(reference);
                }
                (Effect::Unblock, references)
            }
            Step::Delete(phase) => {
                node.phase = phase;
                (Effect::Delete, node.references.clone())
            }
            Step::Release(_) => {
                node.phase = Phase::Terminating;
                (Effect::Release, Vec::new())
            }
        };
        let finalizers = node.object.finalizers();
        let others = Vec::from_iter(finalizers.filter(|it| ![ORPHAN, FOREGROUND].contains(it)));
        let has_ended = node.phase == Phase::Terminating && before != Phase::Terminating;
        let is_gone = has_ended && others.is_empty();
        let reason = match has_ended && !is_gone {
            true => {
                let others = enumerate(others.iter().map(|it| it.escape_debug()));
                format!("{reason}; it would still wait for {others}")
            }
            false => reason.to_owned(),
        };
        self.record(&node, effect, reason, &references);
        self.nodes.insert(id.clone(), (!is_gone).then_some(node));
    }

    fn record(&mut self, node: &Node, effect: Effect, reason: String, about: &[Reference]) {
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
