//! Whose reconcile may start now, so that no workspace and no endpoint takes all the room.

use crate::model::{ClusterName, Endpoint, Key};
use hashbrown::HashMap;
use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};
use tokio::{task, time::Instant};

/// By default, how many reconciles run at once behind one endpoint, not counting slow ones.
const WORKERS: usize = 16;
/// A reconcile that has run for this long makes room for other workspaces.
const SLOW: Duration = Duration::from_millis(200);
/// Slow ones included. Each may hold a connection.
const MAX_PER_ENDPOINT: usize = 128;

/// `None` stands for all clusters whose endpoint is unknown, and for all under a hard total.
type PoolKey = Option<Endpoint>;

pub(super) struct Scheduler {
    /// The caller's hard total, which replaces every other rule.
    concurrency: Option<usize>,
    pools: HashMap<PoolKey, WorkerPool>,
    tasks: HashMap<task::Id, (PoolKey, u64)>,
    started: u64,
}

#[derive(Default)]
struct WorkerPool {
    /// The clusters with ready keys, in the order of their turns.
    waiting: VecDeque<ClusterName>,
    /// Oldest first.
    running: BTreeMap<u64, RunningTask>,
    per_cluster: HashMap<ClusterName, usize>,
}

pub(super) struct RunningTask {
    pub(super) cluster: ClusterName,
    /// `None` for a clean-up.
    pub(super) key: Option<Key>,
    pub(super) since: Instant,
    pub(super) is_reported: bool,
}

impl Scheduler {
    pub(super) fn new(concurrency: Option<usize>) -> Self {
        Self {
            concurrency,
            pools: HashMap::new(),
            tasks: HashMap::new(),
            started: 0,
        }
    }

    /// Puts a cluster behind the others of its endpoint.
    pub(super) fn push(&mut self, endpoint: PoolKey, cluster: ClusterName) {
        let key = endpoint.filter(|_| self.concurrency.is_none());
        self.pools
            .entry(key)
            .or_default()
            .waiting
            .push_back(cluster);
    }

    /// Takes out the next cluster that may start a reconcile.
    pub(super) fn pop(&mut self) -> Option<(PoolKey, ClusterName)> {
        let concurrency = self.concurrency;
        self.pools
            .retain(|_, pool| !(pool.waiting.is_empty() && pool.running.is_empty()));
        self.pools.iter_mut().find_map(|(endpoint, pool)| {
            let share = pool.share(concurrency)?;
            // Only clusters with running tasks are passed over, so this search is short.
            let has_room = |cluster: &ClusterName| {
                pool.per_cluster
                    .get(cluster)
                    .is_none_or(|running| *running < share)
            };
            let turn = pool.waiting.iter().position(has_room)?;
            Some((endpoint.clone(), pool.waiting.remove(turn)?))
        })
    }

    /// Clean-ups go with the clusters of no known endpoint, since theirs no longer shows them.
    pub(super) fn has_room_for_cleanup(&self) -> bool {
        self.pools
            .get(&None)
            .is_none_or(|pool| pool.share(self.concurrency).is_some())
    }

    pub(super) fn start(
        &mut self,
        id: task::Id,
        endpoint: PoolKey,
        cluster: ClusterName,
        key: Option<Key>,
    ) {
        self.started += 1;
        self.tasks.insert(id, (endpoint.clone(), self.started));
        let pool = self.pools.entry(endpoint).or_default();
        *pool.per_cluster.entry(cluster.clone()).or_default() += 1;
        let task = RunningTask {
            cluster,
            key,
            since: Instant::now(),
            is_reported: false,
        };
        pool.running.insert(self.started, task);
    }

    pub(super) fn finish(&mut self, id: task::Id) {
        if let Some((endpoint, number)) = self.tasks.remove(&id)
            && let Some(pool) = self.pools.get_mut(&endpoint)
            && let Some(task) = pool.running.remove(&number)
            && let Some(running @ 2..) = pool.per_cluster.remove(&task.cluster)
        {
            pool.per_cluster.insert(task.cluster, running - 1);
        }
    }

    /// The first moment after `since` at which there is more room though nothing has finished.
    pub(super) fn next_room(&self, since: Instant) -> Option<Instant> {
        let pools = self.pools.values().filter(|_| self.concurrency.is_none());
        pools
            .filter_map(WorkerPool::room_at)
            .filter(|at| *at > since)
            .min()
    }

    /// The tasks that have run for `limit` or longer.
    pub(super) fn stalled(&mut self, limit: Duration) -> impl Iterator<Item = &mut RunningTask> {
        let is_stalled = move |task: &&mut RunningTask| task.since.elapsed() >= limit;
        self.pools
            .values_mut()
            .flat_map(move |pool| pool.running.values_mut().take_while(is_stalled))
    }
}

impl WorkerPool {
    /// How many tasks one cluster may have now; `None` if nothing may start.
    fn share(&self, concurrency: Option<usize>) -> Option<usize> {
        let (running, workers) = (self.running.len(), concurrency.unwrap_or(WORKERS));
        if running < workers {
            return Some(workers);
        }
        let has_room = concurrency.is_none()
            && running < MAX_PER_ENDPOINT
            && self.room_at()? <= Instant::now();
        has_room.then(|| (WORKERS / self.per_cluster.len()).max(1))
    }

    /// When fewer than [`WORKERS`] of the running tasks are not yet slow.
    fn room_at(&self) -> Option<Instant> {
        Some(self.running.values().nth_back(WORKERS - 1)?.since + SLOW)
    }
}
