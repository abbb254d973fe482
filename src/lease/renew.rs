//! The task that reads and writes the Leases in rounds, and tells the handles how that goes.

use super::{held::HeldLeases, lock::Elector, slots::slot_of};
use crate::{
    cache::watch::{ClusterFilter, State},
    model::{ClusterName, Error, ErrorKind, Result},
    wire::{backoff, telemetry::count},
};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// What an election and a split do differently.
pub(super) trait LeaseStrategy: Send + 'static {
    /// Reads the Leases, and makes the writes that follow from them.
    fn round(&mut self, me: &Elector) -> impl Future<Output = Result<RoundResult>> + Send;
}

pub(super) struct RoundResult {
    /// The leader, or the members.
    pub(super) peers: Vec<String>,
    pub(super) owes_release: bool,
}

#[derive(Clone, Default)]
pub(super) struct ElectorStatus {
    pub(super) state: State,
    pub(super) peers: Vec<String>,
    /// How leaving went, once it is over.
    pub(super) left: Option<Result<()>>,
}

pub(super) struct RenewLoop {
    pub(super) me: Elector,
    pub(super) filter: ClusterFilter,
    pub(super) status: watch::Sender<ElectorStatus>,
}

impl RenewLoop {
    pub(super) async fn run(self, strategy: impl LeaseStrategy) {
        let left = tokio::select! {
            left = self.compete(strategy) => left,
            never = self.publish_changes() => match never {},
        };
        self.me.held.end_all();
        // Work that ignores its revocation keeps its objects.
        self.filter.set(keeps(kept_slots(&self.me.held)));
        self.status.send_modify(|status| {
            status.state = State::Waiting("this process has given up its Leases".into());
            status.peers.clear();
            status.left = Some(left);
        });
    }

    async fn compete(&self, mut strategy: impl LeaseStrategy) -> Result<()> {
        let (held, timing) = (&self.me.held, self.me.timing);
        let mut give_up_at = None;
        loop {
            let (started, is_leaving) = (Instant::now(), self.me.is_leaving());
            let round = strategy.round(&self.me).await;
            self.publish_round(&round);
            if is_leaving {
                let limit = started + timing.handover + timing.duration;
                let is_late = Instant::now() >= *give_up_at.get_or_insert(limit);
                let is_busy = held.states().any(|slot| slot.has_permits);
                match round {
                    Ok(round) if !round.owes_release => return Ok(()),
                    Ok(_) if is_late => return Err(not_released(is_busy)),
                    Err(error) if is_late || !is_busy => {
                        return Err(error.hint("others take over when the Lease expires"));
                    }
                    _ => {}
                }
            }
            // Up to a tenth early, so that processes that started together part ways.
            let period = timing.retry_period / 5 * 4 + backoff::jitter(timing.retry_period / 5);
            tokio::select! {
                () = sleep_until(started + period) => {}
                () = held.drained.notified() => {}
                () = held.leaving.cancelled(), if !is_leaving => {}
            }
        }
    }

    fn publish_round(&self, round: &Result<RoundResult>) {
        let state = match round {
            Ok(_) => State::Synced,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotServed) => {
                State::Waiting(error.to_string())
            }
            Err(error) => State::Failing(error.clone()),
        };
        if round.is_err() {
            count!("kcp_kube_lease_failures_total");
        }
        self.status.send_if_modified(|status| {
            let is_news = status.state.to_string() != state.to_string();
            if is_news && let Err(error) = round {
                tracing::warn!(%error, "a Lease request failed, and is tried again");
            }
            status.state = state;
            match round {
                Ok(round) if round.peers != status.peers => status.peers.clone_from(&round.peers),
                _ => return is_news,
            }
            true
        });
    }

    /// Keeps the filter and the subscribers up with what is held, even while a request hangs.
    async fn publish_changes(&self) -> std::convert::Infallible {
        let held = &self.me.held;
        let (mut kept, mut open) = (kept_slots(held), Vec::new());
        loop {
            // First, so that a term which ends during this pass causes another.
            let next_end = held.states().filter_map(|slot| slot.ends_at).min();
            let now_kept = kept_slots(held);
            if now_kept != kept {
                kept = now_kept;
                self.filter.set(keeps(kept.clone()));
            }
            let now_open = Vec::from_iter(held.states().map(|slot| slot.open_term));
            if now_open != open {
                open = now_open;
                self.status.send_modify(|_| {});
            }
            tokio::select! {
                () = held.changed.notified() => {}
                () = sleep_until(next_end.unwrap_or_else(|| backoff::after(Duration::MAX))) => {}
            }
        }
    }
}

fn kept_slots(held: &HeldLeases) -> Arc<[bool]> {
    let slots = held.states();
    slots
        .map(|slot| slot.ends_at.is_some() || slot.has_permits)
        .collect()
}

fn keeps(slots: Arc<[bool]>) -> impl Fn(&ClusterName) -> bool + Send + Sync {
    move |cluster| slots[slot_of(cluster, slots.len())]
}

fn not_released(is_busy: bool) -> Error {
    let why = if is_busy {
        "a revoked Permit was never dropped"
    } else {
        "other writers kept changing it"
    };
    let message = format!("a Lease was left to expire, because {why}");
    Error::new(ErrorKind::Timeout, message)
}
