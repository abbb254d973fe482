//! Decides when a run of 404s means that an API's objects are gone.

use crate::{backoff, error::Result};
use std::time::Duration;
use tokio::time::Instant;

/// While a CRD changes its versions, a server's discovery can lack it for a moment.
const SECOND_OPINION: Duration = Duration::from_secs(1);

pub(super) struct Inquiry {
    waiting_since: Option<Instant>,
    /// Asking can cost a list of all CRDs, so it is done less and less often.
    next: Instant,
    was_gone: bool,
}

impl Inquiry {
    pub(super) fn new() -> Self {
        Self {
            waiting_since: None,
            next: Instant::now(),
            was_gone: false,
        }
    }

    /// The API answers 404.
    pub(super) fn open(&mut self) {
        self.waiting_since.get_or_insert_with(Instant::now);
    }

    /// The API is served. Returns for how long it was not.
    pub(super) fn close(&mut self) -> Duration {
        let since = std::mem::replace(self, Self::new()).waiting_since;
        since.map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Asks `is_gone` if that is due, and otherwise not before `delay` has passed. It has to say
    /// so twice, unless `once_is_enough`.
    pub(super) async fn confirms(
        &mut self,
        is_gone: impl Future<Output = Result<bool>>,
        once_is_enough: bool,
        delay: Duration,
    ) -> bool {
        if Instant::now() < self.next {
            return false;
        }
        let is_gone = is_gone.await.unwrap_or_else(|error| {
            tracing::debug!(%error, "cannot tell whether the API is gone; keeping its objects");
            false
        });
        self.next = backoff::after(if is_gone { SECOND_OPINION } else { delay });
        let was_gone = std::mem::replace(&mut self.was_gone, is_gone);
        is_gone && (was_gone || once_is_enough)
    }
}
