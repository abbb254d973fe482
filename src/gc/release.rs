//! One round of work for all owners of a workspace that wait on `orphan` or `foregroundDeletion`.
//!
//! A round first deletes down the graph as far as the cache shows it. It scans only if some owner
//! is not known to be blocked, and then releases up the graph as far as that scan allows.

use super::{
    blocked::{Attempted, BlockedOwner},
    collect::Attempt,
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
use std::{
    collections::{HashMap, HashSet},
    mem,
    time::Duration,
};
use tokio::time::Instant;

const OWNERS_AT_ONCE: usize = 8;
/// Without a scan a dependent is deleted in the foreground, which costs more for each.
const MAX_WITHOUT_SCAN: usize = 32;
/// For how long releases may follow one another on the strength of one scan.
const SCAN_LIFETIME: Duration = Duration::from_secs(5);

type PendingFinalizer = (ObjectId, Option<&'static str>);

/// What one round leaves to the next. Losing it costs a scan, and never allows a release.
#[derive(Default)]
pub(super) struct WaitingOwners {
    blocked: HashMap<PendingFinalizer, BlockedOwner>,
    /// The other owners that still wait.
    unsettled: Vec<Object>,
    /// Owners that wait no more, with the resourceVersion at which the cache still shows them.
    finished: HashSet<(ObjectId, String)>,
}

#[derive(Default)]
pub(super) struct ReleaseResult {
    /// Whether another round would get further.
    pub(super) has_moved: bool,
    /// Whether something failed that no event will cure.
    pub(super) needs_retry: bool,
    pub(super) holds: Vec<Hold>,
}

struct ReleaseRound<'a> {
    context: &'a GcContext,
    cluster: &'a ClusterName,
    /// The owners that were seen waiting before the scan. Only for those does it show every
    /// dependent that they had when they were deleted.
    known: HashMap<PendingFinalizer, Object>,
    waiting: HashSet<ObjectId>,
    next: &'a mut WaitingOwners,
    result: ReleaseResult,
}

impl WaitingOwners {
    /// `uncached` are owners that live reads have found since the last round.
    pub(super) async fn run_round(
        &mut self,
        context: &GcContext,
        cluster: &ClusterName,
        uncached: Vec<Object>,
    ) -> ReleaseResult {
        let cached = || Vec::from_iter(context.cache.read().graph.waiting(cluster).cloned());
        let version = |owner: &Object| (ObjectId::of(owner), owner.resource_version().to_owned());
        let mut known = mem::take(&mut self.unsettled);
        known.extend(self.blocked.values().map(|it| it.owner.clone()));
        known.extend(uncached);
        known.extend(
            cached()
                .into_iter()
                .filter(|it| !self.finished.contains(&version(it))),
        );

        let mut round = ReleaseRound {
            context,
            cluster,
            known: HashMap::new(),
            waiting: HashSet::new(),
            next: self,
            result: ReleaseResult::default(),
        };
        round.delete_downwards(known).await;
        if round
            .known
            .keys()
            .any(|it| !round.next.blocked.contains_key(it))
        {
            round.scan_and_release().await;
        }
        let ReleaseRound {
            known, mut result, ..
        } = round;

        self.finished.extend(known.values().map(version));
        let unsettled = HashSet::<_>::from_iter(self.unsettled.iter().map(pending_finalizer));
        let mut finished = cached();
        finished.retain(|it| {
            let pending = pending_finalizer(it);
            self.finished.contains(&version(it))
                && !unsettled.contains(&pending)
                && !self.blocked.contains_key(&pending)
        });
        self.finished = finished.iter().map(version).collect();
        result.needs_retry |= !self.unsettled.is_empty();
        for ((_, finalizer), blocked) in &mut self.blocked {
            blocked.follow_cache(context);
            result.needs_retry |= blocked
                .blockers
                .values()
                .any(|it| blocked.is_pending(&it.object));
            result.holds.extend(finalizer.map(|it| blocked.hold(it)));
        }
        result
    }

    pub(super) fn until_probe(&self) -> Option<Duration> {
        self.blocked.values().map(BlockedOwner::until_probe).min()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.blocked.is_empty() && self.unsettled.is_empty() && self.finished.is_empty()
    }
}

impl ReleaseRound<'_> {
    /// Does what needs no scan, level by level. Afterwards only owners that are still blocked
    /// count as such.
    async fn delete_downwards(&mut self, mut level: Vec<Object>) {
        while !level.is_empty() {
            let mut owners = Vec::new();
            for owner in mem::take(&mut level) {
                let pending = pending_finalizer(&owner);
                self.waiting.insert(ObjectId::of(&owner));
                if self.known.insert(pending.clone(), owner.clone()).is_none() {
                    owners.push((owner, self.next.blocked.remove(&pending)));
                }
            }
            let (context, waiting) = (self.context, &self.waiting);
            let mut results = stream::iter(owners)
                .map(|(owner, blocked)| async move {
                    match blocked {
                        Some(blocked) => revisit(context, blocked, waiting).await,
                        None => (None, descend(context, owner, waiting).await),
                    }
                })
                .buffer_unordered(OWNERS_AT_ONCE);
            while let Some((blocked, attempted)) = results.next().await {
                self.next
                    .blocked
                    .extend(blocked.map(|it| (pending_finalizer(&it.owner), it)));
                level.extend(
                    attempted
                        .waiting
                        .into_iter()
                        .filter(|it| it.cluster() == self.cluster),
                );
            }
        }
    }

    async fn scan_and_release(&mut self) {
        let Some(any) = self.known.values().next() else {
            return;
        };
        let context = self.context;
        let scan = &LiveScan::take(context, &context.client.workspace_of(any)).await;
        let scanned = Instant::now();
        self.next.blocked.clear();
        let owners = self.live_owners(scan).await;
        let may_rest = self.break_deadlocks(scan).await;
        self.waiting.extend(owners.iter().map(ObjectId::of));

        let (known, waiting) = (&self.known, &self.waiting);
        let turns = stream::iter(owners).map(|owner| async move {
            let may_release =
                scan.gaps.is_empty() && known.contains_key(&pending_finalizer(&owner));
            let dependents = scan.dependents(context, &ObjectId::of(&owner));
            let mut blocked = BlockedOwner::new(context, owner);
            let blockers = dependents
                .iter()
                .filter(|it| blocked.is_blocked_by(context, it))
                .count();
            let attempted = blocked
                .attempt_all(context, dependents, Attempt::Cascade(waiting, Some(scan)))
                .await;
            // Only a blocker's release below may stand in for another scan.
            let may_release = may_release && blocked.blockers.len() == blockers;
            let released = if may_release && blockers == 0 {
                Some(release(context, &blocked.owner).await)
            } else {
                None
            };
            (blocked, attempted, may_release, released)
        });
        let turns: Vec<_> = turns.buffer_unordered(OWNERS_AT_ONCE).collect().await;

        let (mut releasable, mut gone) = (HashSet::new(), Vec::new());
        for (blocked, attempted, may_release, released) in turns {
            self.result.has_moved |= attempted.written.iter().any(|it| scan.covers(it));
            let new = attempted.waiting.into_iter();
            self.next
                .unsettled
                .extend(new.filter(|it| it.cluster() == self.cluster));
            let pending = pending_finalizer(&blocked.owner);
            let finalizer = pending.1.unwrap_or_default();
            if let Some(released) = released {
                gone.extend(self.note_release(blocked.owner, released));
            } else if !context.is_selected(&blocked.owner) {
                continue;
            } else if !scan.gaps.is_empty() {
                let hold = Hold::unseen(blocked.owner.key(), finalizer, &scan.gaps);
                self.keep(blocked.owner, Some(hold));
            } else if blocked.blockers.is_empty() {
                self.result.has_moved |= !self.known.contains_key(&pending);
                self.keep(blocked.owner, None);
            } else if !may_rest || !self.known.contains_key(&pending) {
                self.result.has_moved |= may_rest;
                self.keep(blocked.owner.clone(), Some(blocked.hold(finalizer)));
            } else {
                releasable.extend(may_release.then(|| pending.clone()));
                self.next.blocked.insert(pending, blocked);
            }
        }
        self.release_upwards(gone, &releasable, scanned).await;
    }

    /// The owners that wait now, by the scan or, where that has no list, by a read.
    async fn live_owners(&mut self, scan: &LiveScan) -> Vec<Object> {
        let mut owners = Vec::from_iter(scan.graph.waiting(self.cluster).cloned());
        let unlisted = self.known.values().filter(|owner| !scan.covers(owner));
        for owner in distinct(unlisted.cloned()) {
            match self.context.client.get(&owner).metadata().await {
                Ok(live) => {
                    owners.extend(live.found().filter(|it| DeletionPhase::of(it).is_waiting()))
                }
                Err(_) if self.context.is_stranded(&owner).await => {}
                Err(error) => {
                    let why = format!("it cannot be read: {error}");
                    let hold = Hold::new(owner.key(), HoldKind::UnseenDependents, why);
                    self.keep(owner, Some(hold));
                }
            }
        }
        distinct(owners)
    }

    /// Releases the owners whose only blockers in the scan have gone by their own release.
    async fn release_upwards(
        &mut self,
        mut level: Vec<Object>,
        releasable: &HashSet<PendingFinalizer>,
        scanned: Instant,
    ) {
        let (context, mut gone) = (self.context, HashSet::new());
        while !level.is_empty() {
            gone.extend(level.iter().map(ObjectId::of));
            let mut free = Vec::new();
            for node in level.drain(..).map(|object| context.node(object)) {
                for reference in &node.references {
                    let pending = (
                        reference.owner.id.clone(),
                        DeletionPhase::Foreground.finalizer(),
                    );
                    let Some(blocked) = self.next.blocked.get_mut(&pending) else {
                        continue;
                    };
                    blocked.blockers.remove(&node.object.key());
                    if blocked.blockers.is_empty() {
                        free.extend(self.next.blocked.remove(&pending));
                    }
                }
            }
            let gone = &gone;
            let turns = stream::iter(free).map(|blocked| async move {
                let is_news = |it: &Object| {
                    !gone.contains(&ObjectId::of(it)) && blocked.is_blocked_by(context, it)
                };
                let may_release = releasable.contains(&pending_finalizer(&blocked.owner))
                    && scanned.elapsed() < SCAN_LIFETIME
                    && !cached_dependents(context, &blocked.owner)
                        .iter()
                        .any(is_news);
                let released = if may_release {
                    Some(release(context, &blocked.owner).await)
                } else {
                    None
                };
                (blocked.owner, released)
            });
            let turns: Vec<_> = turns.buffer_unordered(OWNERS_AT_ONCE).collect().await;
            for (owner, released) in turns {
                match released {
                    Some(released) => level.extend(self.note_release(owner, released)),
                    None => self.keep(owner, None),
                }
            }
        }
    }

    /// Returns the owner if it is gone.
    fn note_release(&mut self, owner: Object, released: Result<bool, Hold>) -> Option<Object> {
        match released {
            Ok(is_gone) => {
                self.result.has_moved |= self.context.is_selected(&owner);
                is_gone.then_some(owner)
            }
            Err(hold) => {
                self.keep(owner, Some(hold));
                None
            }
        }
    }

    fn keep(&mut self, owner: Object, hold: Option<Hold>) {
        if self.context.is_selected(&owner) {
            self.result.holds.extend(hold);
            self.next.unsettled.push(owner);
        }
    }

    /// Returns false if a cycle is left, which shows as the holds of the owners in it.
    async fn break_deadlocks(&mut self, scan: &LiveScan) -> bool {
        let waiting = scan.graph.objects().filter(|it| it.is_deleting());
        let nodes = distinct(waiting.cloned()).into_iter();
        let nodes =
            HashMap::<_, _>::from_iter(nodes.map(|it| (ObjectId::of(&it), self.context.node(it))));
        let cuts = rules::deadlocks(nodes.values());
        for (dependent, owner) in &cuts {
            let node = &nodes[dependent];
            let unblock = [Mutation::Unblock(node.references_to(owner))];
            match mutation::apply(self.context, &mut Some(node.object.clone()), &unblock).await {
                Ok(_) => self.result.has_moved = true,
                Err(hold) => tracing::warn!("cannot break a cycle at {hold}"),
            }
        }
        cuts.is_empty()
    }
}

