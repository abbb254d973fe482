use crate::model::{Error, Result};
use std::time::Duration;

const DAY: Duration = Duration::from_secs(86_400);

/// How long a Lease lasts and how often it is renewed. Give all processes the same.
///
/// The default is client-go's: 15 s, 10 s and 2 s. Bad values are reported by `start`.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub(super) duration: Duration,
    pub(super) renew_deadline: Duration,
    pub(super) retry_period: Duration,
    pub(super) handover: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self::new(Duration::from_secs(15))
    }
}

impl Timing {
    /// Others take a Lease that they have seen unchanged for `duration`, rounded up to whole
    /// seconds. The other times follow in proportion.
    pub fn new(duration: Duration) -> Self {
        Self {
            duration,
            renew_deadline: duration / 3 * 2,
            retry_period: duration / 15 * 2,
            handover: duration / 3 * 2,
        }
    }

    /// Permits are revoked this long after the last renewal. The rest of the duration is the time
    /// that their holders have to stop. Default two thirds of the duration.
    #[must_use]
    pub fn renew_deadline(mut self, deadline: Duration) -> Self {
        self.renew_deadline = deadline;
        self
    }

    /// How often Leases are read and renewed; at most half the renew deadline. Default 2/15 of
    /// the duration.
    #[must_use]
    pub fn retry_period(mut self, period: Duration) -> Self {
        self.retry_period = period;
        self
    }

    /// How long a voluntary hand-over waits for permits before it revokes them. Default two thirds
    /// of the duration.
    #[must_use]
    pub fn handover(mut self, wait: Duration) -> Self {
        self.handover = wait;
        self
    }

    pub(super) fn validate(&self) -> Result<()> {
        let problem = if self.duration > DAY || self.handover > DAY {
            "the duration and the hand-over must be at most a day"
        } else if self.renew_deadline >= self.duration {
            "the renew deadline must be shorter than the duration"
        } else if self.retry_period.is_zero() || self.retry_period > self.renew_deadline / 2 {
            "the retry period must be above zero and at most half the renew deadline"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("{problem}, in {self:?}")))
    }

    /// Short enough that one hung request leaves time for another renewal.
    pub(super) fn request_timeout(&self) -> Duration {
        self.renew_deadline / 2
    }
}
