//! The LRU map from endpoint, cluster and group to what is served there.

use super::{
    alarm::Alarm,
    api::GroupApi,
    entry::{Entry, Known, MAX_QUESTIONS, Settings, Ticket, Trust},
    fetch,
    stats::DiscoveryStats,
};
use crate::{
    model::{Error, ErrorKind, GroupKey, Result},
    wire::{backoff, telemetry::count, transport::Transport},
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
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

/// The map is split so that threads rarely meet, but only where that barely changes LRU order.
const MAX_PARTS: usize = 16;
const MIN_PART_CAPACITY: usize = 1024;
/// Distinct API groups whose value is shared between workspaces.
const SHARED_VALUES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(crate) struct Discovery {
    transport: Arc<Transport>,
    settings: Settings,
    parts: Box<[Mutex<Part>]>,
    permits: Semaphore,
    clock: AtomicU64,
    ignored_annotations: AtomicU64,
    hasher: DefaultHashBuilder,
}

struct Part {
    /// Unbounded in type only, so that it allocates as it fills; `store` keeps it in capacity.
    entries: LruCache<GroupKey, Entry>,
    flights: HashMap<GroupKey, Flight>,
    /// Per part, so that threads do not all count references on one value.
    shared: LruCache<Arc<GroupApi>, Arc<GroupApi>>,
    stats: DiscoveryStats,
    /// Until the alarm rings, an entry that is due after this time is not due yet.
    horizon: Instant,
    alarm: Alarm,
}

/// A fetch in progress, in a task of its own so that it outlives whoever asked first.
struct Flight {
    started: Ticket,
    questions: Vec<u64>,
    result: watch::Receiver<Option<Known>>,
}

impl Discovery {
    pub(crate) fn new(transport: Arc<Transport>, settings: Settings) -> Arc<Self> {
        let capacity = settings.capacity.max(1);
        let count = (capacity / MIN_PART_CAPACITY).clamp(1, MAX_PARTS);
        let part = |index| {
            let capacity = capacity / count + usize::from(index < capacity % count);
            let stats = DiscoveryStats {
                capacity,
                ..DiscoveryStats::default()
            };
            Mutex::new(Part {
                entries: LruCache::unbounded(),
                flights: HashMap::new(),
                shared: LruCache::new(SHARED_VALUES),
                stats,
                horizon: Instant::now(),
                alarm: Alarm::default(),
            })
        };
        Arc::new(Self {
            transport,
            settings,
            parts: (0..count).map(part).collect(),
            permits: Semaphore::new(settings.concurrent_fetches.clamp(1, Semaphore::MAX_PERMITS)),
            clock: AtomicU64::new(0),
            ignored_annotations: AtomicU64::new(0),
            hasher: DefaultHashBuilder::default(),
        })
    }

    /// What `answer` finds in an entry that is plainly current. Anything else is for [`ask`](Self::ask).
    #[inline]
    pub(crate) fn peek<T>(
        &self,
        key: &GroupKey,
        answer: impl FnOnce(&GroupApi) -> Option<T>,
    ) -> Option<T> {
        let part = &mut *self.part(key).lock();
        let entry = part.entries.get(key)?;
        if part.alarm.has_rung() {
            part.horizon = backoff::after(self.settings.ttl / 16);
            part.alarm.set(part.horizon);
        }
        if !entry.valid || entry.known.failure.is_some() || entry.refresh_at <= part.horizon {
            return None;
        }
        let answer = answer(entry.known.api.as_ref()?)?;
        part.stats.hits += 1;
        count!("kcp_kube_discovery_hits_total");
        Some(answer)
    }

    /// Answers `question` with `judge`, from the map if that can be believed and otherwise after
    /// one fetch. A hit does no I/O and allocates nothing.
    pub(crate) async fn ask<T>(
        self: &Arc<Self>,
        key: &GroupKey,
        question: impl Hash,
        judge: impl Fn(&Known) -> (T, Trust),
    ) -> T {
        let mut flight = match self.look_up(key, &question, &judge) {
            Ok(answer) => return answer,
            Err(flight) => flight,
        };
        let known = flight
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|known| known.clone());
        let known = known.unwrap_or_else(|| Known {
            api: None,
            failure: Some(Error::new(
                ErrorKind::Unavailable,
                "the runtime shut down during discovery",
            )),
        });
        judge(&known).0
    }

    /// What the server says now, for callers to whom the last known state proves nothing.
    pub(crate) async fn fresh(self: &Arc<Self>, key: &GroupKey) -> Result<Arc<GroupApi>> {
        self.invalidate(key);
        let known = self
            .ask(key, (), |known| (known.clone(), Trust::Full))
            .await;
        known
            .failure
            .map_or_else(|| Ok(known.api.unwrap_or_default()), Err)
    }

    /// Taken before a request, to tell later which fetches began after it.
    pub(crate) fn now(&self) -> Ticket {
        Ticket(self.clock.load(Ordering::Acquire))
    }

    pub(crate) fn invalidate(&self, key: &GroupKey) {
        self.invalidate_before(key, self.now());
    }

    /// Stops believing an entry whose last fetch failed, since the server is back.
    pub(crate) fn invalidate_failure(&self, key: &GroupKey) {
        if let Some(entry) = self.part(key).lock().entries.peek_mut(key) {
            entry.valid &= entry.known.failure.is_none();
        }
    }

    /// Stops believing what was fetched before `ticket`. Many requests that fail on one stale
    /// route thus share one new fetch.
    pub(crate) fn invalidate_before(&self, key: &GroupKey, ticket: Ticket) {
        let mut part = self.part(key).lock();
        if let Some(entry) = part
            .entries
            .peek_mut(key)
            .filter(|entry| entry.started <= ticket)
        {
            entry.valid = false;
        }
        if part
            .flights
            .get(key)
            .is_some_and(|flight| flight.started <= ticket)
        {
            part.flights.remove(key);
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
        for part in &self.parts {
            let part = part.lock();
            total.hits += part.stats.hits;
            total.misses += part.stats.misses;
            total.fetches += part.stats.fetches;
            total.failures += part.stats.failures;
            total.evictions += part.stats.evictions;
            total.capacity += part.stats.capacity;
            total.entries += part.entries.len();
        }
        total
    }

    #[inline]
    fn part(&self, key: &GroupKey) -> &Mutex<Part> {
        // The tables within a part use the lowest and the highest bits.
        let fraction = usize::from((key.hash >> 32) as u16);
        &self.parts[(fraction * self.parts.len()) >> u16::BITS]
    }

    #[inline]
    fn look_up<T>(
        self: &Arc<Self>,
        key: &GroupKey,
        question: &impl Hash,
        judge: &impl Fn(&Known) -> (T, Trust),
    ) -> Result<T, watch::Receiver<Option<Known>>> {
        let now = Instant::now();
        let part = &mut *self.part(key).lock();
        if let Some(entry) = part.entries.get(key).filter(|entry| entry.valid) {
            let (answer, trust) = judge(&entry.known);
            let due = now >= entry.refresh_at;
            let believed = match (&entry.known.failure, trust) {
                // While discovery is down, a usable answer does not wait for each new attempt.
                (Some(_), Trust::Fallback) => true,
                (Some(_), Trust::Full) => !due || entry.known.api.is_some(),
                (Some(_), Trust::Negative) => !due,
                (None, Trust::Full) => true,
                (None, _) => {
                    entry.settles(self.hasher.hash_one(question), trust, now, &self.settings)
                }
            };
            if believed {
                part.stats.hits += 1;
                count!("kcp_kube_discovery_hits_total");
                if due {
                    self.flight(part, key);
                }
                return Ok(answer);
            }
        }
        part.stats.misses += 1;
        count!("kcp_kube_discovery_misses_total");
        let (flight, question) = (self.flight(part, key), self.hasher.hash_one(question));
        if flight.questions.len() < MAX_QUESTIONS && !flight.questions.contains(&question) {
            flight.questions.push(question);
        }
        Err(flight.result.clone())
    }

    /// The fetch in progress for `key`, started now if there is none.
    #[cold]
    fn flight<'a>(self: &Arc<Self>, part: &'a mut Part, key: &GroupKey) -> &'a mut Flight {
        // A flight whose runtime has shut down never lands.
        if part
            .flights
            .get(key)
            .is_some_and(|flight| flight.result.has_changed().is_err())
        {
            part.flights.remove(key);
        }
        part.flights.entry(key.clone()).or_insert_with(|| {
            part.stats.fetches += 1;
            let started = Ticket(self.clock.fetch_add(1, Ordering::AcqRel) + 1);
            let (sender, result) = watch::channel(None);
            let (map, key) = (self.clone(), key.clone());
            tokio::spawn(async move {
                let fetched = map.fetch(&key).await;
                sender.send_replace(Some(map.store(key, started, fetched)));
            });
            Flight {
                started,
                questions: Vec::new(),
                result,
            }
        })
    }

    async fn fetch(&self, key: &GroupKey) -> Result<Arc<GroupApi>> {
        let fetch = async {
            let _permit = self.permits.acquire().await;
            fetch::group(&self.transport, key.view(), key.group()).await
        };
        let fetched = self.transport.within_timeout(fetch).await;
        fetched.map(Arc::new).map_err(|error| {
            error.context(format_args!(
                "discover the API group {:?} in {}",
                key.group(),
                key.view()
            ))
        })
    }

    fn store(&self, key: GroupKey, started: Ticket, fetched: Result<Arc<GroupApi>>) -> Known {
        let part = &mut *self.part(&key).lock();
        let (known, lifetime) = match fetched {
            Ok(api) => (
                Known {
                    api: Some(part.shared.get_or_insert(api.clone(), || api).clone()),
                    failure: None,
                },
                backoff::jitter(self.settings.ttl),
            ),
            Err(error) => {
                tracing::debug!(%error, "discovery failed");
                part.stats.failures += 1;
                let api = part
                    .entries
                    .peek(&key)
                    .and_then(|entry| entry.known.api.clone());
                (
                    Known {
                        api,
                        failure: Some(error),
                    },
                    self.settings.negative_ttl,
                )
            }
        };
        // An invalidation during the fetch disowned it: its waiters use it, the map does not.
        let flight = match part.flights.entry(key.clone()) {
            Occupied(flight) if flight.get().started == started => flight.remove(),
            _ => return known,
        };
        let mut checked = part
            .entries
            .pop(&key)
            .map(|entry| entry.checked)
            .unwrap_or_default();
        if known.failure.is_none() {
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
        if part.entries.len() >= part.stats.capacity {
            part.entries.pop_lru();
            part.stats.evictions += 1;
        }
        let refresh_at = backoff::after(lifetime);
        part.entries.put(
            key,
            Entry {
                known: known.clone(),
                started,
                refresh_at,
                valid: true,
                checked,
            },
        );
        known
    }
}
