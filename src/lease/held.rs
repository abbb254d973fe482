//! What this process holds at this moment, and the permits that it has given out.

use super::{slots::slot_of, term::Term};
use crate::model::ClusterName;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

pub(super) struct HeldLeases {
    slots: Box<[Mutex<HeldLease>]>,
    handover: Duration,
    pub(super) leaving: CancellationToken,
    /// A term began, closed or was ended, or lost its last permit after that.
    pub(super) changed: Notify,
    /// A slot that is being given up lost its last permit.
    pub(super) drained: Notify,
}

#[derive(Default)]
struct HeldLease {
    term: Option<Arc<Term>>,
    /// How many terms there have been.
    terms: u64,
    /// Those of earlier terms too.
    permits: usize,
}

/// One slot at one moment.
pub(super) struct LeaseState {
    /// The number of the term, if it admits new work.
    pub(super) open_term: Option<u64>,
    /// When the term ends, if there is one.
    pub(super) ends_at: Option<Instant>,
    pub(super) has_permits: bool,
}

impl LeaseState {
    pub(super) fn is_closing(&self) -> bool {
        self.ends_at.is_some() && self.open_term.is_none()
    }
}

impl HeldLeases {
    pub(super) fn new(slots: usize, handover: Duration) -> Arc<Self> {
        Arc::new(Self {
            slots: (0..slots).map(|_| Mutex::default()).collect(),
            handover,
            leaving: CancellationToken::new(),
            changed: Notify::new(),
            drained: Notify::new(),
        })
    }

    pub(super) fn slot_of(&self, cluster: &ClusterName) -> usize {
        slot_of(cluster, self.slots.len())
    }

    pub(super) fn has_one_slot(&self) -> bool {
        self.slots.len() == 1
    }

    pub(super) fn state(&self, slot: usize) -> LeaseState {
        let slot = self.slots[slot].lock();
        let term = slot.term.as_deref();
        LeaseState {
            open_term: term.is_some_and(Term::is_open).then_some(slot.terms),
            ends_at: term.and_then(Term::ends_at),
            has_permits: slot.permits > 0,
        }
    }

    pub(super) fn states(&self) -> impl Iterator<Item = LeaseState> {
        (0..self.slots.len()).map(|slot| self.state(slot))
    }

    pub(super) fn permit(self: &Arc<Self>, index: usize) -> Option<Permit> {
        let mut slot = self.slots[index].lock();
        let term = slot.term.clone().filter(|term| term.is_open())?;
        slot.permits += 1;
        Some(Permit {
            held: self.clone(),
            slot: index,
            term,
        })
    }

    /// Extends the term, if it has not ended. Returns whether it has not.
    pub(super) fn extend(&self, slot: usize, until: Instant) -> bool {
        let slot = self.slots[slot].lock();
        slot.term.as_ref().is_some_and(|term| term.extend(until))
    }

    pub(super) fn begin(&self, slot: usize, until: Instant) {
        let mut slot = self.slots[slot].lock();
        // Checked under the lock, so that `leave` either closes this term or prevents it.
        if !self.leaving.is_cancelled() {
            slot.term = Some(Arc::new(Term::new(until)));
            slot.terms += 1;
            self.changed.notify_one();
        }
    }

    /// Gives out no new permits, and revokes the others after the hand-over time.
    pub(super) fn close(&self, slot: usize) {
        if let Some(term) = &self.slots[slot].lock().term {
            term.close(Instant::now() + self.handover);
            self.changed.notify_one();
        }
    }

    /// Revokes the permits now.
    pub(super) fn end(&self, slot: usize) {
        if let Some(term) = self.slots[slot].lock().term.take() {
            term.end();
            self.changed.notify_one();
        }
    }

    pub(super) fn end_all(&self) {
        (0..self.slots.len()).for_each(|slot| self.end(slot));
    }

    /// Closes every slot for good.
    pub(super) fn leave(&self) {
        self.leaving.cancel();
        (0..self.slots.len()).for_each(|slot| self.close(slot));
    }
}

/// The right to work on a cluster, for as long as it is held and not [revoked](Self::revoked).
///
/// Hold it for one piece of work: a voluntary hand-over waits until it is dropped.
#[must_use = "the right to work ends when the permit is dropped"]
pub struct Permit {
    held: Arc<HeldLeases>,
    slot: usize,
    term: Arc<Term>,
}

impl Permit {
    /// Resolves when the work must stop at once. Another process may take over after the Lease's
    /// duration less its renew deadline, 5 s by default. This runs on the local clock, whatever
    /// becomes of the renewing task.
    pub fn revoked(&self) -> impl Future<Output = ()> + Send + use<> {
        let term = self.term.clone();
        async move { term.ended().await }
    }

    /// Whether it has been [revoked](Self::revoked). That is final, even if the Lease is regained.
    pub fn is_revoked(&self) -> bool {
        self.term.ends_at().is_none()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut slot = self.held.slots[self.slot].lock();
        slot.permits -= 1;
        if slot.permits == 0 && !slot.term.as_deref().is_some_and(Term::is_open) {
            self.held.changed.notify_one();
            self.held.drained.notify_one();
        }
    }
}

debug_summary!(Permit, |it| slot = it.slot, is_revoked = it.is_revoked());
