//! Jittered exponential delays.

use std::time::Duration;
use tokio::time::Instant;

/// Delays that double from a first to a longest, each cut at random by up to half.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    failures: u32,
}

impl Backoff {
    /// A backoff that has counted no failure.
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self {
            first,
            max,
            failures: 0,
        }
    }

    /// Counts a failure, and tells how long to wait after it.
    pub fn next_delay(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.delay(self.failures - 1)
    }

    /// The wait after a failure that follows `earlier` others, for callers that do the counting.
    pub fn delay(&self, earlier: u32) -> Duration {
        let delay = self.first.saturating_mul(2_u32.saturating_pow(earlier));
        jitter(delay.min(self.max))
    }

    /// Forgets the failures.
    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }

    pub(crate) fn max(&self) -> Duration {
        self.max
    }
}

/// Between half of `delay` and all of it, so that clients that failed together part ways.
pub(crate) fn jitter(delay: Duration) -> Duration {
    let half = delay / 2;
    half + half.mul_f64(fastrand::f64())
}

/// The instant `delay` from now. `Duration::MAX` means never, and does not overflow.
pub(crate) fn after(delay: Duration) -> Instant {
    const DECADE: Duration = Duration::from_secs(10 * 365 * 86_400);
    Instant::now() + delay.min(DECADE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_cap_and_resets() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(16));
        for ceiling in [2, 4, 8]
            .into_iter()
            .chain([16; 100])
            .map(Duration::from_secs)
        {
            assert!((ceiling / 2..=ceiling).contains(&backoff.next_delay()));
        }
        backoff.reset();
        assert!(backoff.next_delay() <= Duration::from_secs(2));
    }
}
