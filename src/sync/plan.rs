//! A dry run: each key is reconciled once, with every write noted instead of made.

use super::{
    controller::{named_in, reconcile, source_of},
    informers::SyncState,
    problems::{SyncError, is_outage},
    related::RelatedObject,
};
use crate::{Key, State, Status};
use futures_util::{StreamExt, stream};
use std::{collections::HashSet, fmt, time::Duration};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const CONCURRENCY: usize = 16;
/// How long a dry run waits for the first lists, and then for each object.
const PATIENCE: Duration = Duration::from_secs(120);

/// What a [`Syncer`](super::Syncer) would write now, from [`plan`](super::Syncer::plan).
///
/// It prints as text. Each line begins with `create`, `update` or `delete` for a write, `skip` for
/// an object that would show in [`problems`](super::Syncer::problems), `wait` for a resource that
/// is not served yet, or `unseen` for what could not be read. It holds no object's content.
#[derive(Clone, Debug)]
pub struct Plan {
    lines: Vec<String>,
    unseen: Vec<String>,
}

impl Plan {
    /// What could not be read, and why. The plan says nothing of objects there.
    pub fn unseen(&self) -> &[String] {
        &self.unseen
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.lines.is_empty() && self.unseen.is_empty() {
            writeln!(f, "nothing to do")?;
        }
        let unseen = self.unseen.iter().map(|gap| format!("unseen  {gap}"));
        for line in self.lines.iter().cloned().chain(unseen) {
            // A server's message may quote a tenant's text.
            writeln!(f, "{}", line.replace(char::is_control, " "))?;
        }
        Ok(())
    }
}

pub(super) async fn plan(state: &SyncState) -> Plan {
    let mut unseen = await_lists(state).await;
    unseen.extend(visit(state, source_keys(state)).await);
    // Related objects and namespaces follow from the copies as they would be by now.
    unseen.extend(visit(state, related_keys(state)).await);
    let namespaces = &state.target.namespaces;
    let made = namespaces.informer.store().list();
    unseen.extend(
        visit(
            state,
            made.iter().filter_map(|it| namespaces.key_of(it)).collect(),
        )
        .await,
    );
    unseen.sort();
    unseen.dedup();
    Plan {
        lines: state.target.dry_run.lines(),
        unseen,
    }
}

/// Gives what could not be listed.
async fn await_lists(state: &SyncState) -> Vec<String> {
    let deadline = Instant::now() + PATIENCE;
    let mut informers = vec![("the target", &state.target.namespaces.informer)];
    for synced in &state.synced {
        informers.extend([
            ("the source", &synced.sources),
            ("the target", &synced.copies),
        ]);
        informers.extend(synced.namespaces.iter().map(|it| ("the source", it)));
    }
    for related in &state.related {
        informers.extend([
            ("the source", &related.upstream),
            ("the target", &related.downstream),
        ]);
    }
    let mut unseen = Vec::new();
    for (side, informer) in informers {
        let status = timeout_at(deadline, informer.settled()).await;
        let what = format!("{} on {side}", informer.resource());
        let status = status.unwrap_or_else(|_| informer.status());
        if let State::Waiting(why) = status.state() {
            state.target.dry_run.skips("wait", &what, why);
        }
        unseen.extend(gaps(&status).map(|why| format!("{what}: {why}")));
    }
    let others = async {
        for index in state.synced.iter().flat_map(|it| &it.index) {
            index.informer.settled().await;
        }
        state.bindings.informer.settled().await;
        while matches!(state.endpoints.clusters.status().state(), State::Syncing) {
            sleep(Duration::from_millis(20)).await;
        }
    };
    if timeout_at(deadline, others).await.is_err() {
        unseen.push("the APIBindings or the copies: their list does not end".into());
    }
    unseen
}

fn gaps(status: &Status) -> impl Iterator<Item = String> {
    let states = status.endpoints().map(|(_, state)| state);
    let lists = states
        .chain([status.state()])
        .filter_map(|state| match state {
            State::Syncing => Some("the list does not end".to_owned()),
            _ => state.error().map(ToString::to_string),
        });
    let conflicts = status.conflicts().map(ToString::to_string);
    lists
        .chain(conflicts)
        .chain(status.undecodable().map(|(_, error)| error.to_string()))
}

fn source_keys(state: &SyncState) -> HashSet<Key> {
    let mut keys = HashSet::new();
    for synced in &state.synced {
        keys.extend(synced.sources.store().list().iter().map(|it| it.key()));
        let copies = synced.copies.store().list();
        keys.extend(copies.iter().filter_map(|copy| source_of(state, copy)));
    }
    keys
}

fn related_keys(state: &SyncState) -> HashSet<Key> {
    let (mut keys, written) = (HashSet::new(), state.target.dry_run.written());
    for synced in &state.synced {
        let resource = synced.config.resource.group_resource();
        for (source, copy) in written.iter().filter(|(it, _)| *it.resource() == resource) {
            keys.extend(named_in(&synced.config, source, copy));
        }
        for copy in synced
            .index
            .iter()
            .flat_map(|it| it.informer.store().list())
        {
            let source = source_of(state, copy.object());
            keys.extend(
                source
                    .iter()
                    .flat_map(|it| named_in(&synced.config, it, &copy)),
            );
        }
    }
    for related in &state.related {
        let copies = related.downstream.store().list();
        let is_ours = |copy: &&_| state.target.format.is_labelled(copy) == Some(true);
        let ours = copies.iter().filter(is_ours);
        keys.extend(ours.filter_map(|copy| source_of(state, copy)));
        let upstream = related.upstream.store().list().into_iter();
        let objects = upstream.map(|it| RelatedObject::new(state, related, it.key()));
        keys.extend(objects.filter(RelatedObject::matters).map(|it| it.key));
    }
    keys
}

/// Gives the objects that could not be judged.
async fn visit(state: &SyncState, keys: HashSet<Key>) -> Vec<String> {
    let visits = stream::iter(keys).map(|key| async move {
        let why = match timeout(PATIENCE, reconcile(state, &key)).await {
            Err(_) => return Some(format!("{key}: no answer")),
            Ok(Ok(_)) => return None,
            Ok(Err(SyncError::Failed(error))) if is_outage(&error) => {
                return Some(format!("{key}: {error}"));
            }
            Ok(Err(SyncError::Failed(why) | SyncError::Blocked { why, .. })) => why,
        };
        state.target.dry_run.skips("skip", &key, why);
        None
    });
    let gaps = visits.buffer_unordered(CONCURRENCY);
    gaps.filter_map(std::future::ready).collect().await
}
