//! A client-side rate limit.

use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// Spaces requests evenly, after an initial burst.
pub(crate) struct RateLimit {
    interval: Duration,
    allowance: Duration,
    /// When all requests admitted so far will have been paid for.
    paid_until: Mutex<Instant>,
}

impl RateLimit {
    pub(crate) fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second.max(1);
        Self {
            interval,
            allowance: interval * burst.max(1),
            paid_until: Mutex::new(Instant::now()),
        }
    }

    pub(super) async fn admit(&self) {
        let now = Instant::now();
        let owed = {
            let mut paid_until = self.paid_until.lock();
            *paid_until = (*paid_until).max(now) + self.interval;
            *paid_until - now
        };
        if owed > self.allowance {
            tokio::time::sleep(owed - self.allowance).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_and_the_rest_is_spaced() {
        let (limit, start) = (RateLimit::new(10, 5), Instant::now());
        for _ in 0..5 {
            limit.admit().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        for _ in 0..20 {
            limit.admit().await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(2));
    }
}
