use crate::{
    cache::store::{Event, EventQueue},
    model::{Item, Object},
    wire::backoff,
};
use futures_util::Stream;
use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};
use tokio::time::{Sleep, sleep_until};

/// Whatever fills a subscriber's queue. Holding it keeps the events coming.
pub(crate) trait EventSource<T>: Send + Sync {
    /// Sends every object again, as `Resync`.
    fn resync(&self, queue: &EventQueue<T>);
}

/// The [`Event`]s of an informer or a factory: first its current state, then each change.
///
/// The stream never ends, and keeps the informer running. Failures are not in it, because the
/// informer keeps trying: read them from its [`status`](crate::Informer::status).
///
/// `Modified` has as `old` the state that this subscriber last heard of. A relist emits exactly the
/// differences, so the states in between are lost. Past 4,096 unread events, those of each object
/// are merged: the final state is the same, and an object that came and went may be left out.
#[must_use = "a stream does nothing until it is polled"]
pub struct Events<T = Object> {
    source: Arc<dyn EventSource<T>>,
    queue: Arc<EventQueue<T>>,
    resync: Option<(Duration, Pin<Box<Sleep>>)>,
}

impl<T: Item> Events<T> {
    pub(crate) fn new(queue: Arc<EventQueue<T>>, source: Arc<dyn EventSource<T>>) -> Self {
        Self {
            source,
            queue,
            resync: None,
        }
    }

    /// Also yields every object in the store as [`Event::Resync`], every `period`, once this
    /// subscriber has no other events left. The server is not asked.
    pub fn resync(mut self, period: Duration) -> Self {
        let period = period.max(Duration::from_millis(1));
        self.resync = Some((period, Box::pin(sleep_until(backoff::after(period)))));
        self
    }
}

impl<T: Item> Stream for Events<T> {
    type Item = Event<T>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event<T>>> {
        let Self {
            source,
            queue,
            resync,
        } = self.get_mut();
        loop {
            if let Poll::Ready(event) = queue.poll_next(context) {
                return Poll::Ready(Some(event));
            }
            let Some((period, timer)) = resync else {
                return Poll::Pending;
            };
            ready!(timer.as_mut().poll(context));
            timer.as_mut().reset(backoff::after(*period));
            source.resync(queue);
        }
    }
}

debug_summary!(Events<T>);
