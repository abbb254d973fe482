//! Lets the requests of a bulk write wait for a server that is down or starting.

use crate::{
    model::{Endpoint, Error},
    wire::{
        backoff::{self, Backoff},
        readiness::Readiness,
        transport::Transport,
    },
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep, timeout_at};

tokio::task_local! {
    /// A bulk write does not see its requests, which its caller's code makes.
    static OUTAGES: Arc<Outages>;
}

/// The outages that one bulk write has met.
#[derive(Debug)]
pub(super) struct Outages {
    max_pause: Duration,
    /// Shared, so that a thousand writes to a dead server do not each wait in turn.
    deadlines: Mutex<HashMap<Endpoint, Instant>>,
}

impl Outages {
    pub(super) fn new(max_pause: Duration) -> Arc<Self> {
        Arc::new(Self {
            max_pause,
            deadlines: Mutex::default(),
        })
    }

    /// Makes the requests within `write` pause.
    pub(super) fn cover<F: Future>(self: Arc<Self>, write: F) -> impl Future<Output = F::Output> {
        OUTAGES.scope(self, write)
    }

    fn deadline(&self, endpoint: &Endpoint) -> Instant {
        let mut deadlines = self.deadlines.lock();
        *deadlines.entry(endpoint.clone()).or_insert_with(|| {
            tracing::warn!(%endpoint, "pausing for up to {:?} until the server is ready", self.max_pause);
            backoff::after(self.max_pause)
        })
    }
}

/// One request's part in an outage.
#[derive(Default)]
pub(super) struct Pause {
    backoff: Option<Backoff>,
    has_waited: bool,
}

impl Pause {
    /// Waits out the outage that `error` tells of, and returns whether to try again. Outside a
    /// bulk write, that is never.
    pub(super) async fn waits_out(
        &mut self,
        error: &Error,
        transport: &Transport,
        endpoint: &Endpoint,
    ) -> bool {
        let outages = OUTAGES.try_with(Arc::clone).ok();
        let Some(outages) = outages.filter(|_| error.kind().retry().request) else {
            return false;
        };
        let is_ready = async || Readiness::of(transport, endpoint).await.or_error().is_ok();
        // A front proxy is ready, and answers this, while the shard behind it is down.
        if error.status_code() != Some(502) && is_ready().await {
            // The outage may have ended just now. Any other failure has had its retries.
            let is_first = self.backoff.replace(delays()).is_none();
            return is_first && error.status_code().is_none();
        }
        self.has_waited = true;
        let backoff = self.backoff.get_or_insert_with(delays);
        let recovery = async {
            loop {
                sleep(backoff.next_delay()).await;
                if is_ready().await {
                    break;
                }
            }
        };
        timeout_at(outages.deadline(endpoint), recovery)
            .await
            .is_ok()
    }

    /// The request got through, so a later outage is a new one.
    pub(super) fn end(&self, endpoint: &Endpoint) {
        if self.has_waited {
            let _ = OUTAGES.try_with(|outages| outages.deadlines.lock().remove(endpoint));
        }
    }
}

fn delays() -> Backoff {
    Backoff::new(Duration::from_millis(100), Duration::from_secs(2))
}
