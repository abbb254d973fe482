//! The LRU map from endpoint, cluster and group to what is served there.

use super::{
    api::GroupApi,
    entry::{CachedGroup, DiscoveryOptions, Entry, Freshness, Generation, MAX_QUESTIONS},
    fetch,
    stats::DiscoveryStats,
};
use crate::{
    model::{ClusterScope, Endpoint, Error, ErrorKind, GroupKey, Result},
    wire::{backoff, permits::KeyedPermits, telemetry::count, transport::Transport},
};
use hashbrown::{DefaultHashBuilder, HashMap, hash_map::Entry::Occupied};
use lru::LruCache;
use parking_lot::Mutex;
use std::{
    hash::{BuildHasher, Hash},
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};
use tokio::{sync::watch, time::Instant};

/// The map is split so that threads rarely meet, but only where that barely changes LRU order.
const MAX_PARTITIONS: usize = 16;
const MIN_PARTITION_CAPACITY: usize = 1024;
const FETCHES_PER_ENDPOINT: usize = 16;
/// A full map turns away every third newcomer. Otherwise, in a round over slightly more workspaces
/// than it holds, each newcomer would push out the very entry whose turn is next.
const TURN_AWAY_EVERY: u64 = 3;
/// Distinct API groups whose value is shared between workspaces.
const SHARED_VALUES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(crate) struct Discovery {
    transport: Arc<Transport>,
    options: DiscoveryOptions,
    partitions: Box<[Mutex<Partition>]>,
    /// By endpoint, or all under `None` if the caller has set a total.
    endpoint_permits: KeyedPermits<Option<Endpoint>>,
    workspace_permits: KeyedPermits<ClusterScope>,
    clock: AtomicU64,
    ignored_annotations: AtomicU64,
    hasher: DefaultHashBuilder,
}

struct Partition {
    /// Unbounded in type only, so that it allocates as it fills; `store` keeps it in capacity.
    entries: LruCache<GroupKey, Entry>,
    flights: HashMap<GroupKey, InFlight>,
    /// Per partition, so that threads do not all count references on one value.
    shared: LruCache<Arc<GroupApi>, Arc<GroupApi>>,
    stats: DiscoveryStats,
    /// Fetches for which there was no room.
    newcomers: u64,
}

/// A fetch in progress, in a task of its own so that it outlives whoever asked first.
struct InFlight {
    started: Generation,
    questions: Vec<u64>,
    result: watch::Receiver<Option<CachedGroup>>,
}

impl Discovery {
    pub(crate) fn new(transport: Arc<Transport>, options: DiscoveryOptions) -> Arc<Self> {
        let capacity = options.capacity.max(1);
        let count = (capacity / MIN_PARTITION_CAPACITY).clamp(1, MAX_PARTITIONS);
        let partition = |index| {
            let capacity = capacity / count + usize::from(index < capacity % count);
            let stats = DiscoveryStats {
                capacity,
                ..DiscoveryStats::default()
            };
            Mutex::new(Partition {
                entries: LruCache::unbounded(),
                flights: HashMap::new(),
                shared: LruCache::new(SHARED_VALUES),
                stats,
                newcomers: 0,
            })
        };
        let fetches = options.concurrent_fetches.unwrap_or(FETCHES_PER_ENDPOINT);
        Arc::new(Self {
            transport,
            options,
            partitions: (0..count).map(partition).collect(),
            endpoint_permits: KeyedPermits::new(fetches),
            workspace_permits: KeyedPermits::new(fetches.div_ceil(2)),
            clock: AtomicU64::new(0),
            ignored_annotations: AtomicU64::new(0),
            hasher: DefaultHashBuilder::default(),
        })
    }

