//! A client-side rate limit.

use crate::model::{ClusterName, Endpoint};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::{
    sync::Mutex as FifoMutex,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

/// Spaces requests evenly, after an initial burst. Endpoints take turns, and so do the workspaces
/// behind each: only the first request of a workspace queues at its endpoint, and only the first
/// there queues for the limit. A request that is cancelled while it waits costs nothing.
pub(crate) struct RateLimit {
    interval: Duration,
    allowance: Duration,
    /// When all requests admitted so far will have been paid for.
    paid_until: Arc<FifoMutex<Instant>>,
    endpoints: KeyedLocks<Endpoint>,
    clusters: KeyedLocks<(Endpoint, Option<ClusterName>)>,
}

impl RateLimit {
    pub(crate) fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second.max(1);
        Self {
            interval,
            allowance: interval * burst.max(1),
            paid_until: Arc::new(FifoMutex::new(Instant::now())),
            endpoints: KeyedLocks(Mutex::default()),
            clusters: KeyedLocks(Mutex::default()),
        }
    }

    pub(super) async fn admit(&self, endpoint: &Endpoint, cluster: Option<&ClusterName>) {
        let cluster = self.clusters.get((endpoint.clone(), cluster.cloned()));
        let (endpoint, paid_until) = (
            self.endpoints.get(endpoint.clone()),
            self.paid_until.clone(),
        );
        let (interval, allowance) = (self.interval, self.allowance);
        // In a task, or a caller that stops polling, as a paused stream does, would block all others.
        let wait = tokio::spawn(async move {
            let _turns = (cluster.lock().await, endpoint.lock().await);
            let mut paid_until = paid_until.lock().await;
            let now = Instant::now();
            let next = (*paid_until).max(now) + interval;
            if next - now > allowance {
                sleep(next - now - allowance).await;
            }
            *paid_until = next;
        });
        _ = AbortOnDropHandle::new(wait).await;
    }
}

/// A lock for each key that is in use.
struct KeyedLocks<K>(Mutex<HashMap<K, Weak<FifoMutex<()>>>>);

impl<K: Eq + Hash> KeyedLocks<K> {
    fn get(&self, key: K) -> Arc<FifoMutex<()>> {
        let mut locks = self.0.lock();
        if locks.len() == locks.capacity() {
            locks.retain(|_, lock| lock.strong_count() > 0);
        }
        let known = locks.entry(key).or_default();
        let lock = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&lock);
        lock
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::{FutureExt, future::join_all};

    async fn admit(limit: &RateLimit, host: &str, cluster: usize) {
        let (endpoint, _) = Endpoint::parse(&format!("https://{host}.example")).unwrap();
        limit
            .admit(&endpoint, Some(&format!("c{cluster}").parse().unwrap()))
            .await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_and_the_rest_is_spaced() {
        let (limit, start) = (RateLimit::new(10, 5), Instant::now());
        for _ in 0..5 {
            admit(&limit, "a", 0).await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        for _ in 0..20 {
            admit(&limit, "a", 0).await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(2));
    }

    #[tokio::test(start_paused = true)]
    async fn neither_a_crowded_endpoint_nor_unpolled_calls_hold_another_up() {
        let (limit, start) = (RateLimit::new(10, 1), Instant::now());
        let mut crowd =
            Vec::from_iter((0..500).map(|cluster| Box::pin(admit(&limit, "a", cluster))));
        for call in &mut crowd {
            _ = call.now_or_never();
        }
        admit(&limit, "b", 0).await;
        assert!(start.elapsed() <= Duration::from_millis(300));
        drop(crowd);
        join_all((0..10).map(|cluster| admit(&limit, "a", cluster))).await;
        assert!(start.elapsed() <= Duration::from_millis(1400));
    }
}
