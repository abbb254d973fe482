//! Asks each URL that is no longer listed whether it still shows a binding, or a workspace that
//! waits for it. An outage can empty a slice or a type's status while all its URLs serve.

use crate::{
    cache::watch::{REST_FACTOR, WatchContext},
    model::{Endpoint, ErrorKind},
    routing::absence::{Presence, Subject},
    wire::{backoff::Backoff, readiness::Readiness},
};
use futures_util::{StreamExt, stream, stream::BoxStream};
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tokio_stream::StreamMap;

const FIRST_RECHECK: Duration = Duration::from_secs(2);
/// A withdrawn URL that only fails is followed for this long. A retired shard never answers again.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(300);

/// Why a withdrawn URL is no longer followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DropReason {
    Unused,
    /// That proves nothing of its workspaces.
    NoAnswer,
}

/// Yields each URL once, when it is to be dropped.
pub(super) type WithdrawnUrls = StreamMap<Endpoint, BoxStream<'static, DropReason>>;

pub(super) fn ask_only(urls: &mut WithdrawnUrls, context: &WatchContext, withdrawn: &[Endpoint]) {
    let mut former = std::mem::take(urls);
    for url in withdrawn {
        let ask = || stream::once(departure(context.clone(), url.clone())).boxed();
        urls.insert(url.clone(), former.remove(url).unwrap_or_else(ask));
    }
}

async fn departure(context: WatchContext, endpoint: Endpoint) -> DropReason {
    if is_retired(&context, &endpoint).await {
        tracing::warn!(%endpoint, "a withdrawn URL has no server, and is dropped");
        return DropReason::NoAnswer;
    }
    let (withdrawn, mut last_use) = (Instant::now(), None);
    let mut backoff = Backoff::new(
        FIRST_RECHECK,
        context.options.max_backoff.max(FIRST_RECHECK),
    );
    loop {
        let (asked, mut pause) = (Instant::now(), backoff.next_delay());
        let subject = Subject::Endpoint(&endpoint);
        match context.prover().presence(subject).await {
            Presence::Gone(_) => return DropReason::Unused,
            Presence::There(()) => {
                if last_use.replace(Instant::now()).is_none() {
                    tracing::warn!(%endpoint, "a withdrawn URL is still in use, and is followed on");
                }
                pause = pause
                    .max(asked.elapsed() * REST_FACTOR)
                    .min(FAILURE_TIMEOUT / 10);
            }
            Presence::Unknown(error)
                if last_use.unwrap_or(withdrawn).elapsed() > FAILURE_TIMEOUT =>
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
async fn is_retired(context: &WatchContext, endpoint: &Endpoint) -> bool {
    let readiness = Readiness::of(&context.transport, endpoint).await;
    matches!(readiness, Readiness::Down(why) if why.kind() != ErrorKind::Timeout)
}
