//! An owner that dependents keep waiting. While one of them is still there, it needs no scan.

use super::{
    collect::{self, Attempt, AttemptResult},
    context::GcContext,
    hold::Hold,
    node::DeletionPhase,
    reference::ObjectId,
    rules,
};
use crate::{Key, Object, Result, controller::Backoff};
use futures_util::{StreamExt, stream};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};
use tokio::time::Instant;

const DEPENDENTS_AT_ONCE: usize = 8;
const FIRST_PROBE: Duration = Duration::from_millis(400);
/// Recheck intervals between two probes at rest.
const REST: u32 = 4;

/// What a scan and the writes since have shown to be in an owner's way.
pub(super) struct BlockedOwner {
    pub(super) owner: Object,
    pub(super) blockers: BTreeMap<Key, Blocker>,
    /// Whether the cache has had the owner and a blocker, so that events will tell of their end.
    is_watched: bool,
    probed: Instant,
    probe_delay: Duration,
    backoff: Backoff,
}

pub(super) struct Blocker {
    pub(super) object: Object,
    failure: Option<Hold>,
}

/// What came of the attempts on an owner's dependents.
#[derive(Default)]
pub(super) struct Attempted {
    /// The dependents that were written to, as they were before.
    pub(super) written: Vec<Object>,
    /// The dependents that now wait for the collector themselves.
    pub(super) waiting: Vec<Object>,
}

impl BlockedOwner {
    pub(super) fn new(context: &GcContext, owner: Object) -> Self {
        // Jitter may halve a delay.
        let mut backoff = Backoff::new(FIRST_PROBE, context.recheck.saturating_mul(2 * REST));
        Self {
            owner,
            blockers: BTreeMap::new(),
            is_watched: false,
            probed: Instant::now(),
            probe_delay: backoff.next_delay(),
            backoff,
        }
    }

    pub(super) fn is_blocked_by(&self, context: &GcContext, dependent: &Object) -> bool {
        let (id, phase) = (ObjectId::of(&self.owner), DeletionPhase::of(&self.owner));
        rules::blocks_release(&context.node(dependent.clone()), &id, phase)
    }

    /// Whether the collector has yet to write to this dependent.
    pub(super) fn is_pending(&self, dependent: &Object) -> bool {
        !dependent.is_deleting() || DeletionPhase::of(&self.owner) == DeletionPhase::Orphaning
    }

    /// Deletes or orphans dependents, and notes those that still block.
    pub(super) async fn attempt_all(
        &mut self,
        context: &GcContext,
        dependents: Vec<Object>,
        delete: Attempt<'_>,
    ) -> Attempted {
        let (id, mut attempted) = (ObjectId::of(&self.owner), Attempted::default());
        let attempt = match DeletionPhase::of(&self.owner) {
            DeletionPhase::Orphaning => Attempt::Orphan(&id),
            _ => delete,
        };
        let mut results = stream::iter(dependents)
            .map(|before| async move {
                let mut latest = Some(before.clone());
                let result = collect::attempt(context, &mut latest, attempt).await;
                (before, latest, result)
            })
            .buffer_unordered(DEPENDENTS_AT_ONCE);
        while let Some((before, latest, result)) = results.next().await {
            self.blockers.remove(&before.key());
            if matches!(result, Ok(AttemptResult::Written)) {
                attempted.written.push(before.clone());
            }
            let Some(object) = latest else { continue };
            if !before.is_deleting() && DeletionPhase::of(&object).is_waiting() {
                attempted.waiting.push(object.clone());
            }
            if self.is_blocked_by(context, &object) {
                let failure = result.err();
                self.blockers
                    .insert(object.key(), Blocker { object, failure });
            }
        }
        attempted
    }

    /// Whether a blocker is still there. It asks the server only when a probe is due.
    pub(super) async fn is_still_blocked(&mut self, context: &GcContext) -> bool {
        let watched = self.follow_cache(context);
        let unwatched = self.blockers.values().next().filter(|_| !self.is_watched);
        let Some(blocker) = watched.or(unwatched.map(|it| it.object.clone())) else {
            return false;
        };
        if !self.until_probe().is_zero() {
            return true;
        }
        self.probed = Instant::now();
        if !self.is_watched {
            self.probe_delay = self.backoff.next_delay();
        }
        // A scan takes over from probes that keep failing.
        let probed = self.probe(context, &blocker).await;
        probed.unwrap_or(self.probe_delay < context.recheck)
    }

    async fn probe(&mut self, context: &GcContext, blocker: &Object) -> Result<bool> {
        if !self.is_owner_watched(context) && !self.still_waits(context).await? {
            return Ok(false);
        }
        let live = read(context, blocker).await?;
        let Some(live) = live.filter(|it| self.is_blocked_by(context, it)) else {
            return Ok(false);
        };
        if let Some(known) = self.blockers.get_mut(&live.key()) {
            known.object = live;
        }
        Ok(true)
    }

    /// Whether a live read shows the owner in the same phase.
    pub(super) async fn still_waits(&self, context: &GcContext) -> Result<bool> {
        let live = read(context, &self.owner).await?;
        Ok(live.as_ref().map(DeletionPhase::of) == Some(DeletionPhase::of(&self.owner)))
    }

    fn is_owner_watched(&self, context: &GcContext) -> bool {
        let cached = context.watched(&self.owner);
        cached.as_ref().map(DeletionPhase::of) == Some(DeletionPhase::of(&self.owner))
    }

    /// Returns a blocker whose end an event will announce, and forgets those that have ended.
    pub(super) fn follow_cache(&mut self, context: &GcContext) -> Option<Object> {
        let blocks = |it: &Object| {
            context
                .watched(it)
                .is_some_and(|it| self.is_blocked_by(context, &it))
        };
        let watched = self
            .blockers
            .values()
            .map(|it| &it.object)
            .filter(|it| blocks(it));
        let watched = BTreeSet::from_iter(watched.map(Object::key));
        let first = watched.first().filter(|_| self.is_owner_watched(context))?;
        // One that the cache never had is found again by the scan before the release.
        self.blockers
            .retain(|key, it| it.failure.is_some() || watched.contains(key));
        (self.is_watched, self.probe_delay) = (true, context.recheck.saturating_mul(REST));
        Some(self.blockers.get(first)?.object.clone())
    }

    pub(super) fn until_probe(&self) -> Duration {
        self.probe_delay.saturating_sub(self.probed.elapsed())
    }

    pub(super) fn hold(&self, finalizer: &str) -> Hold {
        let names = self
            .blockers
            .iter()
            .map(|(key, blocker)| match &blocker.failure {
                Some(hold) => format!("{key} ({})", hold.reason()),
                None => key.to_string(),
            });
        Hold::remaining(self.owner.key(), finalizer, &Vec::from_iter(names))
    }
}

async fn read(context: &GcContext, object: &Object) -> Result<Option<Object>> {
    Ok(context.client.get(object).metadata().await?.found())
}
