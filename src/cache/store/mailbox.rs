//! One subscriber's queue. It never makes the sender wait, and stays in proportion to the store.

use super::event::Event;
use crate::model::Item;
use hashbrown::{HashMap, hash_map::Entry};
use parking_lot::Mutex;
use std::{
    collections::VecDeque,
    task::{Context, Poll, Waker},
};

/// A subscriber may be this far behind and still get every single event.
const EXACT_BACKLOG: usize = 4096;
const IDLE_CAPACITY: usize = 256;

pub(crate) struct Mailbox<T>(Mutex<Inner<T>>);

struct Inner<T> {
    queue: VecDeque<Event<T>>,
    /// The length past which events are merged.
    merge_above: usize,
    waker: Option<Waker>,
}

/// Whatever fills a mailbox. Holding it keeps the events coming.
pub(crate) trait Publisher<T>: Send + Sync {
    /// Sends every object again, as `Resync`.
    fn resync(&self, mailbox: &Mailbox<T>);
}

impl<T: Item> Mailbox<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Inner {
            queue: VecDeque::new(),
            merge_above: EXACT_BACKLOG,
            waker: None,
        }))
    }

    pub(crate) fn send(&self, events: impl Iterator<Item = Event<T>>) {
        let mut inner = self.0.lock();
        let was_behind = inner.queue.len() > EXACT_BACKLOG;
        if inner.queue.is_empty() {
            // Takes over the sender's buffer, which for a list is as long as the store.
            inner.queue = events.collect();
        } else {
            inner.queue.extend(events);
        }
        if inner.queue.len() > inner.merge_above {
            // A list arrives as one long batch, which has nothing to merge.
            if was_behind {
                inner.queue = merged(std::mem::take(&mut inner.queue));
            }
            inner.merge_above = EXACT_BACKLOG.max(2 * inner.queue.len());
        }
        let waker = inner.waker.take();
        drop(inner);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn poll_next(&self, context: &mut Context<'_>) -> Poll<Event<T>> {
        let mut inner = self.0.lock();
        let event = inner.queue.pop_front();
        if inner.queue.is_empty() {
            inner.queue.shrink_to(IDLE_CAPACITY);
            inner.merge_above = EXACT_BACKLOG;
        }
        if event.is_none() {
            inner.waker = Some(context.waker().clone());
        }
        event.map_or(Poll::Pending, Poll::Ready)
    }
}

/// At most a deletion and one other event for each key, each in the place of its first part.
fn merged<T: Item>(events: VecDeque<Event<T>>) -> VecDeque<Event<T>> {
    let mut slots: Vec<Option<Event<T>>> = Vec::new();
    let mut newest = HashMap::new();
    for event in events {
        let Some(object) = event.object().map(AsRef::as_ref) else {
            slots.push(Some(event));
            continue;
        };
        match newest.entry(object.key()) {
            Entry::Vacant(vacant) => {
                if !matches!(event, Event::Deleted(_)) {
                    vacant.insert(slots.len());
                }
                slots.push(Some(event));
            }
            Entry::Occupied(occupied) => {
                let slot = &mut slots[*occupied.get()];
                *slot = slot.take().and_then(|first| first.merge(event));
                if matches!(slot, None | Some(Event::Deleted(_))) {
                    occupied.remove();
                }
            }
        }
    }
    slots.into_iter().flatten().collect()
}
