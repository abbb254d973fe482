//! Settles one dependent.

use super::{
    census::Census,
    context::Context,
    hold::{Hold, HoldKind},
    node::{Node, Phase},
    owners::{self, Doubt},
    reference::Id,
    rules::{self, Standing, Step, Verdict},
    steps::{self, Applied},
};
use crate::{Lookup, Object};

/// Decisions on an object that keeps changing, before others get their turn.
const ATTEMPTS: usize = 4;

pub(super) enum Progress {
    /// Nothing to do until an event says otherwise.
    Idle,
    /// It was written to.
    Made,
    /// It has an owner whose end no event may announce.
    Unwatched,
    /// An informer that has yet to list knows of its owner.
    Early,
    /// These owners wait for it. How to delete it depends on a census.
    Awaited(Vec<Object>),
}

/// What to do with a dependent.
#[derive(Clone, Copy)]
pub(super) enum Task<'a> {
    /// Whatever its owners' standing asks for.
    Judge(Option<&'a Census>),
    /// Remove its references to this owner.
    Orphan(&'a Id),
}

pub(super) async fn settle(
    context: &Context,
    mut object: Object,
    task: Task<'_>,
) -> Result<Progress, Hold> {
    let key = object.key();
    let failed = |why: String| Hold::new(key.clone(), HoldKind::FailedWrite, why);
    for _ in 0..ATTEMPTS {
        let node = context.node(object.clone());
        let (steps, progress) = match task {
            Task::Judge(census) => decide(context, &node, census).await?,
            Task::Orphan(owner) => match node.references_to(owner) {
                references if references.is_empty() => (Vec::new(), Progress::Idle),
                references => (vec![Step::Detach(references)], Progress::Made),
            },
        };
        if take(context, object.clone(), &steps).await? {
            return Ok(progress);
        }
        let live = context.client.get(&object).metadata().await;
        match live.map_err(|error| failed(error.to_string()))? {
            Lookup::Found(newer) => object = newer,
            _ => return Ok(Progress::Idle),
        }
    }
    Err(failed("it changes faster than it can be judged".into()))
}

/// Returns false if the object has changed since the steps were chosen.
async fn take(context: &Context, mut object: Object, steps: &[Step]) -> Result<bool, Hold> {
    for step in steps {
        match steps::apply(&context.client, &object, step).await? {
            Applied::Done(Some(newer)) => object = newer,
            Applied::Done(None) => break,
            Applied::Outdated => return Ok(false),
        }
    }
    Ok(true)
}

async fn decide(
    context: &Context,
    node: &Node,
    census: Option<&Census>,
) -> Result<(Vec<Step>, Progress), Hold> {
    if node.phase != Phase::Live {
        return Ok((Vec::new(), Progress::Idle));
    }
    if let Some(why) = &node.refusal {
        return Err(Hold::new(
            node.object.key(),
            HoldKind::RefusedReference,
            why,
        ));
    }
    let (mut standings, mut waiting, mut is_unwatched) = (Vec::new(), Vec::new(), false);
    for reference in &node.references {
        let finding = match owners::find(context, &node.object, &reference.owner).await {
            Ok(finding) => finding,
            Err(Doubt::Early) => return Ok((Vec::new(), Progress::Early)),
            Err(doubt) => return Err(doubt.hold(&node.object, &reference.owner)),
        };
        standings.push(finding.standing);
        match finding.standing {
            Standing::Waiting => waiting.extend(finding.live),
            _ => is_unwatched |= finding.live.is_some(),
        }
    }
    Ok(match (rules::judge(node, &standings), census) {
        (Verdict::Keep, _) if is_unwatched => (Vec::new(), Progress::Unwatched),
        (Verdict::Keep, _) => (Vec::new(), Progress::Idle),
        (Verdict::Detach(references), _) => (vec![Step::Detach(references)], Progress::Made),
        (Verdict::Garbage, _) => (vec![rules::delete_garbage(node)], Progress::Made),
        (Verdict::Awaited, None) => (Vec::new(), Progress::Awaited(waiting)),
        (Verdict::Awaited, Some(census)) => {
            let dependents = census.dependents(context, &node.id());
            let phases = Vec::from_iter(dependents.iter().map(Phase::of));
            (rules::delete_awaited(node, &phases), Progress::Made)
        }
    })
}
