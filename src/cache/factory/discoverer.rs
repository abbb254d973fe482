//! Finds resources by polling discovery: all of a workspace or virtual workspace, and a shard's
//! built-ins.

use super::{resources::ResultSlot, selection::ResourceSelection};
use crate::{
    cache::{
        informer::{Informer, InformerBuilder, Registry},
        store::Event,
        watch::{self, State, WatchContext},
    },
    model::{ClusterScope, Error, ErrorKind, GroupKey, Item, Object, Resource, Result},
    routing::{absence::Subject, discovery},
    wire::backoff::Backoff,
};
use futures_util::{
    FutureExt, StreamExt, stream,
    stream::{BoxStream, SelectAll},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    sync::Arc,
    time::Duration,
};

const GROUPS_AT_ONCE: usize = 8;
/// Discovery trails the change that causes it, so polls start this close and then spread out.
const FIRST_POLL: Duration = Duration::from_secs(1);
const CRDS: &str = "apiextensions.k8s.io";
const BINDINGS: &str = "apis.kcp.io";

#[derive(Default)]
struct ApiGroup {
    wanted: Vec<Resource>,
    problem: Option<Error>,
}

pub(super) struct Discoverer<'a> {
    context: &'a WatchContext,
    registry: &'a Arc<Registry>,
    scope: &'a ClusterScope,
    selection: &'a ResourceSelection,
    slot: ResultSlot,
    groups: BTreeMap<String, ApiGroup>,
    /// What earlier polls found, and whether the latest one lacked it. Discovery can miss a CRD
    /// while its versions change, or kcp starts, so it takes two polls in a row and a proof
    /// to drop a resource.
    found_before: BTreeMap<Resource, bool>,
    hinted: BTreeSet<&'static str>,
    hints: SelectAll<BoxStream<'static, ()>>,
}

impl<'a> Discoverer<'a> {
    pub(super) fn new(
        registry: &'a Arc<Registry>,
        scope: &'a ClusterScope,
        selection: &'a ResourceSelection,
        slot: ResultSlot,
    ) -> Self {
        Self {
            context: &registry.context,
            registry,
            scope,
            selection,
            slot,
            groups: BTreeMap::new(),
            found_before: BTreeMap::new(),
            hinted: BTreeSet::new(),
            hints: SelectAll::new(),
        }
    }

    /// Runs until it is dropped.
    pub(super) async fn run(mut self) {
        let interval = self.selection.discovery_interval;
        let mut delays = Backoff::new(FIRST_POLL.min(interval), interval);
        loop {
            let failure = self.poll().await.err();
            if failure.is_none() && self.drop_missing().await {
                delays.reset();
            }
            let is_troubled =
                failure.is_some() || self.groups.values().any(|group| group.problem.is_some());
            let away = failure
                .as_ref()
                .and_then(Error::retry_after)
                .unwrap_or_default();
            let state = match failure {
                None => State::Synced,
                Some(error) => self.explain(error).await,
            };
            // A shard's built-ins change only with its release.
            let delay = if self.scope.is_shard_wildcard() && !is_troubled {
                interval
            } else {
                delays.next_delay()
            };
            self.slot.write(|result| result.state = state);
            tokio::time::sleep(away + delay.min(FIRST_POLL / 2)).await;
            tokio::select! {
                () = tokio::time::sleep(delay.saturating_sub(FIRST_POLL / 2)) => {}
                Some(()) = self.hints.next() => delays.reset(),
            }
            while let Some(Some(())) = self.hints.next().now_or_never() {}
        }
    }

    async fn explain(&mut self, error: Error) -> State {
        match error.kind() {
            ErrorKind::NotServed | ErrorKind::NotFound => {
                match watch::expect_kcp(self.context, self.scope).await {
                    Ok(()) => State::Waiting(error.to_string()),
                    Err(error) => State::Failing(error),
                }
            }
            _ => State::Failing(error),
        }
    }

