//! The URLs behind an APIExportEndpointSlice or a list of Shards, as they come and go.

use crate::{
    error::{Error, Result},
    informer::{Informer, InformerBuilder, LaneSet, Lanes, Registry},
    name::{Endpoint, View},
    object::Full,
    watch::{Context, State},
};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use std::collections::BTreeSet;
use tokio::sync::watch;

/// Objects on the server that name the endpoints to watch.
#[derive(Clone, Debug)]
pub(crate) enum Directory {
    Slice { name: String },
    Shards,
}

impl Directory {
    /// Follows the directory that lies in `view`.
    pub(crate) fn follow(self, context: Context, view: View) -> Lanes {
        Lanes::following(|lanes| async move {
            match self.informer(&context, &view) {
                Ok(informer) => self.publish(&context, &view, informer, lanes).await,
                Err(error) => lanes.send_modify(|set| set.state = State::Failing(error)),
            }
        })
    }

    fn informer(&self, context: &Context, view: &View) -> Result<Informer<Full<Value>>> {
        let registry = Registry::for_view(context.clone(), view.clone());
        let builder = |resource: &str| InformerBuilder::new(&registry, resource.parse());
        match self {
            Self::Slice { name } => builder("apiexportendpointslices.v1alpha1.apis.kcp.io")
                .name(name)
                .start(),
            Self::Shards => builder("shards.v1alpha1.core.kcp.io").start(),
        }
    }

    async fn publish(
        &self,
        context: &Context,
        view: &View,
        informer: Informer<Full<Value>>,
        lanes: watch::Sender<LaneSet>,
    ) {
        let mut changes = stream::select(
            informer.subscribe().map(drop),
            informer.statuses().map(drop),
        )
        .ready_chunks(1024);
        while changes.next().await.is_some() {
            let (status, objects) = (informer.status(), informer.store().list());
            let urls: BTreeSet<&str> = objects
                .iter()
                .flat_map(|object| self.urls(object))
                .collect();
            let (mut endpoints, mut problem) = (BTreeSet::new(), None::<Error>);
            for url in urls {
                match Endpoint::parse(url) {
                    Ok((endpoint, _)) => drop(endpoints.insert(endpoint)),
                    Err(error) => problem = Some(error.context(self.describe(view))),
                }
            }
            let problem =
                problem.or_else(|| status.undecodable().next().map(|(_, error)| error.clone()));
            let is_complete =
                status.state().is_synced() && problem.is_none() && !objects.is_empty();
            let state = match (status.state(), problem) {
                (State::Synced, Some(error)) => State::Failing(error),
                (State::Synced, None) if objects.is_empty() => {
                    State::Waiting(format!("{} does not exist yet", self.describe(view)))
                }
                (State::Synced, None) if endpoints.is_empty() => State::Waiting(format!(
                    "{} has no URLs yet; one appears with the first binding on a shard",
                    self.describe(view)
                )),
                (state, _) => state.clone(),
            };
            lanes.send_modify(|set| {
                set.state = state;
                set.is_complete = is_complete;
                set.replace(context, endpoints.into_iter().map(View::wildcard));
            });
        }
    }

    fn urls<'a>(&self, object: &'a Value) -> Vec<&'a str> {
        match self {
            Self::Slice { .. } => {
                let endpoints = object["status"]["endpoints"]
                    .as_array()
                    .into_iter()
                    .flatten();
                endpoints
                    .filter_map(|endpoint| endpoint["url"].as_str())
                    .collect()
            }
            // `externalURL` may be a front proxy, which refuses wildcards.
            Self::Shards => Vec::from_iter(object["spec"]["baseURL"].as_str()),
        }
    }

    fn describe(&self, view: &View) -> String {
        match self {
            Self::Slice { name } => format!("the APIExportEndpointSlice {name:?} in {view}"),
            Self::Shards => format!("the list of Shards in {view}"),
        }
    }
}
