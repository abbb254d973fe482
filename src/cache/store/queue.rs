//! One subscriber's queue. It never makes the sender wait, and stays in proportion to the state.

use hashbrown::{HashMap, hash_map::Entry};
use parking_lot::Mutex;
use std::{
    collections::VecDeque,
    hash::Hash,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

/// A subscriber may be this far behind and still get every single event.
const EXACT_BACKLOG: usize = 4096;
const IDLE_CAPACITY: usize = 256;

/// An event that can be combined with a later one of the same key.
pub(crate) trait Merge: Clone {
    type Key: Hash + Eq;
    /// Whether unread events are merged even while there are few.
    const ALWAYS: bool;

    fn key(&self) -> Option<Self::Key>;

    /// A removal is merged with nothing that follows it.
    fn is_removal(&self) -> bool;

    /// One event that does what `self` and then `next` do; `None` if that is nothing.
    fn merge(self, next: Self) -> Option<Self>;
}

pub(crate) struct SubscriberQueue<E>(Mutex<Inner<E>>);

struct Inner<E> {
    queue: VecDeque<E>,
    /// The length past which events are merged.
    merge_above: usize,
    is_merged: bool,
    waker: Option<Waker>,
}

impl<E: Merge> SubscriberQueue<E> {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Inner {
            queue: VecDeque::new(),
            merge_above: EXACT_BACKLOG,
            is_merged: true,
            waker: None,
        })))
    }

    pub(crate) fn send(&self, events: impl IntoIterator<Item = E>) {
        let mut inner = self.0.lock();
        let was_behind = inner.queue.len() > EXACT_BACKLOG;
        inner.is_merged = inner.queue.is_empty();
        if inner.queue.is_empty() {
            // Takes over the sender's buffer, which for a list is as long as the store.
            inner.queue = events.into_iter().collect();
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
        if let Some(waker) = inner.waker.take() {
            drop(inner);
            waker.wake();
        }
    }

    pub(crate) fn poll_next(&self, context: &mut Context<'_>) -> Poll<E> {
        let mut inner = self.0.lock();
        if E::ALWAYS && !std::mem::replace(&mut inner.is_merged, true) {
            inner.queue = merged(std::mem::take(&mut inner.queue));
        }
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

/// At most a removal and one other event for each key, each in the place of its first part.
fn merged<E: Merge>(events: VecDeque<E>) -> VecDeque<E> {
    let mut slots: Vec<Option<E>> = Vec::new();
    let mut newest = HashMap::new();
    for event in events {
        match event.key().map(|key| newest.entry(key)) {
            Some(Entry::Occupied(occupied)) => {
                let slot: &mut Option<E> = &mut slots[*occupied.get()];
                *slot = slot.take().and_then(|first| first.merge(event));
                if slot.as_ref().is_none_or(E::is_removal) {
                    occupied.remove();
                }
            }
            Some(Entry::Vacant(vacant)) if !event.is_removal() => {
                vacant.insert(slots.len());
                slots.push(Some(event));
            }
            _ => slots.push(Some(event)),
        }
    }
    slots.into_iter().flatten().collect()
}

/// The queues that one sender fills. A queue leaves when its subscriber drops it.
pub(crate) struct Subscribers<E>(Vec<Weak<SubscriberQueue<E>>>);

impl<E> Default for Subscribers<E> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<E: Merge> Subscribers<E> {
    pub(crate) fn add(&mut self, queue: &Arc<SubscriberQueue<E>>) {
        self.0.retain(|other| other.strong_count() > 0);
        self.0.push(Arc::downgrade(queue));
    }

    pub(super) fn remove(&mut self, queue: &Arc<SubscriberQueue<E>>) {
        self.0.retain(|other| other.as_ptr() != Arc::as_ptr(queue));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn queues(&self) -> impl Iterator<Item = Arc<SubscriberQueue<E>>> {
        self.0.iter().filter_map(Weak::upgrade)
    }

    pub(crate) fn send(&mut self, events: Vec<E>) {
        self.0.retain(|queue| queue.strong_count() > 0);
        let mut queues = self.queues();
        if let Some(first) = queues.next() {
            queues.for_each(|queue| queue.send(events.iter().cloned()));
            first.send(events);
        }
    }
}
