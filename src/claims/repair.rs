//! Patches wrong labels, and remembers where that did not work.

use super::{
    caches::ClaimCaches,
    problem::{Problem, ProblemKind},
    rules::WrongLabel,
};
use crate::{
    Key, Object, Result, Written,
    controller::{Action, Backoff, Failure},
};
use parking_lot::Mutex;
use std::{collections::HashMap, time::Duration};
use tokio::time::Instant;

const AFTER_OVERRULED: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(3600));
const BINDINGS_UNKNOWN: Duration = Duration::from_secs(2);

/// The objects whose labels are still wrong after a patch. Each leaves when it is right or gone.
#[derive(Default)]
pub(super) struct FailedRepairs(Mutex<HashMap<Key, FailedRepair>>);

struct FailedRepair {
    problems: Vec<Problem>,
    backoff: Option<PatchBackoff>,
}

/// A time without patches after the server has overruled one. Unlike the controller's backoff,
/// events do not end it, since the overruled patch may cause one itself.
#[derive(Clone, Copy)]
struct PatchBackoff {
    overruled: u32,
    until: Instant,
}

impl FailedRepairs {
    pub(super) fn contains(&self, key: &Key) -> bool {
        self.0.lock().contains_key(key)
    }

    pub(super) fn problems(&self) -> Vec<Problem> {
        self.0
            .lock()
            .values()
            .flat_map(|repair| &repair.problems)
            .cloned()
            .collect()
    }

    /// The backoff for these very labels, if there is one.
    fn backoff(&self, key: &Key, wrong: &[WrongLabel]) -> Option<PatchBackoff> {
        let failed = self.0.lock();
        let repair = failed.get(key)?;
        repair
            .backoff
            .filter(|_| repair.problems.iter().filter_map(Problem::label).eq(wrong))
    }

    fn record(&self, key: Key, problems: Vec<Problem>, backoff: Option<PatchBackoff>) {
        self.0
            .lock()
            .insert(key, FailedRepair { problems, backoff });
    }

    fn clear(&self, key: &Key) -> Action {
        self.0.lock().remove(key);
        Action::await_change()
    }
}

pub(super) async fn reconcile(
    caches: &ClaimCaches,
    failed: &FailedRepairs,
    key: Key,
) -> Result<Action, Failure> {
    let Some(object) = caches.objects.get(&key) else {
        return Ok(failed.clear(&key));
    };
    // A binding that is merely unseen must not cost a provider its objects.
    if !caches.knows_bindings_of(&object) {
        return Ok(Action::requeue(BINDINGS_UNKNOWN));
    }
    let wrong = caches.wrong_labels(&object);
    if wrong.is_empty() {
        return Ok(failed.clear(&key));
    }
    let backoff = failed.backoff(&key, &wrong);
    if let Some(backoff) = backoff.filter(|backoff| backoff.until > Instant::now()) {
        return Ok(Action::requeue(backoff.until - Instant::now()));
    }
    let written = patch(caches, &object, &wrong).await.inspect_err(|error| {
        failed.record(
            key.clone(),
            Problem::of_labels(ProblemKind::Failed, &key, wrong, Some(error)),
            None,
        );
    })?;
    // Without a reply the object has changed or gone, and its event is on the way.
    let still_wrong = written
        .object()
        .map(|reply| caches.wrong_labels(reply))
        .unwrap_or_default();
    if still_wrong.is_empty() {
        return Ok(failed.clear(&key));
    }
    let overruled = backoff.map_or(0, |backoff| backoff.overruled.saturating_add(1));
    let delay = AFTER_OVERRULED.delay(overruled);
    let problems = Problem::of_labels(ProblemKind::Overruled, &key, still_wrong, None);
    for problem in &problems {
        tracing::warn!(%problem, retry_in = ?delay);
    }
    let until = Instant::now() + delay;
    failed.record(key, problems, Some(PatchBackoff { overruled, until }));
    Ok(Action::requeue(delay))
}

/// kcp needs only some write to run its admission; a server without it needs the labels spelled
/// out. Selectors were matched against the cached labels, hence `if_unchanged`.
async fn patch(caches: &ClaimCaches, object: &Object, wrong: &[WrongLabel]) -> Result<Written> {
    let edit = caches.client.edit_metadata(object).if_unchanged();
    let edit = wrong
        .iter()
        .fold(edit, |edit, label| match label.expected() {
            Some(value) => edit.label(label.key(), value),
            None => edit.remove_label(label.key()),
        });
    edit.await
}
