//! One pass over one workspace. A 200 proves nothing, so an object is done only when the shard says
//! that it is at the storage version, or when a write in a later pass changes nothing.

use super::{
    api::WorkspaceApi,
    report::{MigrationEvent, MigrationResult},
    rewrite::{RewriteOptions, Rewriter, Rewritten},
    scan::Scan,
    stored::{ObjectState, StoredVersions},
};
use crate::{Bulk, Error, ErrorKind, Object, Result};
use futures_util::StreamExt;
use parking_lot::Mutex;
use std::{collections::HashMap, time::Duration};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};

/// For a moment after a definition has changed, its server still stores the old version.
const SETTLE: Duration = Duration::from_secs(1);
const WRITES_PER_OBJECT: u8 = 6;
/// What is created after this many passes is created at the storage version.
const PASSES_THAT_ADD: usize = 2;
/// The definition is read again after this many objects.
const BATCH: usize = 100;

/// What all passes of a migration share.
pub(super) struct Shared<'a> {
    pub(super) options: &'a RewriteOptions,
    pub(super) concurrency: usize,
    pub(super) permits: Semaphore,
    pub(super) interval: Duration,
    pub(super) next_write: Mutex<Instant>,
    pub(super) emit: &'a (dyn Fn(MigrationEvent) + Sync),
}

/// What the passes so far have shown of a workspace.
#[derive(Default)]
pub(super) struct WorkspaceProgress {
    revision: String,
    storage: String,
    passes: usize,
    /// By UID; `None` once the object is done.
    objects: HashMap<String, Option<Pending>>,
    problem: Option<Error>,
    is_verified: bool,
    /// Whether the last pass got further.
    pub(super) has_moved: bool,
}

#[derive(Clone)]
struct Pending {
    object: Object,
    is_visited: bool,
    writes: u8,
    has_changed: bool,
    is_relabelled: bool,
    failure: Option<Error>,
    /// Whether another try is of no use.
    is_refused: bool,
}

impl WorkspaceProgress {
    /// Why a later pass is needed; `None` if it could do no more.
    pub(super) fn obstacle(&self) -> Option<Error> {
        self.problem.clone().or_else(|| {
            let open = self.objects.values().flatten().filter(|it| !it.is_refused);
            let first = open.min_by_key(|it| it.object.uid())?;
            let failure = first.failure.clone();
            Some(failure.unwrap_or_else(|| unverified().context(first.object.key())))
        })
    }

    /// Gives the last word on all that is not done.
    pub(super) fn give_up(self, emit: &dyn Fn(MigrationEvent)) -> Option<Error> {
        let mut left = Vec::from_iter(self.objects.into_values().flatten());
        left.sort_by_cached_key(|pending| pending.object.key());
        for pending in left {
            let error = pending.failure.or_else(|| self.problem.clone());
            let result = MigrationResult::Failed(error.unwrap_or_else(unverified));
            emit(MigrationEvent::Finished(
                pending.object,
                self.storage.clone(),
                result,
            ));
        }
        self.problem
    }

    /// `api` was read at the time `seen`.
    pub(super) async fn pass(
        &mut self,
        shared: &Shared<'_>,
        scan: &Scan,
        api: &WorkspaceApi,
        seen: Instant,
    ) {
        if self.revision != api.revision {
            // They will be found again, and so have to leave the count of those that wait.
            let unvisited = self.objects.values().flatten().filter(|it| !it.is_visited);
            unvisited.for_each(|_| (shared.emit)(MigrationEvent::Visited));
            *self = Self {
                revision: api.revision.clone(),
                storage: api.storage().unwrap_or_default().to_owned(),
                ..Self::default()
            };
        }
        self.has_moved = false;
        let gate = scan
            .exports
            .expect_up_to_date(api)
            .and_then(|()| expect_writable(api));
        if gate.is_err() && self.objects.is_empty() {
            // So that each can be named if the workspace never catches up.
            self.take_stock(shared, scan.objects(api).await.unwrap_or_default());
        }
        let passed = match gate {
            Ok(()) if self.is_verified => Ok(()),
            Ok(()) => self.rewrite_all(shared, scan, api, seen).await,
            Err(error) => Err(error),
        };
        self.is_verified = passed.is_ok() && self.objects.values().all(Option::is_none);
        self.problem = passed
            .err()
            .map(|it| it.context(format_args!("workspace {}", api.cluster())));
    }

