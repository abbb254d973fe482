//! A factory's informers, and the subscribers who hear from all of them.

use crate::{
    cache::{
        informer::Informer,
        store::{Event, Mailbox},
    },
    model::{Object, Resource},
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

#[derive(Default)]
pub(super) struct Fleet {
    /// By group and plural.
    pub(super) informers: BTreeMap<Resource, Informer>,
    subscribers: Vec<Weak<Mailbox<Object>>>,
    has_settled: bool,
}

impl Fleet {
    pub(super) fn add(&mut self, informer: Informer) {
        self.mailboxes()
            .for_each(|mailbox| informer.cache().join(&mailbox));
        self.informers
            .insert(informer.resource().group_resource(), informer);
    }

    pub(super) fn remove(&mut self, resource: &Resource) {
        if let Some(informer) = self.informers.remove(resource) {
            self.mailboxes()
                .for_each(|mailbox| informer.cache().leave(&mailbox));
        }
    }

    pub(super) fn subscribe(&mut self) -> Arc<Mailbox<Object>> {
        let mailbox = Arc::new(Mailbox::new());
        self.informers
            .values()
            .for_each(|informer| informer.cache().join(&mailbox));
        mailbox.send(self.has_settled.then_some(Event::Synced).into_iter());
        self.subscribers
            .retain(|subscriber| subscriber.strong_count() > 0);
        self.subscribers.push(Arc::downgrade(&mailbox));
        mailbox
    }

    pub(super) fn mark_settled(&mut self) {
        if !std::mem::replace(&mut self.has_settled, true) {
            self.mailboxes()
                .for_each(|mailbox| mailbox.send([Event::Synced].into_iter()));
        }
    }

    fn mailboxes(&self) -> impl Iterator<Item = Arc<Mailbox<Object>>> {
        self.subscribers.iter().filter_map(Weak::upgrade)
    }
}
