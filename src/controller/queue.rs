//! The keys that have work, in one queue per cluster. The clusters take turns.

use crate::{
    model::{ClusterName, Key},
    wire::backoff,
};
use hashbrown::{HashMap, HashSet};
use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};
use tokio::time::Instant;

/// The last state of a primary object that left its store.
pub(super) type LastState = Arc<dyn Any + Send + Sync>;

/// A place in a queue. Lower ones go first.
type Sequence = u64;

/// Changes that never pause are debounced for at most this many periods.
const MAX_DEBOUNCES: u32 = 10;

/// A key takes memory only while it is ready, running or has a timer.
#[derive(Default)]
pub(super) struct WorkQueue {
    clusters: HashMap<ClusterName, ClusterQueue>,
    /// The clusters that have come to need a turn, and were not yet handed out.
    turns: VecDeque<ClusterName>,
    /// Those, and the ones that were handed out and have not used their turn.
    has_turn: HashSet<ClusterName>,
    parked: HashSet<ClusterName>,
    timers: BTreeSet<(Instant, Key)>,
    last_sequence: Sequence,
    ready: usize,
    running: usize,
}

#[derive(Default)]
struct ClusterQueue {
    entries: HashMap<Key, QueueEntry>,
    ready: BTreeMap<Sequence, Key>,
    running: usize,
}

#[derive(Default)]
struct QueueEntry {
    state: KeyState,
    timer: Option<Instant>,
    /// The first change that is being debounced.
    changed_at: Option<Instant>,
    /// Whether a retry or requeue has come due since the last run began.
    is_due: bool,
    failures: u32,
    departed: Option<LastState>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum KeyState {
    #[default]
    Idle,
    Ready(Sequence, Instant),
    Running,
    /// Running, and asked for again since it began.
    Dirty,
    /// Running, and not to be retried or requeued.
    Forgotten,
}

/// A key that is now running.
pub(super) struct WorkItem {
    pub(super) key: Key,
    pub(super) ready_since: Instant,
    /// The earlier failures that lengthen the backoff if this run fails too.
    pub(super) failures: u32,
    pub(super) departed: Option<LastState>,
}

impl WorkQueue {
    pub(super) fn ready(&self) -> usize {
        self.ready
    }

    pub(super) fn running(&self) -> usize {
        self.running
    }

    pub(super) fn push(&mut self, key: Key) {
        let queued = self.clusters.entry(key.cluster().clone()).or_default();
        let entry = queued.entries.entry(key.clone()).or_default();
        match entry.state {
            KeyState::Ready(..) => {}
            KeyState::Running | KeyState::Dirty | KeyState::Forgotten => {
                entry.state = KeyState::Dirty
            }
            KeyState::Idle => {
                self.last_sequence += 1;
                entry.state = KeyState::Ready(self.last_sequence, Instant::now());
                queued.ready.insert(self.last_sequence, key.clone());
                self.ready += 1;
                self.settle(key.cluster());
            }
        }
    }

    /// Of two timers for one key, the earlier stays.
    pub(super) fn push_at(&mut self, key: Key, due: Instant) {
        let queued = self.clusters.entry(key.cluster().clone()).or_default();
        let entry = queued.entries.entry(key.clone()).or_default();
        if entry.timer.is_none_or(|set| due < set) {
            if let Some(later) = entry.timer.replace(due) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((due, key));
        }
    }

    /// Makes `key` ready once it has not changed for `debounce`.
    pub(super) fn push_change(&mut self, key: Key, debounce: Duration) {
        if debounce.is_zero() {
            return self.push(key);
        }
        let queued = self.clusters.entry(key.cluster().clone()).or_default();
        let entry = queued.entries.entry(key.clone()).or_default();
        if matches!(entry.state, KeyState::Ready(..) | KeyState::Dirty) {
            return;
        }
        let waited = entry.changed_at.get_or_insert_with(Instant::now).elapsed();
        let left = debounce
            .saturating_mul(MAX_DEBOUNCES)
            .saturating_sub(waited);
        if let Some(due) = entry.timer.take() {
            self.timers.remove(&(due, key.clone()));
        }
        self.push_at(key, backoff::after(debounce.min(left)));
    }

