//! Patches wrong labels, and remembers where that did not work.

use super::{
    problem::{Problem, ProblemKind},
    rules::WrongLabel,
    view::View,
};
use crate::{
    Key, Object, Result, Written,
    controller::{Action, Failure},
};
use parking_lot::Mutex;
use std::{collections::HashMap, time::Duration};
use tokio::time::Instant;

const FIRST_TRUCE: Duration = Duration::from_secs(5);
const LONGEST_TRUCE: Duration = Duration::from_secs(3600);
const BINDINGS_UNKNOWN: Duration = Duration::from_secs(2);

/// The objects whose labels are still wrong after a patch. Each leaves when it is right or gone.
#[derive(Default)]
pub(super) struct Setbacks(Mutex<HashMap<Key, Setback>>);

struct Setback {
    problems: Vec<Problem>,
    truce: Option<Truce>,
}

/// A time without patches after the server has overruled one. Unlike the controller's backoff,
/// events do not end it, since the overruled patch may cause one itself.
#[derive(Clone, Copy)]
struct Truce {
    length: Duration,
    until: Instant,
}

impl Setbacks {
    pub(super) fn contains(&self, key: &Key) -> bool {
        self.0.lock().contains_key(key)
    }

    pub(super) fn problems(&self) -> Vec<Problem> {
        self.0
            .lock()
            .values()
            .flat_map(|setback| &setback.problems)
            .cloned()
            .collect()
    }

    /// The truce over these very labels, if there is one.
    fn truce(&self, key: &Key, wrong: &[WrongLabel]) -> Option<Truce> {
        let setbacks = self.0.lock();
        let setback = setbacks.get(key)?;
        setback
            .truce
            .filter(|_| setback.problems.iter().filter_map(Problem::label).eq(wrong))
    }

    fn record(&self, key: Key, problems: Vec<Problem>, truce: Option<Truce>) {
        self.0.lock().insert(key, Setback { problems, truce });
    }

    fn clear(&self, key: &Key) -> Action {
        self.0.lock().remove(key);
        Action::await_change()
    }
}

pub(super) async fn reconcile(
    view: &View,
    setbacks: &Setbacks,
    key: Key,
) -> Result<Action, Failure> {
    let Some(object) = view.objects.get(&key) else {
        return Ok(setbacks.clear(&key));
    };
    // A binding that is merely unseen must not cost a provider its objects.
    if !view.knows_bindings_of(&object) {
        return Ok(Action::requeue(BINDINGS_UNKNOWN));
    }
    let wrong = view.wrong_labels(&object);
    if wrong.is_empty() {
        return Ok(setbacks.clear(&key));
    }
    let truce = setbacks.truce(&key, &wrong);
    if let Some(truce) = truce.filter(|truce| truce.until > Instant::now()) {
        return Ok(Action::requeue(truce.until - Instant::now()));
    }
    let written = patch(view, &object, &wrong).await.inspect_err(|error| {
        setbacks.record(
            key.clone(),
            Problem::of_labels(ProblemKind::Failed, &key, wrong, Some(error)),
            None,
        );
    })?;
    // Without a reply the object has changed or gone, and its event is on the way.
    let still_wrong = written
        .object()
        .map(|reply| view.wrong_labels(reply))
        .unwrap_or_default();
    if still_wrong.is_empty() {
        return Ok(setbacks.clear(&key));
    }
    let length = truce.map_or(FIRST_TRUCE, |truce| (2 * truce.length).min(LONGEST_TRUCE));
    let problems = Problem::of_labels(ProblemKind::Overruled, &key, still_wrong, None);
    problems
        .iter()
        .for_each(|problem| tracing::warn!(%problem, retry_in = ?length));
    setbacks.record(
        key,
        problems,
        Some(Truce {
            length,
            until: Instant::now() + length,
        }),
    );
    Ok(Action::requeue(length))
}

/// kcp needs only some write to run its admission; a server without it needs the labels spelled
/// out. Selectors were matched against the cached labels, hence `if_unchanged`.
async fn patch(view: &View, object: &Object, wrong: &[WrongLabel]) -> Result<Written> {
    let edit = view.client.edit_metadata(object).if_unchanged();
    let edit = wrong
        .iter()
        .fold(edit, |edit, label| match label.expected() {
            Some(value) => edit.label(label.key(), value),
            None => edit.remove_label(label.key()),
        });
    edit.await
}
