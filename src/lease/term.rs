//! One unbroken stretch of holding a Lease. It ends by the clock, with nobody's help.

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

pub(super) struct Term {
    deadlines: Mutex<TermDeadlines>,
    /// Wakes those who sleep until an end that has since been brought forward.
    shortened: Notify,
    ended: CancellationToken,
}

struct TermDeadlines {
    renewed_until: Instant,
    /// Set by a hand-over.
    closes_at: Option<Instant>,
}

impl TermDeadlines {
    fn end(&self) -> Instant {
        let closes_at = self.closes_at.unwrap_or(self.renewed_until);
        closes_at.min(self.renewed_until)
    }
}

impl Term {
    pub(super) fn new(until: Instant) -> Self {
        Self {
            deadlines: Mutex::new(TermDeadlines {
                renewed_until: until,
                closes_at: None,
            }),
            shortened: Notify::new(),
            ended: CancellationToken::new(),
        }
    }

    /// When it ends unless it is renewed; `None` once it has, and then for good.
    pub(super) fn ends_at(&self) -> Option<Instant> {
        let deadlines = self.deadlines.lock();
        self.is_live(&deadlines).then(|| deadlines.end())
    }

    /// Whether new work may begin.
    pub(super) fn is_open(&self) -> bool {
        let deadlines = self.deadlines.lock();
        self.is_live(&deadlines) && deadlines.closes_at.is_none()
    }

    /// Returns false if that comes too late.
    pub(super) fn extend(&self, until: Instant) -> bool {
        let mut deadlines = self.deadlines.lock();
        let is_live = self.is_live(&deadlines);
        if is_live {
            deadlines.renewed_until = until.max(deadlines.renewed_until);
        }
        is_live
    }

    /// Admits no new work, and ends at `at` at the latest. The first call counts.
    pub(super) fn close(&self, at: Instant) {
        self.deadlines.lock().closes_at.get_or_insert(at);
        self.shortened.notify_waiters();
    }

    pub(super) fn end(&self) {
        self.ended.cancel();
    }

    pub(super) async fn ended(&self) {
        loop {
            let shortened = self.shortened.notified();
            let Some(end) = self.ends_at() else { return };
            tokio::select! {
                () = sleep_until(end) => {}
                () = shortened => {}
                () = self.ended.cancelled() => {}
            }
        }
    }

    /// The clock is read under the lock, so no renewal revives a term that somebody saw ended.
    fn is_live(&self, deadlines: &TermDeadlines) -> bool {
        !self.ended.is_cancelled() && Instant::now() < deadlines.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[tokio::test(start_paused = true)]
    async fn ends_by_the_clock_and_stays_ended() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let term = Term::new(at(10));
        assert!(term.extend(at(12)) && term.is_open());
        term.ended().await;
        assert_eq!(Instant::now(), at(12));
        assert!(!term.extend(at(30)) && !term.is_open());

        let term = Term::new(at(30));
        tokio::join!(term.ended(), async {
            term.close(at(15));
            assert!(term.extend(at(40)) && !term.is_open());
        });
        assert_eq!(Instant::now(), at(15));
    }
}
