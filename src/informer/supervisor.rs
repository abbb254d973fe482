//! Runs one feed for each endpoint of a source, and sums up how they are doing.

use super::{lanes::Lanes, status::Status};
use crate::{
    error::{Error, ErrorKind},
    item::Item,
    name::Endpoint,
    store::Cache,
    watch::{ClusterFilter, Context, Feed, Lane, Rule, Spec, State, follow_bindings},
};
use futures_util::FutureExt;
use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

#[derive(Clone)]
pub(super) struct Supervisor<T> {
    pub(super) context: Context,
    pub(super) spec: Spec,
    pub(super) cluster_filters: Vec<ClusterFilter>,
    pub(super) cache: Arc<Cache<T>>,
    pub(super) status: watch::Sender<Status>,
}

impl<T: Item> Supervisor<T> {
    /// Runs until it is dropped.
    pub(super) async fn run(self, lanes: Arc<Lanes>) {
        let mut current = lanes.current.clone();
        let mut feeds: HashMap<Endpoint, AbortOnDropHandle<()>> = HashMap::new();
        loop {
            let set = current.borrow_and_update().clone();
            let is_wanted =
                |endpoint: &Endpoint| set.lanes.iter().any(|lane| lane.view.endpoint == *endpoint);
            for (endpoint, feed) in
                Vec::from_iter(feeds.extract_if(|endpoint, _| !is_wanted(endpoint)))
            {
                // Once it has really stopped, nothing can put its objects back.
                feed.abort();
                let _ = feed.await;
                self.cache.detach(&endpoint);
            }
            self.update(|status| {
                status.source = set.state.clone();
                status.endpoints.retain(|endpoint, _| is_wanted(endpoint));
                for lane in &set.lanes {
                    status
                        .endpoints
                        .entry(lane.view.endpoint.clone())
                        .or_default();
                }
            });
            for lane in &set.lanes {
                feeds
                    .entry(lane.view.endpoint.clone())
                    .or_insert_with(|| self.spawn(lane.clone()));
            }
            if current.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    fn spawn(&self, lane: Lane) -> AbortOnDropHandle<()> {
        let Self {
            context,
            spec,
            cache,
            ..
        } = self.clone();
        let span = tracing::info_span!(parent: None, "informer", resource = %spec.resource, view = %lane.view);
        let mut rules: Vec<_> = self
            .cluster_filters
            .iter()
            .map(ClusterFilter::subscribe)
            .collect();
        let pin = (!T::FULL && spec.resource.identity().is_some() && lane.view.is_shard_wildcard())
            .then(|| {
                let (rule, receiver) = watch::channel(Rule::Unknown(None));
                rules.push(receiver);
                follow_bindings(context.clone(), lane.clone(), spec.resource.clone(), rule)
            });
        let (supervisor, endpoint) = (self.clone(), lane.view.endpoint.clone());
        let tell = move |report| {
            supervisor.update(|status| drop(status.endpoints.insert(endpoint.clone(), report)))
        };
        let (supervisor, endpoint) = (self.clone(), lane.view.endpoint.clone());
        let feed = Feed::new(context, lane, spec, cache, rules, tell);
        let run = async move {
            let both = futures_util::future::join(
                feed.run(),
                futures_util::future::OptionFuture::from(pin),
            );
            // Only a caller's own code can panic here, and the store must not go stale unnoticed.
            if AssertUnwindSafe(both).catch_unwind().await.is_err() {
                let error = Error::new(
                    ErrorKind::Callback,
                    "the informer stopped: a cluster filter or a Deserialize panicked",
                );
                tracing::error!(%error);
                supervisor.update(|status| {
                    status.endpoints.entry(endpoint).or_default().state = State::Failing(error);
                });
            }
        };
        AbortOnDropHandle::new(tokio::spawn(run.instrument(span)))
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_modify(|status| {
            change(status);
            if !status.has_synced
                && status.is_settled()
                && status.endpoints.values().any(|report| report.has_listed)
            {
                status.has_synced = true;
                self.cache.mark_synced();
            }
        });
    }
}