    async fn poll(&mut self) -> Result<(), Error> {
        let (context, scope) = (self.context, self.scope);
        let mut names = discovery::group_names(&context.transport, scope).await?;
        self.follow_hints(&names);
        names.retain(|name| self.selection.may_want(name));
        for (gone, _) in self.groups.extract_if(.., |name, _| !names.contains(name)) {
            context.discovery.invalidate(&GroupKey::new(scope, &gone));
        }
        self.publish();
        let fetches = stream::iter(names).map(|name| async move {
            let api = context.discovery.fresh(&GroupKey::new(scope, &name)).await;
            (name, api)
        });
        // Each group is published as it arrives, so one that hangs holds up no other.
        let mut fetches = fetches.buffer_unordered(GROUPS_AT_ONCE);
        while let Some((name, api)) = fetches.next().await {
            let group = self.groups.entry(name).or_default();
            match api {
                Ok(api) => {
                    let wanted = api.preferred().filter(|api| {
                        self.selection
                            .wants(api.resource(), |verb| api.supports(verb))
                    });
                    *group = ApiGroup {
                        wanted: wanted.map(|api| api.resource().group_resource()).collect(),
                        problem: None,
                    };
                }
                Err(error) => {
                    if group.problem.is_none() {
                        tracing::warn!(%error, "an API group cannot be discovered; the others go on");
                    }
                    group.problem = Some(error);
                }
            }
            self.publish();
        }
        Ok(())
    }

    fn wanted(&self) -> impl Iterator<Item = &Resource> {
        self.groups.values().flat_map(|group| &group.wanted)
    }

    /// Returns whether a resource is missing for the first time.
    async fn drop_missing(&mut self) -> bool {
        let found = BTreeSet::from_iter(self.wanted().cloned());
        let mut is_news = false;
        for (resource, was_missing) in self.found_before.clone() {
            if found.contains(&resource) {
                continue;
            }
            is_news |= !was_missing;
            // One that is there but no longer wanted, for its verbs, is dropped too.
            let api = Subject::Api(self.scope, &resource);
            if was_missing && self.context.prover().presence(api).await.known().is_ok() {
                self.found_before.remove(&resource);
            } else {
                self.found_before.insert(resource, true);
            }
        }
        self.found_before
            .extend(found.into_iter().map(|resource| (resource, false)));
        self.publish();
        is_news
    }

    fn publish(&self) {
        self.slot.write(|result| {
            let resources = self.wanted().chain(self.found_before.keys());
            result.resources = resources.map(|wanted| (wanted.clone(), 0)).collect();
            result.problems = self
                .groups
                .values()
                .filter_map(|group| group.problem.clone())
                .collect();
        });
    }

    /// Watches CRDs and bindings where the caller may, only to poll sooner when they change.
    fn follow_hints(&mut self, groups: &[String]) {
        for group in [CRDS, BINDINGS] {
            if self.scope.is_shard_wildcard()
                || !groups.iter().any(|name| name == group)
                || !self.hinted.insert(group)
            {
                continue;
            }
            self.hints.push(if group == BINDINGS {
                changes(self.registry.bindings())
            } else {
                let registry = Registry::for_scope(self.context.clone(), self.scope.clone());
                let crds = InformerBuilder::<Object>::new(
                    &registry,
                    Resource::new(group, "customresourcedefinitions"),
                );
                changes(crds.drop_annotations(["*"]).start())
            });
        }
    }
}

/// Yields for each change after the first list. It ends if the informer is refused.
fn changes<T: Item>(informer: Result<Informer<T>>) -> BoxStream<'static, ()> {
    let events = async move {
        let informer = informer.ok()?;
        informer.synced().await.ok()?;
        Some(
            informer
                .subscribe()
                .skip_while(|event| ready(!matches!(event, Event::Synced))),
        )
    };
    events
        .into_stream()
        .filter_map(ready)
        .flatten()
        .map(drop)
        .boxed()
}
