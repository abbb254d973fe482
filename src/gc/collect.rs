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
use crate::Object;
use std::{
    collections::HashSet,
    fmt::Display,
    ops::ControlFlow::{self, Break, Continue},
};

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
    /// These owners wait for it. It is left to the round of their workspace.
    Awaited(Vec<Object>),
}

/// What to do with a dependent.
#[derive(Clone, Copy)]
pub(super) enum Attempt<'a> {
    /// Whatever its owners' state asks for, unless one of them waits for it.
    Delete,
    /// The same on behalf of these waiting owners. Without a scan, it goes in the foreground,
    /// which is right whether or not it has dependents.
    Cascade(&'a HashSet<ObjectId>, Option<&'a LiveScan>),
    /// Remove its references to this owner.
    Orphan(&'a ObjectId),
}

/// `latest` follows the reads and writes, and is `None` once the object is out of sight.
pub(super) async fn attempt(
    context: &GcContext,
    latest: &mut Option<Object>,
    attempt: Attempt<'_>,
) -> Result<AttemptResult, Hold> {
    let mut conflicts = 0;
    while let Some(object) = latest.clone() {
        let failed = |why: &dyn Display| Hold::new(object.key(), HoldKind::FailedWrite, why);
        if conflicts == MAX_CONFLICTS {
            return Err(failed(&"it changes faster than it can be judged"));
        }
        let node = context.node(object.clone());
        let mutations = match attempt {
            Attempt::Orphan(owner) => match node.references_to(owner) {
                references if references.is_empty() => break,
                references => vec![Mutation::Detach(references)],
            },
            _ => match decide(context, &node, attempt).await? {
                Break(result) => return Ok(result),
                Continue(mutations) => mutations,
            },
        };
        if mutation::apply(context, latest, &mutations).await? {
            return Ok(AttemptResult::Written);
        }
        let live = context.client.get(&object).metadata().await;
        *latest = live.map_err(|error| failed(&error))?.found();
        conflicts += 1;
    }
    Ok(AttemptResult::Idle)
}

async fn decide(
    context: &GcContext,
    node: &Node,
    attempt: Attempt<'_>,
) -> Result<ControlFlow<AttemptResult, Vec<Mutation>>, Hold> {
    if node.phase != DeletionPhase::Live {
        return Ok(Break(AttemptResult::Idle));
    }
    mutation::expect_selected(context, &node.object)?;
    node.refusal.clone().map_or(Ok(()), Err)?;
    let (mut owner_states, mut waiting, mut is_unwatched) = (Vec::new(), Vec::new(), false);
    for reference in &node.references {
        let is_waiting =
            matches!(attempt, Attempt::Cascade(all, _) if all.contains(&reference.owner.id));
        let (state, live) =
            match owners::find(context, &node.object, &reference.owner, is_waiting).await {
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
    Ok(match (rules::classify(node, &owner_states), attempt) {
        (Disposition::Keep, _) if is_unwatched => Break(AttemptResult::Unwatched),
        (Disposition::Keep, _) => Break(AttemptResult::Idle),
        (_, Attempt::Delete) if !waiting.is_empty() => Break(AttemptResult::Awaited(waiting)),
        (Disposition::Detach(references), _) => Continue(vec![Mutation::Detach(references)]),
        (Disposition::Garbage, _) => Continue(vec![rules::delete_garbage(node)]),
        (Disposition::Awaited, Attempt::Cascade(_, Some(scan))) => {
            let dependents = scan.dependents(context, &node.id());
            let phases = Vec::from_iter(dependents.iter().map(DeletionPhase::of));
            Continue(rules::delete_awaited(node, &phases))
        }
        (Disposition::Awaited, _) => Continue(vec![Mutation::Delete(DeletionPhase::Foreground)]),
    })
}
