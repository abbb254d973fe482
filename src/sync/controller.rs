//! Joins every informer to one controller.

use super::{
    format::ANY_NAMESPACE,
    informers::SyncState,
    problems::{Problems, SyncError, SyncResult},
    related::RelatedObject,
    resource::SyncConfig,
    timers::{LATER, SOON},
};
use crate::{
    Full, Informer, Item, Key, Object, Result,
    controller::{Action, Controller, Health},
    lease::Ownership,
};
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, try_join_all},
    stream,
};
use serde_json::Value;
use std::{sync::Arc, time::Duration};

const UPSTREAM: &str = "watch the source";
const DOWNSTREAM: &str = "watch the target";

/// Informers are joined as streams, so that an API which is missing on one side holds up no other.
struct Watches {
    state: Arc<SyncState>,
    controller: Controller<()>,
    first_lists: Vec<BoxFuture<'static, Result<()>>>,
}

impl Watches {
    fn add<T: Item, K: IntoIterator<Item = Key>>(
        mut self,
        side: &'static str,
        informer: &Informer<T>,
        keys: impl Fn(&SyncState, &T) -> K + Send + 'static,
    ) -> Self {
        let (state, informer, probed) = (self.state.clone(), informer.clone(), informer.clone());
        self.controller = (self.controller)
            .watches_stream(informer.subscribe(), move |item| keys(&state, item))
            .health_check(move || Health::from(&probed.status()));
        let first_list = async move { informer.synced_any().await.map_err(|it| it.context(side)) };
        self.first_lists.push(first_list.boxed());
        self
    }
}

pub(super) async fn run(
    state: SyncState,
    mut controller: Controller<()>,
    problems: Problems,
    ownership: Option<Ownership>,
) -> Result<()> {
    let (state, failures) = (Arc::new(state), problems.clone());
    if let Some(ownership) = ownership {
        let (state, problems) = (state.clone(), problems.clone());
        controller = controller.ownership(ownership.clone());
        let handover = ownership
            .changes()
            .flat_map(move |()| stream::iter(hand_over(&state, &problems, &ownership)));
        controller = controller.reconcile_on(handover);
    }
    let (reported, bound) = (problems.clone(), state.clone());
    let mut watches = Watches {
        state: state.clone(),
        controller: controller
            .backoff(Duration::from_millis(100), LATER)
            .health_check(move || reported.health())
            // A binding says which identity its sources have, and whether they are claimed.
            .watches_stream(state.bindings.informer.subscribe(), move |binding| {
                bound.endpoints.remember(binding.object().endpoint().url());
                let stores = bound.synced.iter().map(|it| it.sources.store());
                let sources = stores.flat_map(|store| store.in_cluster(binding.object().cluster()));
                Vec::from_iter(sources.map(|source| source.key()))
            })
            .on_error(move |key, failure| {
                failures.record(key, failure.error(), false);
            }),
        first_lists: Vec::new(),
    };
    for (at, synced) in state.synced.iter().enumerate() {
        watches = watches
            .add(UPSTREAM, &synced.sources, |_, source| [source.key()])
            .add(DOWNSTREAM, &synced.copies, source_of);
        if let Some(namespaces) = &synced.namespaces {
            watches = watches.add(UPSTREAM, namespaces, move |state, namespace| {
                let store = state.synced[at].sources.store();
                let sources = store.in_namespace(namespace.cluster(), namespace.name());
                Vec::from_iter(sources.iter().map(Object::key))
            });
        }
        if let Some(index) = &synced.index {
            let keys = move |state: &SyncState, copy: &_| named_by(state, at, copy);
            watches = watches.add(DOWNSTREAM, &index.informer, keys);
        }
    }
    for (at, related) in state.related.iter().enumerate() {
        watches = watches
            .add(UPSTREAM, &related.upstream, move |state, object| {
                let object = RelatedObject::new(state, &state.related[at], object.key());
                object.matters().then_some(object.key)
            })
            .add(DOWNSTREAM, &related.downstream, related_key);
    }
    let namespaces = &state.target.namespaces.informer;
    watches = watches.add(DOWNSTREAM, namespaces, |state, namespace| {
        state.target.namespaces.key_of(namespace)
    });

    let mut running = watches.controller.run(move |key| {
        let (state, problems) = (state.clone(), problems.clone());
        async move {
            let result = reconcile(&state, &key).await;
            match result.and_then(|action| state.target.throttle.expect_rest(&key).map(|()| action))
            {
                Ok(action) => {
                    problems.resolve(&key);
                    Ok(action)
                }
                Err(SyncError::Failed(error)) => Err(error.into()),
                Err(SyncError::Blocked {
                    why,
                    recheck,
                    degrades_health,
                }) => {
                    if problems.record(&key, &why, degrades_health) {
                        tracing::warn!(%key, "{why}");
                    }
                    Ok(Action::requeue(recheck))
                }
            }
        }
    });
    tokio::select! {
        ended = &mut running => return ended,
        listed = try_join_all(watches.first_lists) => listed?,
    };
    tracing::info!("both sides are listed");
    running.await
}

