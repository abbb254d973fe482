//! The task that reads and writes the Leases in rounds, and tells the handles how that goes.

use super::{holdings::Holdings, seat::Contender, slots::slot_of};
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
pub(super) trait Rounds: Send + 'static {
    /// Reads the Leases, and makes the writes that follow from them.
    fn round(&mut self, me: &Contender) -> impl Future<Output = Result<Round>> + Send;
}

pub(super) struct Round {
    /// The leader, or the members.
    pub(super) peers: Vec<String>,
    pub(super) owes_release: bool,
}

#[derive(Clone, Default)]
pub(super) struct Report {
    pub(super) state: State,
    pub(super) peers: Vec<String>,
    /// How leaving went, once it is over.
    pub(super) left: Option<Result<()>>,
}

pub(super) struct Driver {
    pub(super) me: Contender,
    pub(super) filter: ClusterFilter,
    pub(super) report: watch::Sender<Report>,
}

impl Driver {
    pub(super) async fn run(self, rounds: impl Rounds) {
        let left = tokio::select! {
            left = self.compete(rounds) => left,
            never = self.announce() => match never {},
        };
        self.me.holdings.end_all();
        // Work that ignores its revocation keeps its objects.
        self.filter.set(keeps(kept_slots(&self.me.holdings)));
        self.report.send_modify(|report| {
            report.state = State::Waiting("this process has given up its Leases".into());
            report.peers.clear();
            report.left = Some(left);
        });
    }

    async fn compete(&self, mut rounds: impl Rounds) -> Result<()> {
        let (holdings, timing) = (&self.me.holdings, self.me.timing);
        let mut give_up_at = None;
        loop {
            let (started, is_leaving) = (Instant::now(), self.me.is_leaving());
            let round = rounds.round(&self.me).await;
            self.tell(&round);
            if is_leaving {
                let limit = started + timing.handover + timing.duration;
                let is_late = Instant::now() >= *give_up_at.get_or_insert(limit);
                let is_busy = holdings.standings().any(|slot| slot.has_permits);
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
                () = holdings.drained.notified() => {}
                () = holdings.leaving.cancelled(), if !is_leaving => {}
            }
        }
    }

    fn tell(&self, round: &Result<Round>) {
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
        self.report.send_if_modified(|report| {
            let is_news = report.state.to_string() != state.to_string();
            if let (true, Err(error)) = (is_news, round) {
                tracing::warn!(%error, "a Lease request failed, and is tried again");
            }
            report.state = state;
            match round {
                Ok(round) if round.peers != report.peers => report.peers.clone_from(&round.peers),
                _ => return is_news,
            }
            true
        });
    }

    /// Keeps the filter and the subscribers up with the holdings, even while a request hangs.
    async fn announce(&self) -> std::convert::Infallible {
        let holdings = &self.me.holdings;
        let (mut kept, mut open) = (kept_slots(holdings), Vec::new());
        loop {
            // First, so that a term which ends during this pass causes another.
            let next_end = holdings.standings().filter_map(|slot| slot.ends_at).min();
            let now_kept = kept_slots(holdings);
            if now_kept != kept {
                kept = now_kept;
                self.filter.set(keeps(kept.clone()));
            }
            let now_open = Vec::from_iter(holdings.standings().map(|slot| slot.open_term));
            if now_open != open {
                open = now_open;
                self.report.send_modify(|_| {});
            }
            tokio::select! {
                () = holdings.changed.notified() => {}
                () = sleep_until(next_end.unwrap_or_else(|| backoff::after(Duration::MAX))) => {}
            }
        }
    }
}

fn kept_slots(holdings: &Holdings) -> Arc<[bool]> {
    let slots = holdings.standings();
    slots
        .map(|slot| slot.ends_at.is_some() || slot.has_permits)
        .collect()
}

fn keeps(slots: Arc<[bool]>) -> impl Fn(&ClusterName) -> bool + Send + Sync {
    move |cluster| slots[slot_of(cluster, slots.len())]
}

fn not_released(is_busy: bool) -> Error {
    let why = match is_busy {
        true => "a revoked Permit was never dropped",
        false => "other writers kept changing it",
    };
    let message = format!("a Lease was left to expire, because {why}");
    Error::new(ErrorKind::Timeout, message)
}
