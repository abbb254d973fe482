//! Follows which resources an endpoint's CRDs and APIBindings define, so that the informers that
//! wait there need not keep asking.

use super::{handle::Informer, registry::Registry};
use crate::{
    cache::{
        store::Event,
        watch::{Definitions, State, Subscribe, WatchTarget},
    },
    model::{ClusterScope, EndpointKind, Full, Item, Key, Object, Resource, Result},
};
use futures_util::{StreamExt, stream, stream::BoxStream};
use std::{collections::HashMap, sync::Arc};
use tokio::sync::watch;

/// `None` where definitions cannot be expected to be readable, and for their own informers.
pub(super) fn subscriber<T: Item>(
    registry: &Arc<Registry>,
    target: &WatchTarget,
    resource: &Resource,
) -> Option<Subscribe> {
    let is_definition =
        T::FULL && ["apibindings", "customresourcedefinitions"].contains(&resource.plural());
    let scope = &target.scope;
    if is_definition || scope.cluster.is_some() || scope.endpoint.kind() == EndpointKind::Virtual {
        return None;
    }
    let (registry, target) = (registry.unfiltered().clone(), target.clone());
    Some(Box::new(move || {
        let (registry, scope) = (registry.clone(), target.scope.clone());
        target.definitions.subscribe(|sender| async move {
            if let Err(error) = follow(&registry, &scope, &sender).await {
                tracing::debug!(%error, "definitions are not followed");
                sender.send_modify(|all| all.has_settled = true);
            }
        })
    }))
}

/// What one informer of definitions says of one endpoint.
struct Batch {
    /// `None` until the first attempt to list is over.
    is_complete: Option<bool>,
    /// With the resources that each defines now, unless it has left.
    changes: Vec<(Key, Option<Vec<Resource>>)>,
}

async fn follow(
    registry: &Arc<Registry>,
    scope: &ClusterScope,
    sender: &watch::Sender<Definitions>,
) -> Result<()> {
    let is_shard = scope.is_shard_wildcard();
    let mut sources = vec![batches(&registry.bindings()?, scope, |it| {
        it.resources().collect()
    })];
    if is_shard {
        sources.push(batches(&registry.crds(scope)?, scope, |it| {
            Vec::from_iter(it.resource())
        }));
    }
    let (mut complete, mut known) = (vec![None; sources.len()], HashMap::new());
    let numbered = sources.into_iter().enumerate();
    let mut batches = stream::select_all(numbered.map(|(at, it)| it.map(move |batch| (at, batch))));
    while let Some((at, batch)) = batches.next().await {
        complete[at] = batch.is_complete;
        sender.send_if_modified(|all| {
            let (before, mut has_changed) = ((all.has_settled, all.is_complete), false);
            for (key, new) in batch.changes {
                let old = known.remove(&key);
                if old != new {
                    all.replace(&old.unwrap_or_default(), new.as_deref().unwrap_or_default());
                    has_changed = true;
                }
                known.extend(new.map(|new| (key, new)));
            }
            // A virtual workspace also serves what is claimed, so there a binding is only a hint.
            all.has_settled |= !is_shard || complete.iter().all(Option::is_some);
            all.is_complete = is_shard && complete.iter().all(|it| *it == Some(true));
            has_changed || before != (all.has_settled, all.is_complete)
        });
    }
    Ok(())
}

fn batches<K: 'static>(
    informer: &Informer<Full<K>>,
    scope: &ClusterScope,
    defines: fn(&K) -> Vec<Resource>,
) -> BoxStream<'static, Batch>
where
    Full<K>: Item,
{
    let endpoint = scope.endpoint.clone();
    let batches = informer.batches().map(move |(status, events)| {
        // Each shard has `system:` clusters of the same names, and a store holds only one of each.
        let is_here = |it: &Object| {
            *it.endpoint() == endpoint || it.cluster().as_str().starts_with("system:")
        };
        let change = |event: &Event<Full<K>>| {
            let definition = event.object()?;
            let counts = !matches!(event, Event::Deleted(_)) && is_here(definition.object());
            Some((
                definition.object().key(),
                counts.then(|| defines(definition)),
            ))
        };
        let is_complete = status
            .endpoints
            .get(&endpoint)
            .and_then(|it| match it.state {
                State::Syncing if !it.has_listed => None,
                State::Syncing | State::Synced => Some(it.undecodable.0.is_empty()),
                State::Waiting(_) | State::Failing(_) => Some(false),
            });
        Batch {
            is_complete,
            changes: events.iter().filter_map(change).collect(),
        }
    });
    batches.boxed()
}
