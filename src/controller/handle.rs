use super::{health::Health, queue::WorkQueue};
use crate::{model::Key, wire::backoff};
use parking_lot::{Mutex, MutexGuard};
use std::{sync::Arc, time::Duration};
use tokio::sync::Notify;

/// Queues keys for a [`Controller`](super::Controller), from its reconciler or from outside,
/// and tells how it is doing.
///
/// It is cheap to clone and never waits. Keys queued before the controller runs are kept; once
/// it has stopped, they are dropped.
#[derive(Clone, Default)]
pub struct Handle(Arc<HandleInner>);

#[derive(Default)]
struct HandleInner {
    queue: Mutex<WorkQueue>,
    health: Mutex<Health>,
    pushed: Notify,
}

impl Handle {
    /// Reconciles `key` when its turn comes. If it is running, it runs once more afterwards.
    pub fn enqueue(&self, key: Key) {
        self.push(|queue| queue.push(key));
    }

    /// Reconciles `key` after `delay`, unless a reconcile of it begins before then.
    pub fn enqueue_after(&self, key: Key, delay: Duration) {
        self.push(|queue| queue.push_at(key, backoff::after(delay)));
    }

    /// How many keys wait for their turn or are running. Those on a timer do not count.
    pub fn pending(&self) -> usize {
        let queue = self.queue();
        queue.ready() + queue.running()
    }

    /// How the controller is doing.
    pub fn health(&self) -> Health {
        self.0.health.lock().clone()
    }

    pub(super) fn set_health(&self, health: Health) {
        *self.0.health.lock() = health;
    }

    fn push(&self, push: impl FnOnce(&mut WorkQueue)) {
        let health = self.0.health.lock();
        if !matches!(*health, Health::Stopped | Health::Failed(_)) {
            push(&mut self.queue());
            self.0.pushed.notify_one();
        }
    }

    pub(super) fn queue(&self) -> MutexGuard<'_, WorkQueue> {
        self.0.queue.lock()
    }

    pub(super) async fn pushed(&self) {
        self.0.pushed.notified().await;
    }

    pub(super) fn close(&self) {
        let mut health = self.0.health.lock();
        if health.is_alive() {
            *health = Health::Stopped;
        }
        *self.queue() = WorkQueue::default();
    }
}

debug_summary!(Handle, |it| pending = it.pending());
