//! One pass over one workspace. A 200 proves nothing, so an object is done only when the shard says
//! that it is at the storage version, or when a write in a later pass changes nothing.

use super::{
    api::WorkspaceApi,
    report::{MigrationEvent, MigrationResult},
    rewrite::{RewriteOptions, Rewriter, Rewritten},
    scan::{ObjectState, Scan},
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
    pub(super) problem: Option<Error>,
    pub(super) is_verified: bool,
    /// Whether the last pass got further.
    pub(super) has_moved: bool,
}

struct Pending {
    object: Object,
    writes: u8,
    has_changed: bool,
    is_relabelled: bool,
    failure: Option<Error>,
    /// Whether another try is of no use.
    is_refused: bool,
}

impl WorkspaceProgress {
    /// Whether a later pass may do more.
    pub(super) fn may_move(&self) -> bool {
        self.problem.is_some() || self.objects.values().flatten().any(|it| !it.is_refused)
    }

    /// Gives the last word on all that is not done.
    pub(super) fn give_up(self, emit: &dyn Fn(MigrationEvent)) -> Option<Error> {
        let mut left = Vec::from_iter(self.objects.into_values().flatten());
        left.sort_by_cached_key(|pending| pending.object.key());
        for Pending {
            object, failure, ..
        } in left
        {
            let unverified = || Error::new(ErrorKind::Timeout, "it was written, but not verified");
            let error = failure
                .or_else(|| self.problem.clone())
                .unwrap_or_else(unverified);
            emit(MigrationEvent::Finished(
                object,
                self.storage.clone(),
                MigrationResult::Failed(error),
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
            *self = Self {
                revision: api.revision.clone(),
                storage: api.storage().unwrap_or_default().to_owned(),
                ..Self::default()
            };
        }
        self.has_moved = false;
        let gate = scan
            .expect_up_to_date(api)
            .and_then(|()| expect_writable(api));
        if gate.is_err() && self.objects.is_empty() {
            // So that each can be named if the workspace never catches up.
            let objects = scan.objects(api).await.unwrap_or_default();
            self.objects.extend(
                objects
                    .iter()
                    .map(|it| (it.object.uid().to_owned(), Some(Pending::of(it, 0)))),
            );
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
            client: &scan.reader.client,
            api,
            definition: api.definition()?,
            options: shared.options,
        };
        if self.passes == 0 && !shared.options.dry_run {
            sleep_until(seen + SETTLE).await;
        }
        // A write at a former storage version could prune the fields of the present one.
        expect_unchanged(scan, api).await?;
        let work = self.take_stock(shared, scan.objects(api).await?);
        let bulk = Bulk::new(0..work.len()).concurrency(shared.concurrency);
        let cells = Vec::from_iter(work.into_iter().map(|it| Mutex::new(Some(it))));
        let mut results = bulk.run(|at| {
            let work = cells[*at].lock().take();
            async move {
                let (state, pending, is_new) = work?;
                let left = turn(shared, rewriter, &state, pending).await;
                if is_new {
                    (shared.emit)(MigrationEvent::Visited);
                }
                Some((state.object.uid().to_owned(), left, is_new))
            }
        });
        while let Some((_, result)) = results.next().await {
            if let Some((uid, left, is_new)) = result {
                self.has_moved |= left
                    .as_ref()
                    .is_none_or(|it| it.failure.is_none() && (is_new || it.writes == 1));
                self.objects.insert(uid, left);
            }
        }
        self.passes += 1;
        expect_unchanged(scan, api).await
    }

    /// The objects that need a turn, and whether it is their first. Forgets those that are gone.
    fn take_stock(
        &mut self,
        shared: &Shared<'_>,
        listed: Vec<ObjectState>,
    ) -> Vec<(ObjectState, Pending, bool)> {
        let (mut earlier, mut work) = (std::mem::take(&mut self.objects), Vec::new());
        for state in listed {
            let uid = state.object.uid().to_owned();
            let is_outdated = state.stored.as_ref().is_some_and(|it| *it != self.storage);
            match earlier.remove(&uid) {
                Some(Some(pending)) if !pending.is_refused => {
                    work.push((state, pending, self.passes == 0))
                }
                Some(settled) => drop(self.objects.insert(uid, settled)),
                None if self.passes < PASSES_THAT_ADD || is_outdated => {
                    // Its own creation was its first write.
                    let pending = Pending::of(&state, u8::from(self.passes > 0));
                    work.push((state, pending, true));
                }
                None => {}
            }
        }
        (shared.emit)(MigrationEvent::Found(
            work.iter().filter(|(.., is_new)| *is_new).count(),
        ));
        work
    }
}

impl Pending {
    fn of(state: &ObjectState, writes: u8) -> Self {
        Self {
            object: state.object.clone(),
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
    state: &ObjectState,
    mut pending: Pending,
) -> Option<Pending> {
    let storage = &rewriter.definition.storage;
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
        !pending.is_relabelled && state.managed_at.iter().any(|it| rewriter.is_outdated(it));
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
            (pending.failure, pending.is_relabelled) = (None, true);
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

async fn expect_unchanged(scan: &Scan, api: &WorkspaceApi) -> Result<()> {
    if scan.reader.read(&api.workspace).await?.revision == api.revision {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Conflict,
        "its schema changed during the migration",
    ))
}
