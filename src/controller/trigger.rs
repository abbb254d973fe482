//! Turns informers' events into keys.

use super::queue::LastState;
use crate::{
    cache::{
        informer::{Informer, Status},
        store::Event,
    },
    client::{Client, ClusterEvent},
    model::{ClusterName, Endpoint, Item, Key, Object, Resource, Result},
};
use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use hashbrown::HashSet;
use std::{sync::Arc, time::Duration};

type ChangePredicate<T> = Arc<dyn Fn(&T, &T) -> bool + Send + Sync>;
pub(super) type Mapper<T> = Arc<dyn Fn(&T) -> Vec<Key> + Send + Sync>;

/// An informer, and which of its changes matter. Wherever a [`Controller`](super::Controller)
/// takes one, a bare [`Informer`] stands for all of its changes.
///
/// ```
/// # fn build(widgets: kcp_kube::Informer) {
/// use kcp_kube::controller::{Controller, Trigger, predicates};
///
/// let changed = Trigger::new(widgets).predicate(predicates::generation).predicate(predicates::labels);
/// let controller = Controller::new(changed);
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Trigger<T = Object> {
    pub(super) informer: Informer<T>,
    predicates: Vec<ChangePredicate<T>>,
    resync: Option<Duration>,
}

impl<T: Item> Trigger<T> {
    /// Every change of `informer`.
    pub fn new(informer: Informer<T>) -> Self {
        Self {
            informer,
            predicates: Vec::new(),
            resync: None,
        }
    }

    /// Ignores a modification unless this or another predicate passes on the old and new state;
    /// see [`predicates`](super::predicates). An object's arrival, its move to another endpoint,
    /// the start of its deletion and its departure always count.
    pub fn predicate(mut self, matters: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Arc::new(matters));
        self
    }

    /// Also triggers on every object in the store, every `period`.
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = Some(period);
        self
    }

    fn matters(&self, event: &Event<T>) -> bool {
        let Event::Modified { old, new } = event else {
            return true;
        };
        self.predicates.is_empty()
            || old.as_ref().is_deleting() != new.as_ref().is_deleting()
            || old.as_ref().endpoint() != new.as_ref().endpoint()
            || self.predicates.iter().any(|matters| matters(old, new))
    }
}

impl<T: Item> From<Informer<T>> for Trigger<T> {
    fn from(informer: Informer<T>) -> Self {
        Self::new(informer)
    }
}

impl<T: Item> From<&Informer<T>> for Trigger<T> {
    fn from(informer: &Informer<T>) -> Self {
        Self::new(informer.clone())
    }
}

debug_summary!(Trigger<T: Item>, |it| informer = it.informer);

/// What a controller hears from its sources.
pub(super) enum SourceEvent {
    /// The primary informer holds this key.
    Present(Key),
    /// The primary informer no longer does.
    Departed(Key, LastState),
    /// From a secondary informer, or of a primary object that cannot be decoded.
    Mapped(Vec<Key>),
    /// From a caller's stream.
    Streamed(Vec<Key>, StreamedChange),
    Cluster(ClusterEvent),
    /// A cluster that had to wait may be ready now.
    Recheck,
}

/// What happened to the object that streamed keys were mapped from.
pub(super) enum StreamedChange {
    Added(Object),
    Modified(Object),
    Deleted(Key),
    None,
}

/// The keys for both sides of an event.
pub(super) fn map_event<T>(event: &Event<T>, mapper: &dyn Fn(&T) -> Vec<Key>) -> Vec<Key> {
    let old = match event {
        Event::Modified { old, .. } => Some(old),
        _ => None,
    };
    old.into_iter()
        .chain(event.object())
        .flat_map(mapper)
        .collect()
}

