//! Which clusters a controller may work on now.

use super::{health::Health, trigger::Input};
use crate::{
    lease::{Ownership, Permit},
    model::{ClusterName, Key},
};
use hashbrown::HashSet;
use std::sync::Arc;

/// `missed` may grow by this much before clusters that no longer exist are weeded out.
const MISSED_SLACK: usize = 1024;

pub(super) struct Scope {
    inputs: Vec<Arc<dyn Input>>,
    ownership: Option<Ownership>,
    /// `None` if engagement does not matter.
    pub(super) engaged: Option<HashSet<ClusterName>>,
    /// Clusters whose informer keys were dropped. The stores can give them again, so a standby
    /// needs no queue.
    missed: HashSet<ClusterName>,
    missed_limit: usize,
}

/// The right to work on a cluster, for as long as it is held.
pub(super) struct Pass(Option<Permit>);

impl Pass {
    pub(super) async fn revoked(&self) {
        match &self.0 {
            Some(permit) => permit.revoked().await,
            None => std::future::pending().await,
        }
    }
}

impl Scope {
    pub(super) fn new(
        inputs: Vec<Arc<dyn Input>>,
        ownership: Option<Ownership>,
        engages: bool,
    ) -> Self {
        Self {
            inputs,
            ownership,
            engaged: engages.then(HashSet::new),
            missed: HashSet::new(),
            missed_limit: MISSED_SLACK,
        }
    }

    pub(super) fn owns(&self, cluster: &ClusterName) -> bool {
        self.ownership
            .as_ref()
            .is_none_or(|ownership| ownership.owns_key(cluster))
    }

    pub(super) fn contains(&self, cluster: &ClusterName) -> bool {
        self.engaged
            .as_ref()
            .is_none_or(|engaged| engaged.contains(cluster))
            && self.owns(cluster)
    }

    /// Whether to queue an informer's key. If not, [`recover`](Self::recover) makes up for it.
    pub(super) fn admit(&mut self, cluster: &ClusterName) -> bool {
        let is_ours = self.contains(cluster);
        if !is_ours {
            self.missed.get_or_insert_with(cluster, ClusterName::clone);
        }
        is_ours
    }

    /// The keys that were dropped of clusters that have come into scope since.
    pub(super) fn recover(&mut self) -> Vec<Key> {
        if self.missed.len() < self.missed_limit
            && !self.missed.iter().any(|cluster| self.contains(cluster))
        {
            return Vec::new();
        }
        let missed = std::mem::take(&mut self.missed);
        let mut keys = Vec::from_iter(self.inputs.iter().flat_map(|input| input.keys_in(&missed)));
        keys.retain(|key| self.admit(key.cluster()));
        self.missed_limit = 2 * self.missed.len() + MISSED_SLACK;
        keys
    }

    /// Whether a store lacks objects of the cluster because it is, or was, another replica's.
    pub(super) fn is_filtered_out(&self, cluster: &ClusterName) -> bool {
        self.ownership.is_some() && self.inputs.iter().any(|input| input.filters_out(cluster))
    }

    /// Whether the primary store's loss of an object may be just the share moving.
    pub(super) fn is_eviction(&self, cluster: &ClusterName) -> bool {
        self.ownership.is_some()
            && self
                .inputs
                .first()
                .is_some_and(|primary| primary.filters_out(cluster))
    }

    pub(super) fn pass(&self, cluster: &ClusterName) -> Option<Pass> {
        match &self.ownership {
            Some(ownership) => ownership
                .permit_key(cluster)
                .map(|permit| Pass(Some(permit))),
            None => Some(Pass(None)),
        }
    }

    /// A pass, if the cluster is in scope and every store has its objects.
    pub(super) fn pass_to_reconcile(&self, cluster: &ClusterName) -> Option<Pass> {
        // Taken first, as it keeps the cluster in the stores.
        let pass = self.pass(cluster)?;
        let endpoint = self
            .inputs
            .iter()
            .find_map(|input| input.endpoint_of(cluster));
        let is_listed = self
            .inputs
            .iter()
            .all(|input| input.status().covers(endpoint.as_ref()));
        (is_listed && self.contains(cluster) && !self.is_filtered_out(cluster)).then_some(pass)
    }

    pub(super) fn health(&self) -> Health {
        let informers = self
            .inputs
            .iter()
            .map(|input| Health::from(&input.status()));
        let leases = self
            .ownership
            .iter()
            .map(|ownership| Health::of_leases(ownership.state()));
        Health::worst(informers.chain(leases))
    }
}
