//! The engaged clusters, and what each subscriber has yet to hear of them.

use super::cluster::{Cluster, ClusterEvent};
use crate::model::{ClusterName, Error};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Roster {
    pub(super) engaged: BTreeMap<ClusterName, Cluster>,
    /// Whether `engaged` reflected a current list from every endpoint when it was last updated.
    pub(super) is_fresh: bool,
    /// Engaged clusters that may have left, and why that is unknown.
    pub(super) unconfirmed: BTreeMap<ClusterName, Error>,
    subscribers: Vec<Weak<Inbox>>,
}

impl Roster {
    pub(super) fn engage(&mut self, cluster: Cluster) {
        self.unconfirmed.remove(cluster.name());
        match self.engaged.insert(cluster.name().clone(), cluster.clone()) {
            None => self.publish(&ClusterEvent::Engaged(cluster)),
            Some(old)
                if old.path != cluster.path
                    || old.workspace.endpoint() != cluster.workspace.endpoint() =>
            {
                self.publish(&ClusterEvent::Changed(cluster));
            }
            Some(_) => {}
        }
    }

    pub(super) fn remove(&mut self, name: &ClusterName, event: fn(Cluster) -> ClusterEvent) {
        self.unconfirmed.remove(name);
        if let Some(cluster) = self.engaged.remove(name) {
            self.publish(&event(cluster));
        }
    }

    pub(super) fn subscribe(&mut self) -> Arc<Inbox> {
        let inbox = Arc::new(Inbox::default());
        for cluster in self.engaged.values() {
            inbox.send(ClusterEvent::Engaged(cluster.clone()));
        }
        self.subscribers.retain(|other| other.strong_count() > 0);
        self.subscribers.push(Arc::downgrade(&inbox));
        inbox
    }

    fn publish(&self, event: &ClusterEvent) {
        for inbox in self.subscribers.iter().filter_map(Weak::upgrade) {
            inbox.send(event.clone());
        }
    }
}

/// At most two events for each cluster: that it left, and what it is now.
#[derive(Default)]
pub(super) struct Inbox {
    unread: Mutex<BTreeMap<ClusterName, Vec<ClusterEvent>>>,
    sent: Notify,
}

impl Inbox {
    fn send(&self, event: ClusterEvent) {
        use ClusterEvent::*;
        let (mut unread, name) = (self.unread.lock(), event.cluster().name().clone());
        let events = unread.entry(name.clone()).or_default();
        match (
            events.pop_if(|last| matches!(last, Engaged(_) | Changed(_))),
            event,
        ) {
            (Some(Engaged(_)), Changed(cluster)) => events.push(Engaged(cluster)),
            (Some(Engaged(_)), _) => {}
            (_, event) => events.push(event),
        }
        if events.is_empty() {
            unread.remove(&name);
        }
        self.sent.notify_one();
    }

    /// The unread events of one cluster.
    pub(super) async fn next(&self) -> Vec<ClusterEvent> {
        loop {
            if let Some((_, events)) = self.unread.lock().pop_first() {
                return events;
            }
            self.sent.notified().await;
        }
    }
}
