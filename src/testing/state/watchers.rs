//! A shard's open watches, and the orders that they can be given.

use tokio::sync::mpsc;

use super::definition::GroupResource;
use super::store::Scope;
use crate::testing::error::Error;

/// Orders that a watch may have waiting. One that is further behind is cut.
const BACKLOG: usize = 64;

#[derive(Clone)]
pub(crate) enum Order {
    /// Send the changes up to this revision, then end cleanly.
    Close(u64),
    /// Send this ERROR event, then end.
    Fail(Error),
    Bookmark,
    Silence,
}

struct Watcher {
    resource: GroupResource,
    scope: Scope,
    orders: mpsc::Sender<Order>,
}

/// Dropping a watch's entry cuts its connection.
#[derive(Default)]
pub(crate) struct Watchers {
    open: Vec<Watcher>,
    sweep_at: usize,
}

impl Watchers {
    pub(crate) fn register(
        &mut self,
        resource: &GroupResource,
        scope: &Scope,
    ) -> mpsc::Receiver<Order> {
        if self.open.len() >= self.sweep_at {
            self.open.retain(|watcher| !watcher.orders.is_closed());
            self.sweep_at = 2 * self.open.len() + 16;
        }
        let (orders, receiver) = mpsc::channel(BACKLOG);
        self.open.push(Watcher {
            resource: resource.clone(),
            scope: scope.clone(),
            orders,
        });
        receiver
    }

    /// The resource of each open watch.
    pub(crate) fn resources(&self) -> impl Iterator<Item = &GroupResource> {
        self.open
            .iter()
            .filter(|watcher| !watcher.orders.is_closed())
            .map(|watcher| &watcher.resource)
    }

    pub(crate) fn order(&mut self, order: &Order, to: impl Fn(&GroupResource, &Scope) -> bool) {
        self.open
            .retain(|w| !to(&w.resource, &w.scope) || w.orders.try_send(order.clone()).is_ok());
    }

    pub(crate) fn cut(&mut self) {
        self.open.clear();
    }
}
