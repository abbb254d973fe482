//! When a reflector whose API is not served asks for the proof of absence.

use super::options::{WatchContext, WatchOptions};
use crate::{
    model::{ClusterScope, Error, Resource},
    routing::absence::{Presence, Subject},
    wire::{
        backoff::{self, Backoff},
        list,
    },
};
use std::time::Duration;
use tokio::time::Instant;

/// While a CRD changes its versions, a server's discovery can lack it for a moment.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);
/// A read of all bindings is followed by a pause this many times as long as it took.
pub(crate) const REST_FACTOR: u32 = 20;

/// Lasts from the first answer that the API is not served until the next list.
pub(super) struct ApiRemovalCheck {
    since: Instant,
    /// Asking can cost a list of all CRDs, so it is done less and less often.
    backoff: Backoff,
    next_proof: Instant,
    next_claim_check: Instant,
    latest: Option<Presence>,
    is_unbound_claim: bool,
}

impl ApiRemovalCheck {
    pub(super) fn new(options: &WatchOptions) -> Self {
        let now = Instant::now();
        Self {
            since: now,
            // Half, so that it is due at each of the slowest, jittered polls.
            backoff: Backoff::new(options.first_backoff, options.max_backoff / 2),
            next_proof: now,
            next_claim_check: now,
            latest: None,
            is_unbound_claim: false,
        }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    /// Whether the latest proof said *gone*.
    pub(super) fn seemed_gone(&self) -> bool {
        self.latest.as_ref().is_some_and(Presence::is_gone)
    }

    /// Why the latest proof failed.
    pub(super) fn last_error(&self) -> Option<&Error> {
        match &self.latest {
            Some(Presence::Unknown(error)) => Some(error),
            _ => None,
        }
    }

    /// `None` if it is too soon to ask again. Where objects are at stake, the answer has to be *gone* twice.
    pub(super) async fn is_gone(
        &mut self,
        context: &WatchContext,
        api: Subject<'_>,
        holds_objects: bool,
    ) -> Option<bool> {
        if Instant::now() < self.next_proof {
            return None;
        }
        let presence = context.prover().presence(api).await;
        let is_gone = presence.is_gone();
        let was_gone = self.seemed_gone();
        self.latest = Some(presence);
        let is_unconfirmed = is_gone && holds_objects && !was_gone;
        self.next_proof = backoff::after(if is_unconfirmed {
            CONFIRM_AFTER
        } else {
            self.backoff.next_delay()
        });
        Some(is_gone && !is_unconfirmed)
    }

    /// Whether `resource` is served to no one because it is claimed and nobody has bound it.
    pub(super) async fn is_unbound_claim(
        &mut self,
        context: &WatchContext,
        scope: &ClusterScope,
        resource: &Resource,
    ) -> bool {
        let started = Instant::now();
        if started < self.next_claim_check {
            return self.is_unbound_claim;
        }
        let is_claimed = list::is_claimed(&context.transport, scope, resource).await;
        if is_claimed.is_ok() {
            self.next_claim_check = backoff::after(started.elapsed() * REST_FACTOR);
        }
        self.is_unbound_claim = is_claimed.unwrap_or(false)
            && context.prover().expect_ready(&scope.endpoint).await.is_ok();
        self.is_unbound_claim
    }
}
