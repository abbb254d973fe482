//! One round of work for all owners of a workspace that wait on `orphan` or `foregroundDeletion`.

use super::{
    census::Census,
    collect::{self, Progress, Task},
    context::Context,
    graph::distinct,
    hold::{Hold, HoldKind},
    node::{Node, Phase},
    reference::Id,
    rules::{self, Step},
    steps,
};
use crate::{ClusterName, Object};
use futures_util::{StreamExt, stream};
use std::collections::{HashMap, HashSet};

const OWNERS_AT_ONCE: usize = 8;
const DEPENDENTS_AT_ONCE: usize = 8;

#[derive(Default)]
pub(super) struct Round {
    /// Whether another round would get further.
    pub(super) has_moved: bool,
    pub(super) holds: Vec<Hold>,
    /// The owners that still wait.
    pub(super) remaining: Vec<Object>,
}

/// `known` are the owners that were seen waiting before now. Only for those does a census that
/// begins now show every dependent that they had when they were deleted.
pub(super) async fn run(context: &Context, cluster: &ClusterName, known: Vec<Object>) -> Round {
    let mut round = Round::default();
    let Some(first) = known.first() else {
        return round;
    };
    let census = &Census::take(context, &context.client.workspace_of(first)).await;
    let seen = &HashSet::<_>::from_iter(known.iter().map(errand));

    let mut owners = Vec::from_iter(census.graph.waiting(cluster).cloned());
    for owner in distinct(known.into_iter().filter(|owner| !census.covers(owner))) {
        match context.client.get(&owner).metadata().await {
            Ok(live) => owners.extend(live.found().filter(|it| Phase::of(it).is_waiting())),
            Err(error) => {
                let why = format!("it cannot be read: {error}");
                let hold = Hold::new(owner.key(), HoldKind::UnseenDependents, why);
                round.holds.push(hold);
                round.remaining.push(owner);
            }
        }
    }
    round.has_moved = break_deadlocks(context, census).await;

    let mut turns = stream::iter(distinct(owners))
        .map(|owner| async move {
            let may_release = seen.contains(&errand(&owner));
            serve(context, census, owner, may_release).await
        })
        .buffer_unordered(OWNERS_AT_ONCE);
    while let Some(turn) = turns.next().await {
        round.has_moved |= turn.has_moved;
        round.holds.extend(turn.holds);
        round.remaining.extend(turn.remaining);
    }
    round
}

fn errand(owner: &Object) -> (Id, Option<&'static str>) {
    (Id::of(owner), Phase::of(owner).finalizer())
}

/// Settles an owner's dependents, and releases it if the census shows none that hold it up.
async fn serve(context: &Context, census: &Census, owner: Object, may_release: bool) -> Round {
    let (id, phase) = (&Id::of(&owner), Phase::of(&owner));
    let mut turn = Round::default();
    let Some(finalizer) = phase.finalizer() else {
        return turn;
    };
    let task = match phase {
        Phase::Orphaning => Task::Orphan(id),
        _ => Task::Judge(Some(census)),
    };
    let mut settled = stream::iter(census.dependents(context, id))
        .map(|dependent| async move {
            let result = collect::settle(context, dependent.clone(), task).await;
            (context.node(dependent), result)
        })
        .buffered(DEPENDENTS_AT_ONCE);
    let mut obstacles = Vec::new();
    while let Some((dependent, result)) = settled.next().await {
        turn.has_moved |= matches!(result, Ok(Progress::Made)) && census.covers(&dependent.object);
        if rules::holds_up(&dependent, id, phase) {
            obstacles.push(match result {
                Ok(_) => dependent.object.key().to_string(),
                Err(hold) => format!("{} ({})", hold.key(), hold.reason()),
            });
        }
    }

    let hold = if !census.gaps.is_empty() {
        Some(Hold::unseen(owner.key(), finalizer, &census.gaps))
    } else if !obstacles.is_empty() {
        Some(Hold::remaining(owner.key(), finalizer, &obstacles))
    } else if may_release {
        match steps::apply(&context.client, &owner, &Step::Release(finalizer)).await {
            Ok(_) => {
                turn.has_moved = true;
                return turn;
            }
            Err(hold) => Some(hold),
        }
    } else {
        turn.has_moved = true;
        None
    };
    turn.holds.extend(hold);
    turn.remaining.push(owner);
    turn
}

/// Returns whether it broke any. A failure shows as the hold of the owner that goes on waiting.
async fn break_deadlocks(context: &Context, census: &Census) -> bool {
    let waiting = census.graph.objects();
    let waiting = waiting.filter(|object| Phase::of(object) == Phase::Foreground);
    let nodes = distinct(waiting.cloned()).into_iter();
    let nodes: HashMap<Id, Node> = nodes.map(|it| (Id::of(&it), context.node(it))).collect();
    let mut has_broken = false;
    for (dependent, owner) in rules::deadlocks(nodes.values()) {
        let Some(node) = nodes.get(&dependent) else {
            continue;
        };
        let step = Step::Unblock(node.references_to(&owner));
        match steps::apply(&context.client, &node.object, &step).await {
            Ok(_) => has_broken = true,
            Err(hold) => tracing::warn!("cannot break a cycle at {hold}"),
        }
    }
    has_broken
}
