//! The limit on deletions that no tenant asked for.

use parking_lot::Mutex;
use std::{collections::HashMap, time::Duration};
use tokio::time::Instant;

/// How many copies a [`Syncer`](super::Syncer) may delete in one period although no tenant asked
/// for it. The default is 20 percent in an hour, and at least 5.
///
/// A deletion counts as unasked unless the syncer has seen a `deletionTimestamp` or a rejected
/// claim, or has watched a source without its finalizer go. Each unasked one is logged as a warning.
/// Each process counts for itself, from its start.
///
/// Past the limit, the syncer gives each such copy the label `kcp-kube.io/deletion=held` instead,
/// and its health is degraded. It makes no more such deletions while any copy has that label, even
/// after a restart. The operator allows one by changing the value to `allowed`. The label comes off
/// if the source returns.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DeletionBrake {
    percent: u8,
    minimum: usize,
    period: Duration,
}

impl Default for DeletionBrake {
    fn default() -> Self {
        Self {
            percent: 20,
            minimum: 5,
            period: Duration::from_secs(3600),
        }
    }
}

impl DeletionBrake {
    /// The share of all copies. From 100 on there is no brake, and held copies are deleted too.
    pub fn percent(self, percent: u8) -> Self {
        Self { percent, ..self }
    }

    /// How many deletions pass even if they are more than the share.
    pub fn minimum(self, minimum: usize) -> Self {
        Self { minimum, ..self }
    }

    /// How long a deletion counts.
    pub fn period(self, period: Duration) -> Self {
        Self { period, ..self }
    }

    pub(super) fn is_off(&self) -> bool {
        self.percent >= 100
    }
}

pub(super) struct DeletionBudget {
    pub(super) brake: DeletionBrake,
    spent: Mutex<Spent>,
}

#[derive(Default)]
struct Spent {
    /// By the copy's UID, so that a retry counts once.
    deletions: HashMap<String, Instant>,
    /// How many copies there were before the first of them.
    copies: usize,
}

impl DeletionBudget {
    pub(super) fn new(brake: DeletionBrake) -> Self {
        Self {
            brake,
            spent: Mutex::default(),
        }
    }

    /// Counts the deletion of one of `copies`, unless that is past the limit or `is_engaged`.
    pub(super) fn spend(&self, uid: &str, copies: usize, is_engaged: impl Fn() -> bool) -> bool {
        let mut spent = self.spent.lock();
        spent
            .deletions
            .retain(|_, at| at.elapsed() < self.brake.period);
        if spent.deletions.contains_key(uid) {
            return true;
        }
        let before = if spent.deletions.is_empty() {
            0
        } else {
            spent.copies
        };
        spent.copies = copies.max(before);
        let share = spent.copies * usize::from(self.brake.percent) / 100;
        if spent.deletions.len() >= share.max(self.brake.minimum) || is_engaged() {
            return false;
        }
        spent.deletions.insert(uid.to_owned(), Instant::now());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_share_is_of_the_copies_at_the_start_and_returns_after_the_period() {
        let budget = DeletionBudget::new(DeletionBrake::default());
        let passed = |of: usize| {
            (0..of)
                .filter(|at| budget.spend(&format!("{of}-{at}"), of - at, || false))
                .count()
        };
        assert_eq!(passed(100), 20);
        assert!(budget.spend("100-0", 80, || false));
        tokio::time::advance(Duration::from_secs(3600)).await;
        assert!(!budget.spend("held", 80, || true));
        assert_eq!(passed(10), 5);
    }
}
