//! Deletes or detaches one dependent, as its owners ask.

use super::{
    context::GcContext,
    hold::{Hold, HoldKind},
    mutation,
    node::{DeletionPhase, Node},
    owners::{self, OwnerError},
    reference::ObjectId,
    rules::{self, Disposition, Mutation, OwnerState},
    scan::LiveScan,
};
use crate::{Lookup, Object};
use std::ops::ControlFlow::{self, Break, Continue};

/// Decisions on an object that keeps changing, before others get their turn.
const MAX_CONFLICTS: usize = 4;

pub(super) enum AttemptResult {
    /// Nothing to do until an event says otherwise.
    Idle,
    /// It was written to.
    Written,
    /// It has an owner whose end no event may announce.
    Unwatched,
    /// An informer that has yet to list knows of its owner.
    Syncing,
    /// These owners wait for it. How to delete it depends on a scan.
    Awaited(Vec<Object>),
}

/// What to do with a dependent.
#[derive(Clone, Copy)]
pub(super) enum Attempt<'a> {
    /// Whatever its owners' state asks for.
    Delete(Option<&'a LiveScan>),
    /// Remove its references to this owner.
    Orphan(&'a ObjectId),
}

pub(super) async fn attempt(
    context: &GcContext,
    mut object: Object,
    attempt: Attempt<'_>,
) -> Result<AttemptResult, Hold> {
    for _ in 0..MAX_CONFLICTS {
        let node = context.node(object.clone());
        let mutations = match attempt {
            Attempt::Delete(scan) => match decide(context, &node, scan).await? {
                Break(result) => return Ok(result),
                Continue(mutations) => mutations,
            },
            Attempt::Orphan(owner) => match node.references_to(owner) {
                references if references.is_empty() => return Ok(AttemptResult::Idle),
                references => vec![Mutation::Detach(references)],
            },
        };
        if mutation::apply(&context.client, &object, &mutations).await? {
            return Ok(AttemptResult::Written);
        }
        let live = context.client.get(&object).metadata().await;
        match live.map_err(|error| Hold::new(object.key(), HoldKind::FailedWrite, error))? {
            Lookup::Found(newer) => object = newer,
            _ => return Ok(AttemptResult::Idle),
        }
    }
    let why = "it changes faster than it can be judged";
    Err(Hold::new(object.key(), HoldKind::FailedWrite, why))
}

async fn decide(
    context: &GcContext,
    node: &Node,
    scan: Option<&LiveScan>,
) -> Result<ControlFlow<AttemptResult, Vec<Mutation>>, Hold> {
    if node.phase != DeletionPhase::Live {
        return Ok(Break(AttemptResult::Idle));
    }
    node.refusal.clone().map_or(Ok(()), Err)?;
    let (mut owner_states, mut waiting, mut is_unwatched) = (Vec::new(), Vec::new(), false);
    for reference in &node.references {
        let (state, live) = match owners::find(context, &node.object, &reference.owner).await {
            Ok(found) => found,
            Err(OwnerError::Syncing) => return Ok(Break(AttemptResult::Syncing)),
            Err(error) => return Err(error.hold(&node.object, &reference.owner)),
        };
        owner_states.push(state);
        match state {
            OwnerState::Waiting => waiting.extend(live),
            _ => is_unwatched |= live.is_some(),
        }
    }
    Ok(match (rules::classify(node, &owner_states), scan) {
        (Disposition::Keep, _) if is_unwatched => Break(AttemptResult::Unwatched),
        (Disposition::Keep, _) => Break(AttemptResult::Idle),
        (Disposition::Detach(references), _) => Continue(vec![Mutation::Detach(references)]),
        (Disposition::Garbage, _) => Continue(vec![rules::delete_garbage(node)]),
        (Disposition::Awaited, None) => Break(AttemptResult::Awaited(waiting)),
        (Disposition::Awaited, Some(scan)) => {
            let dependents = scan.dependents(context, &node.id());
            let phases = Vec::from_iter(dependents.iter().map(DeletionPhase::of));
            Continue(rules::delete_awaited(node, &phases))
        }
    })
}
