//! Runs passes over all workspaces until every object is verified, and trims the records.

use super::{
    api::{ApiReader, WorkspaceApi},
    pass::{Shared, WorkspaceProgress},
    report::{MigrationEvent, MigrationReport, MigrationResult},
    rewrite::RewriteOptions,
    scan::{Scan, WORKSPACES_AT_ONCE},
    text::join,
    trim::trim_all,
};
use crate::{BoxError, ClusterName, Error, ErrorKind, Result};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

/// After a pass that got no further. It doubles, since each pass lists again.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// Rewrites every object that is not stored at its workspace's storage version; see
/// [`Versions::migration`](super::Versions::migration).
///
/// # Guarantees
/// - Every write is guarded by the object's resourceVersion, so it undoes no tenant's write and
///   revives no deleted object. Terminating objects are rewritten too.
/// - It prunes no field unless it has a [conversion](Self::convert) or [leave](Self::allow_loss).
/// - It keeps no state. It may be killed at any point, and run again.
/// - It reports an object as done only after it has verified it: with a shard's admin by the
///   shard's own word, and otherwise by a second write that changes nothing.
///
/// The same write relabels `managedFields` of older versions, and removes a persisted
/// `kcp.io/original-api-version`.
///
/// # Assumptions
/// The storage version has been switched. From then on a tenant's own write also prunes what that
/// version lacks, and no migration can stop it: [check](super::Versions::check) before the switch.
#[must_use = "a migration does nothing until it is run"]
pub struct Migration {
    reader: ApiReader,
    options: RewriteOptions,
    concurrency: usize,
    per_second: u32,
    patience: Duration,
    takes_all: bool,
    trims: bool,
}

impl Migration {
    pub(super) fn new(reader: ApiReader) -> Self {
        Self {
            reader,
            options: RewriteOptions::default(),
            concurrency: 8,
            per_second: 200,
            patience: Duration::from_secs(20),
            takes_all: false,
            trims: false,
        }
    }

    /// Migrates every API of this name. Otherwise it refuses to start where the resource is several
    /// exports' API, or both bound and a plain CRD, unless an identity is pinned.
    pub fn all(mut self) -> Self {
        self.takes_all = true;
        self
    }

    /// Has the server check each write, and store nothing. Without a shard's admin, every object
    /// then counts as one to migrate.
    pub fn dry_run(mut self) -> Self {
        self.options.dry_run = true;
        self
    }

    /// Rewrites objects even if that prunes fields which the storage version lacks.
    pub fn allow_loss(mut self) -> Self {
        self.options.allows_loss = true;
        self
    }

    /// Converts each outdated object in the client, where no webhook does. `conversion` gets the
    /// object at its old version and the storage version's name, as
    /// [`Conversions::convert`](super::Conversions::convert) does. What it leaves out is dropped,
    /// and its changes to the metadata are ignored.
    ///
    /// Without a shard's admin, only objects with a field that the storage version lacks are known
    /// to be outdated, and converted. A status subresource is converted in a second write; if the
    /// migration dies just before it, that status loses its old fields.
    pub fn convert(
        mut self,
        conversion: impl Fn(Value, &str) -> Result<Value, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.options.conversion = Some(Box::new(conversion));
        self
    }

    /// Sends the writes that change nothing to the status subresource, which admission policies
    /// usually leave alone.
    pub fn via_status(mut self) -> Self {
        self.options.via_status = true;
        self
    }

    /// Once everything is verified, leaves only the storage version on record. For a bound API,
    /// only a shard's admin may.
    pub fn trim(mut self) -> Self {
        self.trims = true;
        self
    }

    /// How many objects are written at once. Default 8.
    pub fn concurrency(mut self, objects: usize) -> Self {
        self.concurrency = objects.clamp(1, Semaphore::MAX_PERMITS);
        self
    }

    /// How many objects are written in a second, at most. Default 200.
    pub fn rate_limit(mut self, per_second: u32) -> Self {
        self.per_second = per_second.max(1);
        self
    }