/// Deletes those dependents of a new owner that have dependents themselves. How to delete the
/// others, and one that may close a cycle, is for a scan to say.
async fn descend(context: &GcContext, owner: Object, waiting: &HashSet<ObjectId>) -> Attempted {
    if DeletionPhase::of(&owner) != DeletionPhase::Foreground {
        return Attempted::default();
    }
    let waits =
        |it: &Object| DeletionPhase::of(it).is_waiting() || waiting.contains(&ObjectId::of(it));
    let mut dependents = cached_dependents(context, &owner);
    dependents.retain(|dependent| {
        let own = cached_dependents(context, dependent);
        !waits(dependent) && !own.is_empty() && !own.iter().any(waits)
    });
    let mut blocked = BlockedOwner::new(context, owner);
    blocked
        .attempt_all(context, dependents, Attempt::Cascade(waiting, None))
        .await
}

/// Attends to a blocked owner's new and failed dependents. Returns it if it needs no scan.
async fn revisit(
    context: &GcContext,
    mut blocked: BlockedOwner,
    waiting: &HashSet<ObjectId>,
) -> (Option<BlockedOwner>, Attempted) {
    let mut pending = cached_dependents(context, &blocked.owner);
    pending.retain(|it| !blocked.blockers.contains_key(&it.key()));
    let failed = blocked
        .blockers
        .values()
        .map(|it| &it.object)
        .filter(|it| blocked.is_pending(it));
    pending.retain(|it| blocked.is_pending(it));
    pending.extend(failed.map(|it| context.watched(it).unwrap_or_else(|| it.clone())));
    pending.retain(|it| context.is_selected(it));
    // A deletion reads its owners anyway.
    let orphans =
        !pending.is_empty() && DeletionPhase::of(&blocked.owner) == DeletionPhase::Orphaning;
    if pending.len() > MAX_WITHOUT_SCAN
        || (orphans && !blocked.still_waits(context).await.unwrap_or(false))
    {
        return (None, Attempted::default());
    }
    let attempted = blocked
        .attempt_all(context, pending, Attempt::Cascade(waiting, None))
        .await;
    (
        blocked.is_still_blocked(context).await.then_some(blocked),
        attempted,
    )
}

/// Returns whether the owner is gone.
async fn release(context: &GcContext, owner: &Object) -> Result<bool, Hold> {
    let mut latest = Some(owner.clone());
    if context.is_selected(owner) {
        let release = DeletionPhase::of(owner).finalizer().map(Mutation::Release);
        mutation::apply(context, &mut latest, release.as_slice()).await?;
    }
    Ok(latest.is_none())
}

fn cached_dependents(context: &GcContext, owner: &Object) -> Vec<Object> {
    let cache = context.cache.read();
    distinct(cache.graph.dependents(&ObjectId::of(owner)).cloned())
}

fn pending_finalizer(owner: &Object) -> PendingFinalizer {
    (ObjectId::of(owner), DeletionPhase::of(owner).finalizer())
}
