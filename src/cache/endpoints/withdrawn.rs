//! Asks each URL that a valid slice no longer lists whether it still shows a binding. An outage
//! can empty a slice while all its URLs serve.

use crate::{
    cache::watch::{Context, REST_FACTOR},
    model::{Endpoint, ErrorKind},
    routing::absence::{Presence, Subject},
    wire::readiness::Readiness,
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, poll_fn},
};
use std::{collections::BTreeMap, task::Poll, time::Duration};
use tokio::time::{Instant, sleep};

const RECHECK: Duration = Duration::from_secs(2);
/// A withdrawn URL that only fails is followed for this long. A retired shard never answers again.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(300);

/// Why a withdrawn URL is no longer followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DropReason {
    NoBinding,
    /// That proves nothing of its workspaces.
    NoAnswer,
}

#[derive(Default)]
pub(super) struct WithdrawnUrls(BTreeMap<Endpoint, BoxFuture<'static, DropReason>>);

impl WithdrawnUrls {
    pub(super) fn ask_only(&mut self, context: &Context, withdrawn: &[Endpoint]) {
        self.0.retain(|endpoint, _| withdrawn.contains(endpoint));
        for endpoint in withdrawn {
            let ask = || departure(context.clone(), endpoint.clone()).boxed();
            self.0.entry(endpoint.clone()).or_insert_with(ask);
        }
    }

    /// Cancel-safe.
    pub(super) async fn next_departure(&mut self) -> (Endpoint, DropReason) {
        let departed = poll_fn(|task| {
            for (endpoint, ask) in &mut self.0 {
                if let Poll::Ready(departure) = ask.poll_unpin(task) {
                    return Poll::Ready((endpoint.clone(), departure));
                }
            }
            Poll::Pending
        });
        let (endpoint, departure) = departed.await;
        self.0.remove(&endpoint);
        (endpoint, departure)
    }
}

async fn departure(context: Context, endpoint: Endpoint) -> DropReason {
    if is_retired(&context, &endpoint).await {
        tracing::warn!(%endpoint, "a withdrawn URL has no server, and is dropped");
        return DropReason::NoAnswer;
    }
    let (withdrawn, mut last_binding) = (Instant::now(), None);
    loop {
        let (asked, mut pause) = (Instant::now(), RECHECK);
        match context
            .prover()
            .presence(Subject::Endpoint(&endpoint))
            .await
        {
            Presence::Gone(_) => return DropReason::NoBinding,
            Presence::There(()) => {
                if last_binding.replace(Instant::now()).is_none() {
                    tracing::warn!(%endpoint, "a withdrawn URL still shows a binding, and is followed on");
                }
                pause = pause
                    .max(asked.elapsed() * REST_FACTOR)
                    .min(FAILURE_TIMEOUT / 10);
            }
            Presence::Unknown(error)
                if last_binding.unwrap_or(withdrawn).elapsed() > FAILURE_TIMEOUT =>
            {
                tracing::warn!(%endpoint, %error, "a withdrawn URL keeps failing, and is dropped");
                return DropReason::NoAnswer;
            }
            Presence::Unknown(_) => {}
        }
        sleep(pause).await;
    }
}

/// Whether nothing takes a connection there. A slow or failing server is not retired.
async fn is_retired(context: &Context, endpoint: &Endpoint) -> bool {
    let readiness = Readiness::of(&context.transport, endpoint).await;
    matches!(readiness, Readiness::Down(why) if why.kind() != ErrorKind::Timeout)
}