pub(super) async fn reconcile(state: &SyncState, key: &Key) -> SyncResult<Action> {
    let is_of = |informer: &Informer| informer.resource().group_resource() == *key.resource();
    if let Some(synced) = state.synced.iter().find(|it| is_of(&it.sources)) {
        state.reconcile(synced, key).await
    } else if let Some(related) = state.related.iter().find(|it| is_of(&it.upstream)) {
        if !state.target.is_listed(key).await? {
            return Ok(Action::requeue(SOON));
        }
        let object = RelatedObject::new(state, related, key.clone());
        object.reconcile().await
    } else {
        let in_use = |namespace: &Object| is_in_use(state, namespace);
        Ok(state.target.namespaces.reconcile(key, in_use).await?)
    }
}

/// Forgets what is another replica's now. Gives the keys of our copies without a source, since a
/// standby drops the key of a source that goes.
fn hand_over(state: &SyncState, problems: &Problems, ownership: &Ownership) -> Vec<Key> {
    let is_ours = |key: &Key| ownership.owns(key.cluster());
    state.departures.retain(is_ours);
    state.seen.lock().retain(is_ours);
    state.stranded.lock().retain(is_ours);
    for (key, _) in problems.list().iter().filter(|(key, _)| !is_ours(key)) {
        problems.resolve(key);
    }
    let synced = state.synced.iter().map(|it| (&it.sources, &it.copies));
    let related = state
        .related
        .iter()
        .map(|it| (&it.upstream, &it.downstream));
    let mut keys = Vec::new();
    for (sources, copies) in synced.chain(related) {
        let copies = copies.store().list();
        let all = copies.iter().filter_map(|copy| source_of(state, copy));
        keys.extend(all.filter(|key| is_ours(key) && sources.store().get(key).is_none()));
    }
    keys
}

pub(super) fn source_of(state: &SyncState, copy: &Object) -> Option<Key> {
    state.target.format.source_of(copy)
}

/// The related objects that a copy of the synced resource `at` names.
fn named_by(state: &SyncState, at: usize, copy: &Full<Value>) -> Vec<Key> {
    let named = |of| named_in(&state.synced[at].config, &of, copy);
    source_of(state, copy.object()).map_or_else(Vec::new, named)
}

/// The related objects that `copy` names, whose source is `of`.
pub(super) fn named_in(config: &SyncConfig, of: &Key, copy: &Value) -> Vec<Key> {
    let mut keys = Vec::new();
    for field in config.fields.iter().filter(|_| of.namespace().is_some()) {
        let key = |name| Key::new(&field.resource, of.cluster(), of.namespace(), name);
        keys.extend(field.names(copy).map(key));
    }
    keys
}

/// A downstream original has no marks, and is traced through its namespace.
fn related_key(state: &SyncState, object: &Object) -> Option<Key> {
    source_of(state, object).or_else(|| {
        let namespaces = state.target.namespaces.informer.store();
        let downstream = namespaces.find(object.cluster(), None, object.namespace()?)?;
        let (cluster, upstream) = state.target.format.source_of_namespace(&downstream)?;
        let (resource, name) = (object.resource(), object.name());
        let upstream = upstream.filter(|it| *it != ANY_NAMESPACE)?;
        Some(Key::new(resource, &cluster, Some(upstream), name))
    })
}

/// Whether a downstream namespace holds a copy, or is about to.
fn is_in_use(state: &SyncState, namespace: &Object) -> bool {
    let Some((cluster, upstream)) = state.target.format.source_of_namespace(namespace) else {
        return true;
    };
    state.synced.iter().any(|synced| {
        let (copies, sources) = (synced.copies.store(), synced.sources.store());
        let is_inside = |source: &Object| {
            (source.namespace() == upstream || upstream == Some(ANY_NAMESPACE))
                && synced.selects(source) != Some(false)
                && !state.stranded.lock().contains(&source.key())
        };
        !(copies.in_namespace(namespace.cluster(), namespace.name())).is_empty()
            || sources.in_cluster(&cluster).iter().any(is_inside)
    })
}