    async fn rewrite_all(
        &mut self,
        shared: &Shared<'_>,
        scan: &Scan,
        api: &WorkspaceApi,
        seen: Instant,
    ) -> Result<()> {
        let rewriter = &Rewriter {
            reader: &scan.reader,
            api,
            definition: api.definition()?,
            options: shared.options,
            is_contended: false.into(),
        };
        if self.passes == 0 && !shared.options.dry_run {
            sleep_until(seen + SETTLE).await;
        }
        let work = self.take_stock(shared, scan.objects(api).await?);
        for batch in work.chunks(BATCH) {
            // What is safe to write was decided under this definition.
            scan.reader.expect_unchanged(api).await?;
            let bulk = Bulk::new(0..batch.len()).concurrency(shared.concurrency);
            let mut results = bulk.run(|at| {
                let (state, pending) = &batch[*at];
                turn(shared, rewriter, &scan.stored, state, pending.clone())
            });
            while let Some((at, left)) = results.next().await {
                let (state, before) = &batch[at];
                if !before.is_visited {
                    (shared.emit)(MigrationEvent::Visited);
                }
                let is_first_write = !before.is_visited || before.writes == 0;
                self.has_moved |=
                    (left.as_ref()).is_none_or(|it| it.failure.is_none() && is_first_write);
                self.objects.insert(state.object().uid().to_owned(), left);
            }
        }
        self.passes += 1;
        scan.reader.expect_unchanged(api).await
    }

    /// The objects that need a turn. Forgets those that are gone.
    fn take_stock(
        &mut self,
        shared: &Shared<'_>,
        listed: Vec<ObjectState>,
    ) -> Vec<(ObjectState, Pending)> {
        let (mut earlier, mut work, mut found) = (std::mem::take(&mut self.objects), Vec::new(), 0);
        for state in listed {
            let uid = state.object().uid().to_owned();
            let is_outdated = state.stored.as_ref().is_some_and(|it| *it != self.storage);
            let left = match earlier.remove(&uid) {
                Some(left) => left,
                // In a later pass, its own creation was its first write.
                None if self.passes < PASSES_THAT_ADD || is_outdated => {
                    found += 1;
                    Some(Pending::of(&state, u8::from(self.passes > 0)))
                }
                None => continue,
            };
            work.extend(
                left.clone()
                    .filter(|it| !it.is_refused)
                    .map(|it| (state, it)),
            );
            self.objects.insert(uid, left);
        }
        (shared.emit)(MigrationEvent::Found(found));
        work
    }
}

impl Pending {
    fn of(state: &ObjectState, writes: u8) -> Self {
        Self {
            object: state.object().clone(),
            is_visited: false,
            writes,
            has_changed: false,
            is_relabelled: false,
            failure: None,
            is_refused: false,
        }
    }
}

/// Returns what is left to do for the object.
async fn turn(
    shared: &Shared<'_>,
    rewriter: &Rewriter<'_>,
    stored: &StoredVersions,
    state: &ObjectState,
    mut pending: Pending,
) -> Option<Pending> {
    let storage = &rewriter.definition.storage;
    pending.is_visited = true;
    let finish = |pending: Pending| {
        let result = if pending.has_changed {
            MigrationResult::Migrated
        } else {
            MigrationResult::Current
        };
        (shared.emit)(MigrationEvent::Finished(
            pending.object,
            storage.clone(),
            result,
        ));
        None
    };
    // Once is enough: whoever still writes at the old version would undo it for ever.
    let relabels =
        !pending.is_relabelled && state.listed.versions().any(|it| rewriter.is_outdated(it));
    let is_current = state.stored.as_ref() == Some(storage);
    if is_current && !relabels {
        return finish(pending);
    }
    if pending.writes >= WRITES_PER_OBJECT {
        let why = format!(
            "{} writes did not show it to be stored at {storage}",
            pending.writes
        );
        pending.failure = Some(Error::new(ErrorKind::Conflict, why));
        pending.is_refused = true;
        return Some(pending);
    }
    let _permit = shared.permits.acquire().await;
    let due = {
        let mut next = shared.next_write.lock();
        let due = Instant::now().max(*next);
        *next = due + shared.interval;
        due
    };
    sleep_until(due).await;
    // A tenant's write since the list does as well as ours, and the next pass verifies it.
    let is_overtaken = state.stored.is_some() && stored.has_changed(state.object());
    if is_overtaken && !relabels && !shared.options.dry_run {
        (pending.failure, pending.writes) = (None, pending.writes + 1);
        return Some(pending);
    }
    match rewriter.rewrite(state, relabels).await {
        Ok(Rewritten::Gone) => return None,
        Ok(Rewritten::Refused(error)) => {
            (pending.failure, pending.is_refused) = (Some(error), true)
        }
        Err(error) => (pending.failure, pending.is_refused) = (Some(error), shared.options.dry_run),
        Ok(rewritten) => {
            let is_unchanged = matches!(rewritten, Rewritten::Unchanged);
            let is_confirmed = is_unchanged && state.stored.is_none() && pending.writes > 0;
            pending.has_changed |= !is_unchanged;
            pending.is_relabelled |= relabels;
            pending.failure = None;
            pending.writes += 1;
            if is_current || is_confirmed || shared.options.dry_run {
                return finish(pending);
            }
        }
    }
    Some(pending)
}

fn expect_writable(api: &WorkspaceApi) -> Result<()> {
    let definition = api.definition()?;
    let storage = &definition.storage;
    if definition.serves(storage) {
        return Ok(());
    }
    let why = format!(
        "the storage version {storage} is not served, and a write at another could lose fields"
    );
    Err(Error::new(ErrorKind::VersionNotServed, why))
}

fn unverified() -> Error {
    Error::new(ErrorKind::Timeout, "it was written, but not verified")
}
