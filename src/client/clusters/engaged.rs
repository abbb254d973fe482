//! The engaged clusters, and what each subscriber has yet to hear of them.

use super::cluster::{Cluster, ClusterEvent};
use crate::{
    cache::store::{Merge, SubscriberQueue, Subscribers},
    model::{ClusterName, Error},
};
use std::{collections::BTreeMap, sync::Arc};

#[derive(Default)]
pub(super) struct EngagedClusters {
    pub(super) by_name: BTreeMap<ClusterName, Cluster>,
    /// Whether `by_name` reflected a current list from every endpoint when it was last updated.
    pub(super) is_fresh: bool,
    /// Engaged clusters that may have left, and why that is unknown.
    pub(super) unconfirmed: BTreeMap<ClusterName, Error>,
    subscribers: Subscribers<ClusterEvent>,
}

impl EngagedClusters {
    pub(super) fn engage(&mut self, cluster: Cluster) {
        self.unconfirmed.remove(cluster.name());
        match self.by_name.insert(cluster.name().clone(), cluster.clone()) {
            None => self.subscribers.send(vec![ClusterEvent::Engaged(cluster)]),
            Some(old)
                if old.path != cluster.path
                    || old.workspace.endpoint() != cluster.workspace.endpoint() =>
            {
                self.subscribers.send(vec![ClusterEvent::Changed(cluster)]);
            }
            Some(_) => {}
        }
    }

    pub(super) fn remove(&mut self, name: &ClusterName, event: fn(Cluster) -> ClusterEvent) {
        self.unconfirmed.remove(name);
        if let Some(cluster) = self.by_name.remove(name) {
            self.subscribers.send(vec![event(cluster)]);
        }
    }

    pub(super) fn subscribe(&mut self) -> Arc<SubscriberQueue<ClusterEvent>> {
        let queue = SubscriberQueue::new();
        queue.send(self.by_name.values().cloned().map(ClusterEvent::Engaged));
        self.subscribers.add(&queue);
        queue
    }
}

impl Merge for ClusterEvent {
    type Key = ClusterName;
    const ALWAYS: bool = true;

    fn key(&self) -> Option<ClusterName> {
        Some(self.cluster().name().clone())
    }

    fn is_removal(&self) -> bool {
        matches!(self, Self::Disengaged(_) | Self::Released(_))
    }

    fn merge(self, next: Self) -> Option<Self> {
        match (self, next) {
            (Self::Engaged(_), Self::Changed(cluster)) => Some(Self::Engaged(cluster)),
            (Self::Engaged(_), _) => None,
            (_, next) => Some(next),
        }
    }
}
