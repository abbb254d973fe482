//! One round of work for all owners of a workspace that wait on `orphan` or `foregroundDeletion`.

use super::{
    collect::{self, Attempt, AttemptResult},
    context::GcContext,
    graph::distinct,
    hold::{Hold, HoldKind},
    mutation,
    node::DeletionPhase,
    reference::ObjectId,
    rules::{self, Mutation},
    scan::LiveScan,
};
use crate::{ClusterName, Object};
use futures_util::{StreamExt, stream};
use std::collections::{HashMap, HashSet};

const OWNERS_AT_ONCE: usize = 8;
const DEPENDENTS_AT_ONCE: usize = 8;

#[derive(Default)]
pub(super) struct ReleaseResult {
    /// Whether another round would get further.
    pub(super) has_moved: bool,
    pub(super) holds: Vec<Hold>,
    /// The owners that still wait.
    pub(super) remaining: Vec<Object>,
}

/// `known` are the owners that were seen waiting before now. Only for those does a scan that
/// begins now show every dependent that they had when they were deleted.
pub(super) async fn run(
    context: &GcContext,
    cluster: &ClusterName,
    known: Vec<Object>,
) -> ReleaseResult {
    let mut result = ReleaseResult::default();
    let Some(first) = known.first() else {
        return result;
    };
    let scan = &LiveScan::take(context, &context.client.workspace_of(first)).await;
    let seen = &HashSet::<_>::from_iter(known.iter().map(pending_finalizer));

    let mut owners = Vec::from_iter(scan.graph.waiting(cluster).cloned());
    for owner in distinct(known.into_iter().filter(|owner| !scan.covers(owner))) {
        match context.client.get(&owner).metadata().await {
            Ok(live) => owners.extend(live.found().filter(|it| DeletionPhase::of(it).is_waiting())),
            Err(error) => {
                let why = format!("it cannot be read: {error}");
                let hold = Hold::new(owner.key(), HoldKind::UnseenDependents, why);
                result.holds.push(hold);
                result.remaining.push(owner);
            }
        }
    }
    result.has_moved = break_deadlocks(context, scan).await;

    let mut results = stream::iter(distinct(owners))
        .map(|owner| async move {
            let may_release = seen.contains(&pending_finalizer(&owner));
            release_owner(context, scan, owner, may_release).await
        })
        .buffer_unordered(OWNERS_AT_ONCE);
    while let Some(served) = results.next().await {
        result.has_moved |= served.has_moved;
        result.holds.extend(served.holds);
        result.remaining.extend(served.remaining);
    }
    result
}

fn pending_finalizer(owner: &Object) -> (ObjectId, Option<&'static str>) {
    (ObjectId::of(owner), DeletionPhase::of(owner).finalizer())
}

/// Settles an owner's dependents, and releases it if the scan shows none that hold it up.
async fn release_owner(
    context: &GcContext,
    scan: &LiveScan,
    owner: Object,
    may_release: bool,
) -> ReleaseResult {
    let (id, phase) = (&ObjectId::of(&owner), DeletionPhase::of(&owner));
    let mut served = ReleaseResult::default();
    let Some(finalizer) = phase.finalizer() else {
        return served;
    };
    let attempt = match phase {
        DeletionPhase::Orphaning => Attempt::Orphan(id),
        _ => Attempt::Delete(Some(scan)),
    };
    let mut settled = stream::iter(scan.dependents(context, id))
        .map(|dependent| async move {
            let result = collect::attempt(context, dependent.clone(), attempt).await;
            (context.node(dependent), result)
        })
        .buffered(DEPENDENTS_AT_ONCE);
    let mut blockers = Vec::new();
    while let Some((dependent, result)) = settled.next().await {
        served.has_moved |=
            matches!(result, Ok(AttemptResult::Written)) && scan.covers(&dependent.object);
        if rules::blocks_release(&dependent, id, phase) {
            blockers.push(match result {
                Ok(_) => dependent.object.key().to_string(),
                Err(hold) => format!("{} ({})", hold.key(), hold.reason()),
            });
        }
    }

    let hold = if !scan.gaps.is_empty() {
        Some(Hold::unseen(owner.key(), finalizer, &scan.gaps))
    } else if !blockers.is_empty() {
        Some(Hold::remaining(owner.key(), finalizer, &blockers))
    } else if may_release {
        match mutation::apply(&context.client, &owner, &[Mutation::Release(finalizer)]).await {
            Ok(_) => {
                served.has_moved = true;
                return served;
            }
            Err(hold) => Some(hold),
        }
    } else {
        served.has_moved = true;
        None
    };
    served.holds.extend(hold);
    served.remaining.push(owner);
    served
}

/// Returns whether it broke any. A failure shows as the hold of the owner that goes on waiting.
async fn break_deadlocks(context: &GcContext, scan: &LiveScan) -> bool {
    let waiting = scan.graph.objects().filter(|it| it.is_deleting());
    let nodes = distinct(waiting.cloned()).into_iter();
    let nodes = HashMap::<_, _>::from_iter(nodes.map(|it| (ObjectId::of(&it), context.node(it))));
    let mut has_broken = false;
    for (dependent, owner) in rules::deadlocks(nodes.values()) {
        let node = &nodes[&dependent];
        let mutation = Mutation::Unblock(node.references_to(&owner));
        match mutation::apply(&context.client, &node.object, &[mutation]).await {
            Ok(_) => has_broken = true,
            Err(hold) => tracing::warn!("cannot break a cycle at {hold}"),
        }
    }
    has_broken
}