    /// Has no effect on a key without work.
    pub(super) fn set_departed(&mut self, key: &Key, departed: Option<LastState>) {
        if let Some(entry) = self.entry(key) {
            entry.departed = departed;
        }
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(super) fn fire_timers(&mut self, now: Instant) {
        while self.next_timer().is_some_and(|due| due <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            if let Some(entry) = self.entry(&key) {
                entry.timer = None;
                entry.is_due = entry.changed_at.is_none();
            }
            self.push(key);
        }
    }

    /// A cluster that needs a turn. It is not given again before a [`take`](Self::take) from it
    /// or its [`park`](Self::park).
    pub(super) fn next_turn(&mut self) -> Option<ClusterName> {
        self.turns.pop_front()
    }

    /// Starts the cluster's oldest ready key, and sends the cluster to the back.
    pub(super) fn take(&mut self, cluster: &ClusterName) -> Option<WorkItem> {
        self.has_turn.remove(cluster);
        let queued = self.clusters.get_mut(cluster)?;
        let (_, key) = queued.ready.pop_first()?;
        let entry = queued.entries.get_mut(&key)?;
        let KeyState::Ready(_, ready_since) =
            std::mem::replace(&mut entry.state, KeyState::Running)
        else {
            return None;
        };
        if let Some(due) = entry.timer.take() {
            self.timers.remove(&(due, key.clone()));
        }
        entry.changed_at = None;
        // A run that a change brought forward takes the place of the attempt before it.
        let is_early = !std::mem::take(&mut entry.is_due);
        let work = WorkItem {
            key,
            ready_since,
            failures: entry.failures.saturating_sub(is_early.into()),
            departed: entry.departed.clone(),
        };
        queued.running += 1;
        self.ready -= 1;
        self.running += 1;
        self.settle(cluster);
        Some(work)
    }

    /// Ends a key's run. It runs again at `again`, or at once if it was pushed meanwhile.
    pub(super) fn finish(&mut self, key: &Key, failures: u32, again: Option<Instant>) {
        let Some(queued) = self.clusters.get_mut(key.cluster()) else {
            return;
        };
        let Some(entry) = queued.entries.get_mut(key) else {
            return;
        };
        queued.running -= 1;
        self.running -= 1;
        entry.failures = failures;
        match (std::mem::take(&mut entry.state), again) {
            (KeyState::Dirty, _) => self.push(key.clone()),
            (KeyState::Running, Some(due)) => self.push_at(key.clone(), due),
            _ if entry.timer.is_some() => {}
            _ => self.forget(key),
        }
    }

    /// Drops a key's work. If it is running, that run is its last.
    pub(super) fn forget(&mut self, key: &Key) {
        let Some(queued) = self.clusters.get_mut(key.cluster()) else {
            return;
        };
        let Some(entry) = queued.entries.remove(key) else {
            return;
        };
        if let Some(due) = entry.timer {
            self.timers.remove(&(due, key.clone()));
        }
        match entry.state {
            KeyState::Idle => {}
            KeyState::Ready(sequence, _) => {
                queued.ready.remove(&sequence);
                self.ready -= 1;
            }
            KeyState::Running | KeyState::Dirty | KeyState::Forgotten => {
                let forgotten = QueueEntry {
                    state: KeyState::Forgotten,
                    ..QueueEntry::default()
                };
                queued.entries.insert(key.clone(), forgotten);
            }
        }
        self.settle(key.cluster());
    }

    pub(super) fn forget_cluster(&mut self, cluster: &ClusterName) {
        let keys = self
            .clusters
            .get(cluster)
            .into_iter()
            .flat_map(|queued| queued.entries.keys());
        for key in Vec::from_iter(keys.cloned()) {
            self.forget(&key);
        }
    }

    pub(super) fn is_running_in(&self, cluster: &ClusterName) -> bool {
        self.clusters
            .get(cluster)
            .is_some_and(|queued| queued.running > 0)
    }

    /// Keeps the cluster's keys, but gives it no turn until [`unpark`](Self::unpark).
    pub(super) fn park(&mut self, cluster: &ClusterName) {
        self.has_turn.remove(cluster);
        self.parked.insert(cluster.clone());
        self.settle(cluster);
    }

    pub(super) fn parked(&self) -> impl Iterator<Item = &ClusterName> {
        self.parked.iter()
    }

    pub(super) fn unpark(&mut self) {
        for cluster in std::mem::take(&mut self.parked) {
            self.settle(&cluster);
        }
    }

    fn entry(&mut self, key: &Key) -> Option<&mut QueueEntry> {
        self.clusters.get_mut(key.cluster())?.entries.get_mut(key)
    }

    /// Gives a cluster a turn if it can use one, and frees what it no longer needs.
    fn settle(&mut self, cluster: &ClusterName) {
        let Some(queued) = self.clusters.get_mut(cluster) else {
            self.parked.remove(cluster);
            return;
        };
        if queued.ready.is_empty() {
            self.parked.remove(cluster);
        } else if !self.parked.contains(cluster) && self.has_turn.insert(cluster.clone()) {
            self.turns.push_back(cluster.clone());
        }
        if queued.entries.is_empty() {
            self.clusters.remove(cluster);
        } else if queued.entries.capacity() > 64 + 8 * queued.entries.len() {
            queued.entries.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_history_runs_no_key_twice_and_leaves_nothing_behind() {
        let resource = "widgets.example.io".parse().unwrap();
        for seed in 0..50 {
            let (mut random, now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let (mut queue, mut running) = (WorkQueue::default(), Vec::<Key>::new());
            for _ in 0..500 {
                let cluster = format!("c{}", random.u8(..3)).parse().unwrap();
                let key = Key::new(&resource, &cluster, None, &random.u8(..4).to_string());
                match random.u8(..12) {
                    0 => queue.push_at(key, now),
                    1 => queue.forget(&key),
                    2 => queue.forget_cluster(&cluster),
                    3 => {
                        if let Some(turn) = queue.next_turn() {
                            queue.park(&turn);
                        }
                    }
                    4 => queue.unpark(),
                    5 => queue.fire_timers(now),
                    6 if !running.is_empty() => {
                        queue.finish(&running.remove(0), 1, random.bool().then_some(now))
                    }
                    7 => queue.push_change(key, Duration::from_secs(1)),
                    8 | 9 => queue.push(key),
                    _ => {
                        if let Some(work) = queue.next_turn().and_then(|turn| queue.take(&turn)) {
                            assert!(!running.contains(&work.key), "seed {seed}");
                            running.push(work.key);
                        }
                    }
                }
                assert_eq!(queue.running(), running.len(), "seed {seed}");
            }
            running.iter().for_each(|key| queue.finish(key, 0, None));
            queue.fire_timers(now + Duration::from_secs(3600));
            queue.unpark();
            while let Some(turn) = queue.next_turn() {
                if let Some(work) = queue.take(&turn) {
                    queue.finish(&work.key, 0, None);
                }
            }
            assert_eq!(
                (
                    queue.ready,
                    queue.clusters.len(),
                    queue.timers.len(),
                    queue.parked.len() + queue.has_turn.len()
                ),
                (0, 0, 0, 0),
                "seed {seed}"
            );
        }
    }
}
