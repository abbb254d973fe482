//! Informers as a one-off tool needs them: one first list, or the reason why there is none.

use crate::{Error, ErrorKind, Informer, Item, State, Status};
use futures_util::StreamExt;
use std::time::Duration;
use tokio::time::timeout;

/// The first request for a resource may get 429.
const RETRY_FOR: Duration = Duration::from_secs(10);

/// Waits for the first lists, and a while longer for those that may yet work.
pub(super) async fn settle<T: Item>(informer: &Informer<T>) -> Status {
    informer.settled().await;
    let is_over = |status: &Status| {
        let states = status.endpoints().map(|(_, state)| state);
        states.chain([status.state()]).all(|state| match state {
            State::Syncing => false,
            State::Failing(error) => !error.is_retryable(),
            _ => true,
        })
    };
    let mut statuses = informer
        .statuses()
        .filter(|it| std::future::ready(is_over(it)));
    let status = timeout(RETRY_FOR, statuses.next()).await;
    status.ok().flatten().unwrap_or_else(|| informer.status())
}

/// Why an informer in `state` is not synced.
pub(super) fn failure(state: &State) -> Error {
    let error = state.error().cloned();
    error.unwrap_or_else(|| Error::new(ErrorKind::Unavailable, state.to_string()))
}

/// Why an informer's store may lack objects.
pub(super) fn gaps(status: &Status) -> Vec<Error> {
    // A plain cluster waits for APIBindings for ever.
    let failing = status.endpoints().filter(|(endpoint, state)| {
        !(state.is_synced() || (state.is_waiting() && !endpoint.is_virtual_workspace()))
    });
    let mut gaps =
        Vec::from_iter(failing.map(|(endpoint, state)| failure(state).context(endpoint)));
    gaps.extend(status.undecodable().map(|(_, error)| error.clone()));
    if gaps.is_empty() && (status.endpoints().next().is_none() || status.state().error().is_some())
    {
        gaps.push(failure(status.state()));
    }
    gaps
}
