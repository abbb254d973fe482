//! Lets the dependents that ask one question share a live read.

use crate::Result;
use lru::LruCache;
use parking_lot::Mutex;
use std::{hash::Hash, num::NonZeroUsize, sync::Arc, time::Duration};
use tokio::{sync::OnceCell, time::Instant};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(super) struct RecentReads<K, V> {
    reads: Mutex<LruCache<K, Arc<SharedRead<V>>>>,
    max_age: Duration,
}

struct SharedRead<V> {
    began: Instant,
    answer: OnceCell<Result<V>>,
}

impl<K: Eq + Hash, V: Clone> RecentReads<K, V> {
    pub(super) fn new(max_age: Duration) -> Self {
        let reads = Mutex::new(LruCache::sparse(CAPACITY));
        Self { reads, max_age }
    }

    /// The answer of a read that began after `since`: one that is recent or under way, else `read`.
    /// A failure is not remembered.
    pub(super) async fn get(
        &self,
        key: K,
        since: Instant,
        read: impl Future<Output = Result<V>>,
    ) -> Result<V> {
        let is_usable = |it: &&Arc<SharedRead<V>>| {
            it.began > since
                && it.began.elapsed() < self.max_age
                && !matches!(it.answer.get(), Some(Err(_)))
        };
        let shared = {
            let mut reads = self.reads.lock();
            let recent = reads.get(&key).filter(is_usable).cloned();
            recent.unwrap_or_else(|| {
                let (began, answer) = (Instant::now(), OnceCell::new());
                let new = Arc::new(SharedRead { began, answer });
                reads.put(key, new.clone());
                new
            })
        };
        shared.answer.get_or_init(|| read).await.clone()
    }

    pub(super) fn forget(&self, key: &K) {
        self.reads.lock().pop(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, ErrorKind};
    use tokio::time::advance;

    #[tokio::test(start_paused = true)]
    async fn a_read_answers_only_what_is_older_than_itself() {
        let (reads, second) = (
            RecentReads::new(Duration::from_secs(3)),
            Duration::from_secs(1),
        );
        let get = async |since, value| reads.get((), since, async { Ok(value) }).await.unwrap();
        let early = Instant::now();
        advance(second).await;
        let failure = async { Err(Error::new(ErrorKind::Timeout, "slow")) };
        reads.get((), early, failure).await.unwrap_err();
        assert_eq!((get(early, 1).await, get(early, 2).await), (1, 1));
        advance(second).await;
        assert_eq!(get(Instant::now(), 3).await, 3);
        advance(3 * second).await;
        assert_eq!(get(early, 4).await, 4);
    }
}
