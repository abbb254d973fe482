//! Tells whether a time has come, without reading the clock.

use std::{
    pin::Pin,
    task::{Context, Waker},
};
use tokio::{
    runtime::Handle,
    task::unconstrained,
    time::{Instant, Sleep, sleep_until},
};

/// Reading the clock costs as much as the rest of a lookup. This is a timer that wakes nobody, and
/// whose state is one atomic load. It also rings when its runtime shuts down.
#[derive(Default)]
pub(super) struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// True also while it is not set.
    #[inline]
    pub(super) fn has_rung(&self) -> bool {
        self.0.as_ref().is_none_or(|timer| timer.is_elapsed())
    }

    /// Stays unset outside a runtime.
    pub(super) fn set(&mut self, at: Instant) {
        if Handle::try_current().is_err() {
            return self.0 = None;
        }
        let timer = match &mut self.0 {
            Some(timer) => {
                timer.set(sleep_until(at));
                timer
            }
            unset => unset.insert(Box::pin(sleep_until(at))),
        };
        // A timer starts when it is first polled.
        let mut start = unconstrained(timer.as_mut());
        let _ = Pin::new(&mut start).poll(&mut Context::from_waker(Waker::noop()));
    }
}