    /// Answers `question` with `decide`, from the map if that can be believed and otherwise after
    /// one fetch. A hit does no I/O and allocates nothing.
    pub(crate) async fn ask<T>(
        self: &Arc<Self>,
        key: &GroupKey,
        question: impl Hash,
        decide: impl Fn(&CachedGroup) -> (T, Freshness),
    ) -> T {
        let mut flight = match self.look_up(key, &question, &decide) {
            Ok(answer) => return answer,
            Err(flight) => flight,
        };
        let cached = flight
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|cached| cached.clone());
        let cached = cached.unwrap_or_else(|| CachedGroup {
            api: None,
            failure: Some(Error::new(
                ErrorKind::Unavailable,
                "the runtime shut down during discovery",
            )),
        });
        decide(&cached).0
    }

    /// What the server says now, for callers to whom the last known state proves nothing.
    pub(crate) async fn fresh(self: &Arc<Self>, key: &GroupKey) -> Result<Arc<GroupApi>> {
        self.invalidate(key);
        let cached = self
            .ask(key, (), |cached| (cached.clone(), Freshness::Full))
            .await;
        cached
            .failure
            .map_or_else(|| Ok(cached.api.unwrap_or_default()), Err)
    }

    /// Taken before a request, to tell later which fetches began after it.
    pub(crate) fn now(&self) -> Generation {
        Generation(self.clock.load(Ordering::Acquire))
    }

    pub(crate) fn invalidate(&self, key: &GroupKey) {
        self.invalidate_before(key, self.now());
    }

    /// Stops believing an entry whose last fetch failed, since the server is back.
    pub(crate) fn invalidate_failure(&self, key: &GroupKey) {
        if let Some(entry) = self.partition(key).lock().entries.peek_mut(key) {
            entry.valid &= entry.cached.failure.is_none();
        }
    }

    /// Stops believing what was fetched before `generation`. Many requests that fail on one stale
    /// route thus share one new fetch.
    pub(crate) fn invalidate_before(&self, key: &GroupKey, generation: Generation) {
        let mut partition = self.partition(key).lock();
        if let Some(entry) = partition
            .entries
            .peek_mut(key)
            .filter(|entry| entry.started <= generation)
        {
            entry.valid = false;
        }
        if partition
            .flights
            .get(key)
            .is_some_and(|flight| flight.started <= generation)
        {
            partition.flights.remove(key);
        }
    }

    pub(crate) fn count_ignored_annotation(&self) {
        self.ignored_annotations.fetch_add(1, Ordering::Relaxed);
        count!("kcp_kube_ignored_annotations_total");
    }

    pub(crate) fn stats(&self) -> DiscoveryStats {
        let ignored_annotations = self.ignored_annotations.load(Ordering::Relaxed);
        let mut total = DiscoveryStats {
            ignored_annotations,
            ..DiscoveryStats::default()
        };
        for partition in &self.partitions {
            let partition = partition.lock();
            total.hits += partition.stats.hits;
            total.misses += partition.stats.misses;
            total.fetches += partition.stats.fetches;
            total.failures += partition.stats.failures;
            total.evictions += partition.stats.evictions;
            total.capacity += partition.stats.capacity;
            total.entries += partition.entries.len();
        }
        total
    }

    #[inline]
    fn partition(&self, key: &GroupKey) -> &Mutex<Partition> {
        // The tables within a partition use the lowest and the highest bits.
        let fraction = usize::from((key.hash >> 32) as u16);
        &self.partitions[(fraction * self.partitions.len()) >> u16::BITS]
    }

    #[inline]
    fn look_up<T>(
        self: &Arc<Self>,
        key: &GroupKey,
        question: &impl Hash,
        decide: &impl Fn(&CachedGroup) -> (T, Freshness),
    ) -> Result<T, watch::Receiver<Option<CachedGroup>>> {
        let now = Instant::now();
        let partition = &mut *self.partition(key).lock();
        if let Some(entry) = partition.entries.get(key).filter(|entry| entry.valid) {
            let (answer, freshness) = decide(&entry.cached);
            let due = now >= entry.refresh_at;
            let believed = match (&entry.cached.failure, freshness) {
                // While discovery is down, a usable answer does not wait for each new attempt.
                (Some(_), Freshness::Fallback) => true,
                (Some(_), Freshness::Full) => !due || entry.cached.api.is_some(),
                (Some(_), Freshness::Negative) => !due,
                (None, Freshness::Full) => true,
                (None, _) => entry.settles(
                    self.hasher.hash_one(question),
                    freshness,
                    now,
                    &self.options,
                ),
            };
            if believed {
                partition.stats.hits += 1;
                count!("kcp_kube_discovery_hits_total");
                if due {
                    self.flight(partition, key);
                }
                return Ok(answer);
            }
        }
        partition.stats.misses += 1;
        count!("kcp_kube_discovery_misses_total");
        let (flight, question) = (self.flight(partition, key), self.hasher.hash_one(question));
        if flight.questions.len() < MAX_QUESTIONS && !flight.questions.contains(&question) {
            flight.questions.push(question);
        }
        Err(flight.result.clone())
    }

    /// The fetch in progress for `key`, started now if there is none.
    #[cold]
    fn flight<'a>(
        self: &Arc<Self>,
        partition: &'a mut Partition,
        key: &GroupKey,
    ) -> &'a mut InFlight {
        // A flight whose runtime has shut down never lands.
        if partition
            .flights
            .get(key)
            .is_some_and(|flight| flight.result.has_changed().is_err())
        {
            partition.flights.remove(key);
        }
        partition.flights.entry(key.clone()).or_insert_with(|| {
            partition.stats.fetches += 1;
            let started = Generation(self.clock.fetch_add(1, Ordering::AcqRel) + 1);
            let (sender, result) = watch::channel(None);
            let (map, key) = (self.clone(), key.clone());
            tokio::spawn(async move {
                let fetched = map.fetch(&key).await;
                sender.send_replace(Some(map.store(key, started, fetched)));
            });
            InFlight {
                started,
                questions: Vec::new(),
                result,
            }
        })
    }

    async fn fetch(&self, key: &GroupKey) -> Result<Arc<GroupApi>> {
        let fetch = async {
            let (scope, is_total) = (key.scope(), self.options.concurrent_fetches.is_some());
            let _own = self.workspace_permits.acquire(scope.clone()).await;
            let endpoint = (!is_total).then(|| scope.endpoint.clone());
            let _shared = self.endpoint_permits.acquire(endpoint).await;
            fetch::group(&self.transport, key.scope(), key.group()).await
        };
        let fetched = self.transport.within_timeout(fetch).await;
        fetched.map(Arc::new).map_err(|error| {
            error.context(format_args!(
                "discover the API group {:?} in {}",
                key.group(),
                key.scope()
            ))
        })
    }

    fn store(
        &self,
        key: GroupKey,
        started: Generation,
        fetched: Result<Arc<GroupApi>>,
    ) -> CachedGroup {
        let partition = &mut *self.partition(&key).lock();
        let (cached, lifetime) = match fetched {
            Ok(api) => (
                CachedGroup {
                    api: Some(partition.shared.get_or_insert(api.clone(), || api).clone()),
                    failure: None,
                },
                backoff::jitter(self.options.ttl),
            ),
            Err(error) => {
                tracing::debug!(%error, "discovery failed");
                partition.stats.failures += 1;
                let api = partition
                    .entries
                    .peek(&key)
                    .and_then(|entry| entry.cached.api.clone());
                (
                    CachedGroup {
                        api,
                        failure: Some(error),
                    },
                    self.options.negative_ttl,
                )
            }
        };
        // An invalidation during the fetch disowned it: its waiters use it, the map does not.
        let flight = match partition.flights.entry(key.clone()) {
            Occupied(flight) if flight.get().started == started => flight.remove(),
            _ => return cached,
        };
        let mut checked = partition
            .entries
            .pop(&key)
            .map(|entry| entry.checked)
            .unwrap_or_default();
        if cached.failure.is_none() {
            checked.retain(|(question, _)| !flight.questions.contains(question));
            checked.extend(
                flight
                    .questions
                    .iter()
                    .map(|question| (*question, Instant::now())),
            );
            checked.drain(..checked.len().saturating_sub(MAX_QUESTIONS));
            checked.shrink_to_fit();
        }
        if partition.entries.len() >= partition.stats.capacity {
            partition.newcomers += 1;
            if partition.newcomers.is_multiple_of(TURN_AWAY_EVERY) {
                return cached;
            }
            partition.entries.pop_lru();
            partition.stats.evictions += 1;
        }
        let refresh_at = backoff::after(lifetime);
        partition.entries.put(
            key,
            Entry {
                cached: cached.clone(),
                started,
                refresh_at,
                valid: true,
                checked,
            },
        );
        cached
    }
}
