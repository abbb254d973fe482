//! Wires every informer to one controller.

use super::{primary::Context, problems::Problems, timers::LATER};
use crate::{
    Full, Informer, Item, Key, Object, Result,
    controller::{Action, Controller},
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use serde_json::Value;
use std::{sync::Arc, time::Duration};

/// Informers are joined as streams, so that an API which is missing on one side holds up no other.
struct Wiring {
    context: Arc<Context>,
    controller: Controller<()>,
    first_lists: Vec<BoxFuture<'static, Result<()>>>,
}

impl Wiring {
    fn watch<T: Item, K: IntoIterator<Item = Key>>(
        mut self,
        side: &'static str,
        informer: &Informer<T>,
        keys: impl Fn(&Context, &T) -> K + Send + 'static,
    ) -> Self {
        let (context, informer) = (self.context.clone(), informer.clone());
        let mapper = move |item: &T| keys(&context, item);
        self.controller = self.controller.watches_stream(informer.subscribe(), mapper);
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
    context: Context,
    controller: Controller<()>,
    problems: Problems,
) -> Result<()> {
    const ABOVE: &str = "watch the source";
    const BELOW: &str = "watch the target";
    let (context, failures) = (Arc::new(context), problems.clone());
    let mut wiring = Wiring {
        context: context.clone(),
        controller: controller
            .backoff(Duration::from_millis(100), LATER)
            .on_error(move |key, failure| failures.record(key, failure.error())),
        first_lists: Vec::new(),
    };
    for (at, lane) in context.lanes.iter().enumerate() {
        wiring = wiring
            .watch(ABOVE, &lane.sources, |_, source| [source.key()])
            .watch(BELOW, &lane.copies, |context, copy| {
                context.target.format.source_of(copy)
            });
        if let Some(namers) = &lane.namers {
            wiring = wiring.watch(BELOW, &namers.informer, move |context, copy| {
                named_by(context, at, copy)
            });
        }
    }
    for (at, lane) in context.related.iter().enumerate() {
        wiring = wiring
            .watch(ABOVE, &lane.above, move |context, object| {
                let relation = context.relation(&context.related[at], object.key());
                relation.matters().then_some(relation.key)
            })
            .watch(BELOW, &lane.below, related_below);
    }
    let namespaces = &context.target.namespaces.informer;
    wiring = wiring.watch(BELOW, namespaces, |context, namespace| {
        context.target.namespaces.key_of(namespace)
    });

    let mut running = wiring.controller.run(move |key| {
        let (context, problems) = (context.clone(), problems.clone());
        async move {
            let action = reconcile(&context, &key).await?;
            problems.resolve(&key);
            Ok(action)
        }
    });
    tokio::select! {
        ended = &mut running => return ended,
        listed = try_join_all(wiring.first_lists) => listed?,
    };
    tracing::info!("both sides are listed");
    running.await
}

async fn reconcile(context: &Context, key: &Key) -> Result<Action> {
    let is_of = |informer: &Informer| informer.resource().group_resource() == *key.resource();
    if let Some(lane) = context.lanes.iter().find(|lane| is_of(&lane.sources)) {
        context.reconcile_source(lane, key).await
    } else if let Some(lane) = context.related.iter().find(|lane| is_of(&lane.above)) {
        context.relation(lane, key.clone()).reconcile().await
    } else {
        let in_use = |namespace: &Object| is_in_use(context, namespace);
        context.target.namespaces.reconcile(key, in_use).await
    }
}

/// The related objects that a copy in the lane `at` names.
fn named_by(context: &Context, at: usize, copy: &Full<Value>) -> Vec<Key> {
    let source = context.target.format.source_of(copy.object());
    let Some(source) = source.filter(|source| source.namespace().is_some()) else {
        return Vec::new();
    };
    let mut keys = Vec::new();
    for reference in &context.lanes[at].rules.references {
        let key = |name| {
            Key::new(
                &reference.resource,
                source.cluster(),
                source.namespace(),
                name,
            )
        };
        keys.extend(reference.names(copy).map(key));
    }
    keys
}

/// An original below has no marks, and is traced through its namespace.
fn related_below(context: &Context, object: &Object) -> Option<Key> {
    let target = &context.target;
    let in_namespace = || {
        let namespaces = target.namespaces.informer.store();
        let below = namespaces.find(object.cluster(), None, object.namespace()?)?;
        let (cluster, above) = target.format.source_of_namespace(&below)?;
        Some(Key::new(
            object.resource(),
            &cluster,
            Some(above?),
            object.name(),
        ))
    };
    target.format.source_of(object).or_else(in_namespace)
}

/// Whether a namespace below holds a copy, or is about to.
fn is_in_use(context: &Context, namespace: &Object) -> bool {
    let Some((cluster, above)) = context.target.format.source_of_namespace(namespace) else {
        return true;
    };
    context.lanes.iter().any(|lane| {
        let (copies, sources) = (lane.copies.store(), lane.sources.store());
        let is_inside = |source: &Object| source.namespace() == above;
        !(copies.in_namespace(namespace.cluster(), namespace.name())).is_empty()
            || sources.in_cluster(&cluster).iter().any(is_inside)
    })
}
