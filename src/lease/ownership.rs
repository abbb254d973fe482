use super::{
    held::{HeldLeases, Permit},
    lock::Elector,
    renew::{ElectorStatus, LeaseStrategy, RenewLoop},
};
use crate::{
    cache::watch::{ClusterFilter, State},
    model::{ClusterName, Error, Result},
};
use futures_util::{Stream, StreamExt, stream};
use std::sync::{Arc, Once};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

/// Which clusters this process may work on, from an [`Election`](super::Election) or a
/// [`Split`](super::Split).
///
/// Clones are cheap. When the last one is dropped, the Leases are [released](Self::release) in
/// the background.
#[derive(Clone)]
pub struct Ownership(pub(super) Arc<OwnershipInner>);

pub(super) struct OwnershipInner {
    pub(super) held: Arc<HeldLeases>,
    pub(super) status: watch::Receiver<ElectorStatus>,
    holder: String,
    filter: ClusterFilter,
    warned_of_path: Once,
}

impl Drop for OwnershipInner {
    fn drop(&mut self) {
        self.held.leave();
    }
}

impl Ownership {
    pub(super) fn start(me: Elector, strategy: impl LeaseStrategy) -> Self {
        let (status, receiver) = watch::channel(ElectorStatus::default());
        let filter = ClusterFilter::new(|_| false);
        let inner = OwnershipInner {
            held: me.held.clone(),
            status: receiver,
            holder: me.holder.clone(),
            filter: filter.clone(),
            warned_of_path: Once::new(),
        };
        tokio::spawn(RenewLoop { me, filter, status }.run(strategy));
        Self(Arc::new(inner))
    }

    /// The right to work on `cluster`, or `None` if it is not ours now. This does no I/O, and is
    /// judged by the monotonic clock at the call.
    ///
    /// A [`Split`](super::Split) gives none for a workspace path, whose slot is not that of its
    /// cluster: [resolve](crate::Workspace::resolve) the path first.
    pub fn permit(&self, cluster: &ClusterName) -> Option<Permit> {
        self.has_slot(cluster).then(|| self.permit_key(cluster))?
    }

    /// Whether [`permit`](Self::permit) would give one now.
    pub fn owns(&self, cluster: &ClusterName) -> bool {
        self.has_slot(cluster) && self.owns_key(cluster)
    }

    fn has_slot(&self, cluster: &ClusterName) -> bool {
        if !cluster.is_path() || self.0.held.has_one_slot() {
            return true;
        }
        self.0.warned_of_path.call_once(|| {
            tracing::warn!(%cluster, "a workspace path is in no slot; resolve it to its cluster's name");
        });
        false
    }

    /// For the cluster as a controller's keys spell it. An informer opened by path has that path in
    /// its keys on every replica, so they all agree on the slot, as its cluster filter does.
    pub(crate) fn permit_key(&self, cluster: &ClusterName) -> Option<Permit> {
        self.0.held.permit(self.0.held.slot_of(cluster))
    }

    pub(crate) fn owns_key(&self, cluster: &ClusterName) -> bool {
        let slot = self.0.held.slot_of(cluster);
        self.0.held.state(slot).open_term.is_some()
    }

    /// Yields at once, and again whenever the clusters owned or the [`state`](Self::state) may
    /// have changed; a slow reader gets one item for many changes. It never ends, and does not
    /// keep the Leases held.
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        let changes = WatchStream::new(self.0.status.clone());
        changes.map(drop).chain(stream::pending())
    }

    /// For [`Client::with_cluster_filter`](crate::Client::with_cluster_filter), so that informers
    /// store only this process's share. A cluster stays until its last permit is dropped.
    ///
    /// The objects of a newly owned cluster arrive with the next list, so after its first permit.
    pub fn cluster_filter(&self) -> ClusterFilter {
        self.0.filter.clone()
    }

    /// How the latest round of Lease requests went: `Synced` whether or not anything is owned,
    /// `Waiting` for a missing namespace or workspace, or `Failing`. It keeps trying until it is
    /// released.
    pub fn state(&self) -> State {
        self.0.status.borrow().state.clone()
    }

    /// Waits until a round of Lease requests has worked. Fails on what waiting cannot cure, such
    /// as 403 or a disagreement on the number of slots.
    pub async fn synced(&self) -> Result<()> {
        self.until(|| self.state().is_synced().then_some(())).await
    }

    /// This process as it appears in a Lease's `holderIdentity`.
    pub fn holder(&self) -> &str {
        &self.0.holder
    }

    /// Gives up everything for good, for all clones. No new permits are given out; each Lease is
    /// released once its permits are dropped, and they are revoked after the
    /// [hand-over time](super::Timing::handover). That goes on if this future is dropped.
    ///
    /// After an error, others take over when the Lease expires.
    pub async fn release(&self) -> Result<()> {
        self.0.held.leave();
        released(self.0.status.clone()).await
    }

    /// Drops this clone, and if it was the last, waits for the release that follows.
    pub(crate) async fn release_if_last(self) -> Result<()> {
        match Arc::into_inner(self.0).map(|last| last.status.clone()) {
            Some(status) => released(status).await,
            None => Ok(()),
        }
    }

    pub(crate) fn is_released(&self) -> bool {
        self.0.held.leaving.is_cancelled()
    }

    /// Runs `check` after each change until it gives a value, or waiting is pointless.
    pub(super) async fn until<T>(&self, check: impl Fn() -> Option<T>) -> Result<T> {
        let mut status = self.0.status.clone();
        loop {
            let state = status.borrow_and_update().state.clone();
            if let Some(found) = check() {
                return Ok(found);
            }
            if let Some(error) = state.error().filter(|error| !error.is_retryable()) {
                return Err(error.clone());
            }
            if self.is_released() || status.changed().await.is_err() {
                return Err(stopped());
            }
        }
    }
}

async fn released(mut status: watch::Receiver<ElectorStatus>) -> Result<()> {
    let over = status.wait_for(|status| status.left.is_some()).await;
    let left = over.ok().and_then(|status| status.left.clone());
    left.unwrap_or_else(|| Err(stopped()))
}

fn stopped() -> Error {
    let message = "this process no longer competes for its Leases; start again to rejoin";
    Error::config(message)
}

debug_summary!(Ownership, |it| holder = it.0.holder, state = it.state());