    /// How long it keeps trying without getting further, as for a binding that lags behind its
    /// export or a webhook that is not up yet. Default 20 s.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Runs until everything is verified or nothing moves any more, and tells `observe` as it goes.
    ///
    /// # Errors
    /// Only if it cannot start. Whatever fails later is in the report.
    pub async fn run(self, observe: impl FnMut(MigrationEvent) + Send) -> Result<MigrationReport> {
        let state = Mutex::new((MigrationReport::default(), observe));
        let emit = |event: MigrationEvent| {
            let (report, observe) = &mut *state.lock();
            match &event {
                MigrationEvent::Finished(.., MigrationResult::Migrated) => report.migrated += 1,
                MigrationEvent::Finished(.., MigrationResult::Current) => report.current += 1,
                MigrationEvent::Finished(.., MigrationResult::Failed(_)) => report.failed += 1,
                _ => {}
            }
            observe(event);
        };
        let shared = Shared {
            options: &self.options,
            concurrency: self.concurrency,
            permits: Semaphore::new(self.concurrency),
            interval: Duration::from_secs(1) / self.per_second,
            next_write: Mutex::new(Instant::now()),
            emit: &emit,
        };
        let (mut scan, mut workspaces) = (self.scan().await?, BTreeMap::new());
        let (mut moved_at, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            workspaces = pass_over(&shared, &scan, workspaces).await;
            let gap = scan.gaps.iter().find(|it| it.is_retryable()).cloned();
            let obstacle = gap.or_else(|| workspaces.values().find_map(|it| it.obstacle()));
            let Some(obstacle) = obstacle.filter(|_| !self.options.dry_run) else {
                break;
            };
            if workspaces.values().any(|it| it.has_moved) {
                (moved_at, pause) = (Instant::now(), FIRST_PAUSE);
            } else if moved_at.elapsed() >= self.patience {
                break;
            } else {
                emit(MigrationEvent::Waiting(obstacle));
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            match self.scan().await {
                Ok(fresh) => scan = fresh,
                Err(error) => scan.gaps = vec![error],
            }
        }
        let mut problems = scan.gaps.clone();
        problems.extend(workspaces.into_values().filter_map(|it| it.give_up(&emit)));
        let mut report = MigrationReport {
            problems,
            ..state.into_inner().0
        };
        if self.trims && !self.options.dry_run {
            trim_all(&scan, &mut report).await;
        }
        Ok(report)
    }

    async fn scan(&self) -> Result<Scan> {
        let scan = Scan::start(&self.reader).await?;
        let apis = BTreeSet::from_iter(scan.apis.iter().map(WorkspaceApi::identity));
        if apis.len() > 1 && !self.takes_all {
            let apis = apis
                .iter()
                .map(|it| it.map_or("plain CRDs".to_owned(), |it| format!("the identity {it}")));
            let message = format!(
                "{} is several APIs: {}; pin one identity, or ask for all",
                self.reader.resource,
                join(apis)
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(scan)
    }
}

type Workspaces = BTreeMap<ClusterName, WorkspaceProgress>;

async fn pass_over(shared: &Shared<'_>, scan: &Scan, mut earlier: Workspaces) -> Workspaces {
    let seen = Instant::now();
    let passes = Vec::from_iter(scan.apis.iter().map(|api| {
        let mut progress = earlier.remove(api.cluster()).unwrap_or_default();
        async move {
            progress.pass(shared, scan, api, seen).await;
            (api.cluster().clone(), progress)
        }
    }));
    let passes = stream::iter(passes).buffer_unordered(WORKSPACES_AT_ONCE);
    let mut workspaces: Workspaces = passes.collect().await;
    // One that a complete scan lacks has lost the API, and its objects with it.
    if !scan.gaps.is_empty() {
        for (cluster, mut progress) in earlier {
            progress.has_moved = false;
            workspaces.insert(cluster, progress);
        }
    }
    workspaces
}

impl fmt::Debug for Migration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut migration = f.debug_struct("Migration");
        migration
            .field("resource", &self.reader.resource)
            .finish_non_exhaustive()
    }
}
