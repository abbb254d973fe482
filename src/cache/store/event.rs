use super::queue::{Merge, SubscriberQueue};
use crate::model::{Item, Key, Object};

pub(crate) type EventQueue<T> = SubscriberQueue<Event<T>>;

/// A change in an informer's store.
///
/// Events of one object come in order. A namesake with a new UID is a `Deleted` and then an
/// `Added`. A subscriber that falls thousands of events behind gets those of each object merged,
/// which ends in the same state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event<T = Object> {
    /// The object entered the store, or was in it when the subscriber came.
    Added(T),
    /// The object changed.
    Modified {
        /// As this subscriber last heard of it.
        old: T,
        /// As it is now.
        new: T,
    },
    /// The object left this view, in its last known state. A changed label, a revoked claim or a
    /// withdrawn endpoint cause that too: only a live read proves a deletion.
    Deleted(T),
    /// Nothing changed; the subscriber asked for a periodic [resync](crate::Events::resync).
    Resync(T),
    /// The events so far cover the first list. Sent once.
    Synced,
}

impl<T> Event<T> {
    /// The object in its newest known state, if the event is about one.
    pub fn object(&self) -> Option<&T> {
        match self {
            Self::Added(object)
            | Self::Modified { new: object, .. }
            | Self::Deleted(object)
            | Self::Resync(object) => Some(object),
            Self::Synced => None,
        }
    }
}

impl<T: Item> Merge for Event<T> {
    type Key = Key;
    const ALWAYS: bool = false;

    fn key(&self) -> Option<Key> {
        Some(self.object()?.as_ref().key())
    }

    fn is_removal(&self) -> bool {
        matches!(self, Self::Deleted(_))
    }

    fn merge(self, next: Self) -> Option<Self> {
        use Event::*;
        Some(match (self, next) {
            (first, Resync(_)) => first,
            (Added(_), Deleted(_)) => return None,
            (Added(_), Modified { new, .. }) => Added(new),
            (Modified { old, .. }, Modified { new, .. }) => Modified { old, new },
            (_, next) => next,
        })
    }
}