/// A [`Trigger`] of any item type.
pub(super) trait TriggerSource: Send + Sync {
    fn events(&self) -> BoxStream<'static, SourceEvent>;
    fn status(&self) -> Status;
    fn covers(&self, endpoint: Option<&Endpoint>) -> bool;
    fn resource(&self) -> &Resource;
    fn client(&self) -> Client;
    fn filters_out(&self, cluster: &ClusterName) -> bool;
    /// The keys in `clusters` that the store's objects stand for.
    fn keys_in(&self, clusters: &HashSet<ClusterName>) -> Vec<Key>;
    /// Fails if all endpoints keep refusing the first list.
    fn synced(&self) -> BoxFuture<'static, Result<()>>;
    fn endpoint_of(&self, cluster: &ClusterName) -> Option<Endpoint>;
}

pub(super) struct InformerSource<T> {
    pub(super) trigger: Trigger<T>,
    /// `None` for the primary informer.
    pub(super) mapper: Option<Mapper<T>>,
}

impl<T: Item> TriggerSource for InformerSource<T> {
    fn events(&self) -> BoxStream<'static, SourceEvent> {
        let (trigger, mapper) = (self.trigger.clone(), self.mapper.clone());
        let mut events = trigger.informer.subscribe();
        if let Some(period) = trigger.resync {
            events = events.resync(period);
        }
        let statuses = trigger.informer.statuses().map(|_| SourceEvent::Recheck);
        let undecodable = trigger
            .informer
            .subscribe_undecodable()
            .filter(|_| mapper.is_none());
        let undecodable = stream::iter(undecodable)
            .flatten()
            .map(|event| SourceEvent::Mapped(Vec::from_iter(event.object().map(Object::key))));
        let events = events.map(move |event| match (&mapper, event) {
            (_, event) if !trigger.matters(&event) => SourceEvent::Mapped(Vec::new()),
            (Some(mapper), event) => SourceEvent::Mapped(map_event(&event, &**mapper)),
            (None, Event::Deleted(last)) => {
                SourceEvent::Departed(last.as_ref().key(), Arc::new(last))
            }
            (None, event) => event.object().map_or(SourceEvent::Recheck, |held| {
                SourceEvent::Present(held.as_ref().key())
            }),
        });
        stream::select(events, stream::select(statuses, undecodable)).boxed()
    }

    fn filters_out(&self, cluster: &ClusterName) -> bool {
        let informer = &self.trigger.informer;
        // Pinned metadata is filtered out for good in clusters that have another API of this name.
        (T::FULL || informer.resource().identity().is_none())
            && informer.cache().filters_out(cluster)
    }

    fn keys_in(&self, clusters: &HashSet<ClusterName>) -> Vec<Key> {
        let store = self.trigger.informer.store();
        match &self.mapper {
            Some(mapper) => store
                .list()
                .iter()
                .flat_map(&**mapper)
                .filter(|key| clusters.contains(key.cluster()))
                .collect(),
            None => {
                let (mut keys, undecodable) = (Vec::new(), self.trigger.informer.undecodable());
                for cluster in clusters {
                    keys.extend(store.in_cluster(cluster).iter().map(|it| it.as_ref().key()));
                    let undecodable = undecodable.iter().flat_map(|it| it.in_cluster(cluster));
                    keys.extend(undecodable.map(|it| it.key()));
                }
                keys
            }
        }
    }

    fn resource(&self) -> &Resource {
        self.trigger.informer.resource()
    }

    fn client(&self) -> Client {
        Client::new(self.trigger.informer.registry().clone())
    }

    fn covers(&self, endpoint: Option<&Endpoint>) -> bool {
        self.trigger.informer.covers(endpoint)
    }

    fn status(&self) -> Status {
        self.trigger.informer.status()
    }

    fn synced(&self) -> BoxFuture<'static, Result<()>> {
        let informer = self.trigger.informer.clone();
        async move { informer.synced_any().await }.boxed()
    }

    fn endpoint_of(&self, cluster: &ClusterName) -> Option<Endpoint> {
        let informer = &self.trigger.informer;
        informer
            .store()
            .endpoint_of(cluster)
            .or_else(|| informer.undecodable()?.endpoint_of(cluster))
    }
}
