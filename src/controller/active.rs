//! Which clusters a controller may work on now.

use super::{
    health::Health,
    spec::ControllerSpec,
    trigger::{StreamedChange, TriggerSource},
};
use crate::{
    cache::watch::State,
    lease::{Ownership, Permit},
    model::{ClusterName, Endpoint, Error, ErrorKind, Key},
};
use hashbrown::{HashMap, HashSet};
use std::sync::Arc;

/// `missed` may grow by this much before clusters that no longer exist are weeded out.
const MISSED_SLACK: usize = 1024;

pub(super) struct ActiveClusters {
    sources: Vec<Arc<dyn TriggerSource>>,
    ownership: Option<Ownership>,
    /// `None` if engagement does not matter.
    pub(super) engaged: Option<HashSet<ClusterName>>,
    /// Clusters whose informer keys were dropped. The stores can give them again, so a standby
    /// needs no queue.
    missed: HashSet<ClusterName>,
    missed_limit: usize,
    /// Where streams show each cluster, and how many of its objects.
    streamed: HashMap<ClusterName, (Endpoint, usize)>,
}

/// Held while a cluster is worked on. Without an ownership, none is needed.
pub(super) type WorkPermit = Option<Permit>;

impl ActiveClusters {
    pub(super) fn new(spec: &ControllerSpec) -> Self {
        Self {
            sources: spec.sources.clone(),
            ownership: spec.ownership.clone(),
            engaged: spec.clusters.is_some().then(HashSet::new),
            missed: HashSet::new(),
            missed_limit: MISSED_SLACK,
            streamed: HashMap::new(),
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

    /// The keys that were dropped of clusters that have become active since.
    pub(super) fn recover(&mut self) -> Vec<Key> {
        if self.missed.len() < self.missed_limit
            && !self.missed.iter().any(|cluster| self.contains(cluster))
        {
            return Vec::new();
        }
        let missed = std::mem::take(&mut self.missed);
        let mut keys = Vec::from_iter(
            self.sources
                .iter()
                .flat_map(|source| source.keys_in(&missed)),
        );
        keys.retain(|key| self.admit(key.cluster()));
        self.missed_limit = 2 * self.missed.len() + MISSED_SLACK;
        keys
    }

    /// Whether a store lacks objects of the cluster because it is, or was, another replica's.
    pub(super) fn is_filtered_out(&self, cluster: &ClusterName) -> bool {
        self.ownership.is_some()
            && self
                .sources
                .iter()
                .any(|source| source.filters_out(cluster))
    }

    /// Whether the primary store's loss of an object may be just the share moving.
    pub(super) fn is_eviction(&self, cluster: &ClusterName) -> bool {
        self.ownership.is_some()
            && self
                .sources
                .first()
                .is_some_and(|primary| primary.filters_out(cluster))
    }

    pub(super) fn permit(&self, cluster: &ClusterName) -> Option<WorkPermit> {
        match &self.ownership {
            Some(ownership) => ownership.permit_key(cluster).map(Some),
            None => Some(None),
        }
    }

    /// A permit, if the cluster is active and every store has its objects.
    pub(super) fn permit_to_reconcile(&self, cluster: &ClusterName) -> Option<WorkPermit> {
        // Taken first, as it keeps the cluster in the stores.
        let permit = self.permit(cluster)?;
        let endpoint = self.stored_endpoint(cluster);
        let is_listed = self
            .sources
            .iter()
            .all(|source| source.covers(endpoint.as_ref()));
        (is_listed && self.contains(cluster) && !self.is_filtered_out(cluster)).then_some(permit)
    }

    fn stored_endpoint(&self, cluster: &ClusterName) -> Option<Endpoint> {
        self.sources
            .iter()
            .find_map(|source| source.endpoint_of(cluster))
    }

    pub(super) fn endpoint_of(&self, cluster: &ClusterName) -> Option<Endpoint> {
        self.stored_endpoint(cluster)
            .or_else(|| Some(self.streamed.get(cluster)?.0.clone()))
    }

    pub(super) fn observe(&mut self, change: &StreamedChange) {
        match change {
            StreamedChange::Added(object) | StreamedChange::Modified(object) => {
                let others = self
                    .streamed
                    .get(object.cluster())
                    .map_or(0, |(_, objects)| *objects);
                let objects = others + usize::from(matches!(change, StreamedChange::Added(_)));
                self.streamed.insert(
                    object.cluster().clone(),
                    (object.endpoint().clone(), objects),
                );
            }
            StreamedChange::Deleted(key) => {
                if let Some((cluster, (endpoint, objects @ 2..))) =
                    self.streamed.remove_entry(key.cluster())
                {
                    self.streamed.insert(cluster, (endpoint, objects - 1));
                }
            }
            StreamedChange::None => {}
        }
    }

    /// Names an API that was never served, if that keeps keys of ours among the `parked` waiting.
    pub(super) fn unserved<'a>(
        &self,
        mut parked: impl Iterator<Item = &'a ClusterName>,
    ) -> Option<Error> {
        parked.find(|cluster| self.contains(cluster))?;
        self.sources.iter().find_map(|source| {
            let (status, resource) = (source.status(), source.resource());
            let State::Waiting(reason) = status.state() else {
                return None;
            };
            let message = format!("keys are held back until {resource} is served: {reason}");
            (!status.has_synced()).then(|| Error::new(ErrorKind::NotServed, message))
        })
    }

    /// Whether an informer's first list is refused everywhere, which soon ends the controller.
    pub(super) fn is_refused(&self) -> bool {
        self.sources
            .iter()
            .any(|source| source.status().total_refusal().is_some())
    }

    pub(super) fn health(&self) -> Health {
        let informers = self
            .sources
            .iter()
            .map(|source| Health::from(&source.status()));
        let leases = self.ownership.iter().map(Health::of_leases);
        Health::worst(informers.chain(leases))
    }
}
