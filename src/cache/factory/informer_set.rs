//! A factory's informers, and the subscribers who hear from all of them.

use crate::{
    cache::{
        informer::Informer,
        store::{Event, EventQueue, Subscribers},
    },
    model::{Object, Resource},
};
use std::{collections::BTreeMap, sync::Arc};

#[derive(Default)]
pub(super) struct InformerSet {
    /// By group and plural.
    pub(super) by_resource: BTreeMap<Resource, Informer>,
    subscribers: Subscribers<Event>,
    has_settled: bool,
}

impl InformerSet {
    pub(super) fn add(&mut self, informer: Informer) {
        for queue in self.subscribers.queues() {
            informer.cache().join(&queue);
        }
        self.by_resource
            .insert(informer.resource().group_resource(), informer);
    }

    pub(super) fn remove(&mut self, resource: &Resource) {
        if let Some(informer) = self.by_resource.remove(resource) {
            for queue in self.subscribers.queues() {
                informer.cache().leave(&queue);
            }
        }
    }

    pub(super) fn subscribe(&mut self) -> Arc<EventQueue<Object>> {
        let queue = EventQueue::new();
        for informer in self.by_resource.values() {
            informer.cache().join(&queue);
        }
        queue.send(self.has_settled.then_some(Event::Synced));
        self.subscribers.add(&queue);
        queue
    }

    pub(super) fn mark_settled(&mut self) {
        if !std::mem::replace(&mut self.has_settled, true) {
            self.subscribers.send(vec![Event::Synced]);
        }
    }
}
