//! Joins every informer to one controller.

use super::{informers::SyncState, problems::Problems, related::RelatedObject, timers::LATER};
use crate::{
    Full, Informer, Item, Key, Object, Result,
    controller::{Action, Controller, Health},
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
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
        let first_list = async move {
            match informer.synced().await {
                // One shard's refusal is no reason to stop serving the others.
                Err(error) if !informer.status().has_synced() => Err(error.context(side)),
                _ => Ok(()),
            }
        };
        self.first_lists.push(first_list.boxed());
        self
    }
}

pub(super) async fn run(
    state: SyncState,
    controller: Controller<()>,
    problems: Problems,
) -> Result<()> {
    let (state, failures) = (Arc::new(state), problems.clone());
    let mut watches = Watches {
        state: state.clone(),
        controller: controller
            .backoff(Duration::from_millis(100), LATER)
            .on_error(move |key, failure| failures.record(key, failure.error())),
        first_lists: Vec::new(),
    };
    for (at, synced) in state.synced.iter().enumerate() {
        watches = watches
            .add(UPSTREAM, &synced.sources, |_, source| [source.key()])
            .add(DOWNSTREAM, &synced.copies, source_of);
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
            let action = reconcile(&state, &key).await?;
            problems.resolve(&key);
            Ok(action)
        }
    });
    tokio::select! {
        ended = &mut running => return ended,
        listed = try_join_all(watches.first_lists) => listed?,
    };
    tracing::info!("both sides are listed");
    running.await
}

async fn reconcile(state: &SyncState, key: &Key) -> Result<Action> {
    let is_of = |informer: &Informer| informer.resource().group_resource() == *key.resource();
    if let Some(synced) = state.synced.iter().find(|it| is_of(&it.sources)) {
        state.reconcile(synced, key).await
    } else if let Some(related) = state.related.iter().find(|it| is_of(&it.upstream)) {
        let object = RelatedObject::new(state, related, key.clone());
        object.reconcile().await
    } else {
        let in_use = |namespace: &Object| is_in_use(state, namespace);
        state.target.namespaces.reconcile(key, in_use).await
    }
}

fn source_of(state: &SyncState, copy: &Object) -> Option<Key> {
    state.target.format.source_of(copy)
}

/// The related objects that a copy of the synced resource `at` names.
fn named_by(state: &SyncState, at: usize, copy: &Full<Value>) -> Vec<Key> {
    let Some(of) = source_of(state, copy.object()).filter(|it| it.namespace().is_some()) else {
        return Vec::new();
    };
    let mut keys = Vec::new();
    for field in &state.synced[at].config.fields {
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
        Some(Key::new(resource, &cluster, Some(upstream?), name))
    })
}

/// Whether a downstream namespace holds a copy, or is about to.
fn is_in_use(state: &SyncState, namespace: &Object) -> bool {
    let Some((cluster, upstream)) = state.target.format.source_of_namespace(namespace) else {
        return true;
    };
    state.synced.iter().any(|synced| {
        let (copies, sources) = (synced.copies.store(), synced.sources.store());
        let is_inside = |source: &Object| source.namespace() == upstream;
        !(copies.in_namespace(namespace.cluster(), namespace.name())).is_empty()
            || sources.in_cluster(&cluster).iter().any(is_inside)
    })
}
