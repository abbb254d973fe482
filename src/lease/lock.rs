//! The rules for taking, keeping and giving up one Lease.

use super::{
    api::LeaseApi,
    held::HeldLeases,
    record::{LeaseRecord, ObservedRecord},
    timing::Timing,
};
use crate::{
    client::Workspace,
    model::{Error, Result},
    wire::telemetry::count,
};
use std::sync::Arc;
use tokio::time::Instant;

/// This process, as it competes for Leases.
pub(super) struct Elector {
    pub(super) leases: LeaseApi,
    /// Random, so that no two processes are ever the same holder.
    pub(super) token: String,
    pub(super) holder: String,
    pub(super) timing: Timing,
    pub(super) held: Arc<HeldLeases>,
}

impl Elector {
    pub(super) fn new(
        workspace: &Workspace,
        namespace: &str,
        identity: Option<String>,
        timing: Timing,
        slots: usize,
    ) -> Result<Self> {
        timing.validate()?;
        let host = || std::env::var("HOSTNAME").ok().filter(|name| is_sane(name));
        let identity = identity.or_else(host).unwrap_or_else(|| "kcp-kube".into());
        if !is_sane(&identity) {
            return Err(Error::invalid(
                "an identity has 1 to 253 bytes, and no control characters",
            ));
        }
        tokio::runtime::Handle::try_current()
            .map_err(|_| Error::config("Leases must be started inside a tokio runtime"))?;
        let token = format!("{:016x}", unguessable());
        Ok(Self {
            leases: LeaseApi::new(workspace, namespace, &timing)?,
            holder: format!("{identity}_{token}"),
            token,
            timing,
            held: HeldLeases::new(slots, timing.handover),
        })
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.held.leaving.is_cancelled()
    }

    /// Creates, takes or renews. `None` if another write came first.
    pub(super) async fn claim(&self, record: &LeaseRecord) -> Result<Option<LeaseRecord>> {
        let body = record.held_by(&self.holder, self.timing.duration);
        match record.uid() {
            "" => self.leases.create(record.name(), &body).await,
            _ => self.leases.replace(record.name(), &body).await,
        }
    }
}

fn is_sane(identity: &str) -> bool {
    (1..=253).contains(&identity.len()) && !identity.contains(char::is_control)
}

/// From the operating system's randomness, which `fastrand` does not use, and a program may seed.
fn unguessable() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

/// One Lease, which stands for one slot of the [`HeldLeases`].
pub(super) struct LeaseLock {
    slot: usize,
    /// The Lease to create if there is none.
    pub(super) template: LeaseRecord,
    pub(super) observed: Option<ObservedRecord>,
    /// A Lease that we created may replace a deleted one, whose holder is unaware of that. It is
    /// neither used nor released until that holder's time has run out.
    takeover_at: Instant,
}

impl LeaseLock {
    pub(super) fn new(slot: usize, template: LeaseRecord) -> Self {
        Self {
            slot,
            template,
            observed: None,
            takeover_at: Instant::now(),
        }
    }

    pub(super) fn live_holder(&self, me: &Elector) -> Option<&str> {
        self.observed.as_ref()?.live_holder(me.timing.duration)
    }

    /// Whether others have to wait for a release that we could make.
    pub(super) fn owes_release(&self, me: &Elector) -> bool {
        self.is_mine(me) && !self.is_in_takeover_delay()
    }

    /// Takes note of what the server holds, and revokes the permits if that is not our term.
    pub(super) fn observe(&mut self, me: &Elector, record: Option<LeaseRecord>) {
        let previous = self.observed.take();
        let is_new = previous.as_ref().map(|observed| observed.record.uid())
            != record.as_ref().map(LeaseRecord::uid);
        self.observed = record.map(|record| ObservedRecord::after(previous, record));
        if is_new {
            self.takeover_at = Instant::now();
            if self.is_mine(me) {
                self.takeover_at += me.timing.duration;
            }
        }
        if is_new || !self.is_mine(me) {
            me.held.end(self.slot);
        }
    }

    /// Makes at most one write, based on a read that began at `read_at`. Returns false if another
    /// write came first.
    pub(super) async fn step(
        &mut self,
        me: &Elector,
        is_wanted: bool,
        read_at: Instant,
    ) -> Result<bool> {
        let is_wanted = is_wanted && !me.is_leaving();
        let should_claim = if !self.is_mine(me) {
            is_wanted && self.live_holder(me).is_none()
        } else if self.is_in_takeover_delay() {
            !me.is_leaving()
        } else if is_wanted && !me.held.state(self.slot).is_closing() {
            true
        } else {
            return self.hand_over(me, read_at).await;
        };
        if !should_claim {
            return Ok(true);
        }
        if !self.claim(me).await? {
            return Ok(false);
        }
        let until = read_at + me.timing.renew_deadline;
        if is_wanted && self.owes_release(me) && !me.held.extend(self.slot, until) {
            tracing::info!(lease = self.template.name(), me.holder, "acquired");
            count!("kcp_kube_lease_acquisitions_total");
            me.held.begin(self.slot, until);
        }
        Ok(true)
    }

    async fn hand_over(&mut self, me: &Elector, read_at: Instant) -> Result<bool> {
        me.held.close(self.slot);
        let state = me.held.state(self.slot);
        if state.has_permits {
            // Past revocation, work that still goes on gets the time that the Lease has left.
            if state.ends_at.is_some() && self.claim(me).await? {
                let until = read_at + me.timing.renew_deadline;
                me.held.extend(self.slot, until);
            }
            return Ok(true);
        }
        me.held.end(self.slot);
        let (name, body) = (self.template.name(), self.record().released());
        let Some(released) = me.leases.replace(name, &body).await? else {
            return Ok(false);
        };
        tracing::info!(lease = name, me.holder, "released");
        self.observe(me, Some(released));
        Ok(true)
    }

    async fn claim(&mut self, me: &Elector) -> Result<bool> {
        let Some(written) = me.claim(self.record()).await? else {
            return Ok(false);
        };
        self.observe(me, Some(written));
        Ok(true)
    }

    fn record(&self) -> &LeaseRecord {
        self.observed
            .as_ref()
            .map_or(&self.template, |observed| &observed.record)
    }

    fn is_mine(&self, me: &Elector) -> bool {
        self.record().holder() == Some(&me.holder)
    }

    fn is_in_takeover_delay(&self) -> bool {
        Instant::now() < self.takeover_at
    }
}
