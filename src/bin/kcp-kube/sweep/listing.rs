//! Finds the objects: one informer for a resource, or a factory for all of them.

use super::{
    args::{Action, Args, Resources},
    edit::Edit,
    health::{self, Health},
    output::Output,
};
use anyhow::{Result, bail};
use futures_util::{StreamExt, stream::BoxStream};
use kcp_kube::{Client, Events, Factory, Informer, Object};
use std::time::{Duration, Instant};

/// For this long, a failure that may pass is tried again instead of reported.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_RESOURCES: usize = 10_000;

pub(crate) enum Listing {
    One(Informer),
    All(Factory),
}

impl Listing {
    pub(crate) fn start(client: &Client, args: &Args) -> Result<Self> {
        let flags = &args.flags;
        let selector = flags.selector.clone().unwrap_or_default();
        if let Resources::One(resource) = &args.resource {
            let mut informer = client.informer(resource).labels(selector);
            if let Some(namespace) = &flags.namespace {
                informer = informer.namespace(namespace);
            }
            return Ok(Self::One(informer.drop_annotations(["*"]).start()?));
        }
        let verb = match args.action {
            Action::List | Action::Watch => "list",
            Action::Write(Edit::Delete) => "delete",
            Action::Write(_) => "patch",
        };
        let mut factory = client.factory().labels(selector).verbs([verb]);
        if let Some(namespace) = &flags.namespace {
            factory = factory.namespace(namespace);
        }
        let factory = factory.max_informers(MAX_RESOURCES).drop_annotations(["*"]);
        Ok(Self::All(factory.start()?))
    }

    pub(crate) fn events(&self) -> Events {
        match self {
            Self::One(informer) => informer.subscribe(),
            Self::All(factory) => factory.subscribe(),
        }
    }

    /// The health now, and after each change.
    pub(crate) fn health(&self) -> BoxStream<'static, Health> {
        match self {
            Self::One(one) => one.statuses().map(|s| Health::of_informer(&s)).boxed(),
            Self::All(all) => all.statuses().map(|s| Health::of_factory(&s)).boxed(),
        }
    }

    /// Lists once, and reports what could not be listed. Returns the objects in order, and
    /// whether they are all.
    pub(crate) async fn finish(
        self,
        client: &Client,
        output: &Output,
    ) -> Result<(Vec<Object>, bool)> {
        let (started, mut changes) = (Instant::now(), self.health());
        let mut unreachable = std::pin::pin!(health::unreachable(client));
        let mut health = Health::default();
        loop {
            health = tokio::select! {
                Some(health) = changes.next() => health,
                error = &mut unreachable, if !health.has_listed => return Err(error),
            };
            let is_worth_retrying = health.may_recover && started.elapsed() < PATIENCE;
            if !health.is_syncing && !is_worth_retrying {
                break;
            }
        }
        health
            .problems
            .iter()
            .for_each(|problem| output.note(problem));
        if let Some(reason) = health.waiting {
            bail!(reason);
        }
        health
            .unserved
            .iter()
            .for_each(|reason| output.note(reason));

        let informers = match self {
            Self::One(informer) => vec![informer],
            Self::All(factory) => factory.informers(),
        };
        let mut objects: Vec<_> = informers
            .iter()
            .flat_map(|one| one.store().list())
            .collect();
        objects.sort_by_cached_key(Object::key);
        Ok((objects, health.problems.is_empty()))
    }
}
