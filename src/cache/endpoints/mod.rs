//! The URLs behind an APIExportEndpointSlice or a list of Shards, as they come and go.

mod withdrawn;

use crate::{
    cache::{
        informer::{EndpointSet, Endpoints, Informer, InformerBuilder, Registry},
        watch::{State, WatchContext},
    },
    model::{ClusterScope, Endpoint, Error, ErrorKind, Full, Result},
};
use futures_util::StreamExt;
use serde_json::Value;
use std::collections::BTreeSet;
use tokio::sync::watch;
use withdrawn::{DropReason, WithdrawnUrls};

/// Objects on the server that name the endpoints to watch.
#[derive(Clone, Debug)]
pub(crate) enum EndpointSource {
    Slice { name: String },
    Shards,
}

impl EndpointSource {
    /// Follows the slice, or the Shards, in `scope`.
    pub(crate) fn follow(self, context: WatchContext, scope: ClusterScope) -> Endpoints {
        Endpoints::following(|endpoints| async move {
            match self.informer(&context, &scope) {
                Ok(informer) => self.publish(&context, &scope, informer, endpoints).await,
                Err(error) => endpoints.send_modify(|set| set.state = State::Failing(error)),
            }
        })
    }

    fn informer(
        &self,
        context: &WatchContext,
        scope: &ClusterScope,
    ) -> Result<Informer<Full<Value>>> {
        let registry = Registry::for_scope(context.clone(), scope.clone());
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
        context: &WatchContext,
        scope: &ClusterScope,
        informer: Informer<Full<Value>>,
        endpoints: watch::Sender<EndpointSet>,
    ) {
        let mut changes = informer.batches();
        let (mut followed, mut withdrawn) = (BTreeSet::new(), WithdrawnUrls::new());
        let mut last_departure = None;
        loop {
            let departed = tokio::select! {
                Some(_) = changes.next() => None,
                Some(departed) = withdrawn.next() => Some(departed),
            };
            if let Some((endpoint, _)) = &departed {
                withdrawn.remove(endpoint);
            }
            let (listed, mut state) = self.read(scope, &informer);
            let is_known = state.is_synced();
            if let Some((endpoint, departure)) = departed.filter(|_| is_known) {
                followed.remove(&endpoint);
                last_departure = Some(departure);
            }
            // A Shard that is no longer listed has no bindings of ours to be asked for.
            if is_known && matches!(self, Self::Shards) {
                followed.clear();
            }
            followed.extend(listed.iter().cloned());
            let unlisted =
                Vec::from_iter(followed.difference(&listed).filter(|_| is_known).cloned());
            withdrawn::ask_only(&mut withdrawn, context, &unlisted);
            match &state {
                State::Synced if followed.is_empty() => {
                    state = State::Waiting(format!(
                        "{} has no URLs yet; one appears with the first binding on a shard",
                        self.describe(scope)
                    ));
                }
                State::Waiting(reason) if !followed.is_empty() => {
                    let error = Error::new(ErrorKind::Unavailable, reason);
                    state = State::Failing(error.hint("its last known URLs are followed on"));
                }
                _ => {}
            }
            endpoints.send_modify(|set| {
                set.state = state;
                set.is_complete = is_known
                    && (!followed.is_empty() || last_departure == Some(DropReason::NoBinding));
                set.withdrawn = unlisted;
                set.replace(
                    context,
                    followed.iter().cloned().map(ClusterScope::wildcard),
                );
            });
        }
    }

    /// The endpoints that are listed now. Only under `Synced` does a missing one mean anything.
    fn read(
        &self,
        scope: &ClusterScope,
        informer: &Informer<Full<Value>>,
    ) -> (BTreeSet<Endpoint>, State) {
        let (status, objects) = (informer.status(), informer.store().list());
        let mut problem = status.undecodable().next().map(|(_, error)| error.clone());
        let mut endpoints = BTreeSet::new();
        for url in objects.iter().flat_map(|object| self.urls(object)) {
            match Endpoint::parse(url) {
                Ok((endpoint, _)) => drop(endpoints.insert(endpoint)),
                Err(error) => problem = Some(error.context(self.describe(scope))),
            }
        }
        let waiting = |why: &str| State::Waiting(format!("{} {why}", self.describe(scope)));
        let false_condition = objects
            .iter()
            .find_map(|object| self.false_condition(object));
        let state = match (status.state(), problem, false_condition) {
            (State::Synced, Some(error), _) => State::Failing(error),
            (State::Synced, None, _) if objects.is_empty() => waiting("does not exist yet"),
            (State::Synced, None, Some(condition)) => waiting(&condition),
            (state, ..) => state.clone(),
        };
        (endpoints, state)
    }

    /// kcp empties a slice whose export or partition is missing, while the bindings live on.
    fn false_condition(&self, object: &Value) -> Option<String> {
        let Self::Slice { .. } = self else {
            return None;
        };
        let mut conditions = object["status"]["conditions"].as_array()?.iter();
        let condition = conditions.find(|condition| condition["status"] == "False")?;
        let [name, reason] =
            ["type", "reason"].map(|field| condition[field].as_str().unwrap_or_default());
        Some(format!(
            "has the False condition {name:?}, for the reason {reason:?}"
        ))
    }

    fn urls<'a>(&self, object: &'a Value) -> Vec<&'a str> {
        match self {
            Self::Slice { .. } => {
                let endpoints = object["status"]["endpoints"].as_array();
                let urls = endpoints.into_iter().flatten().map(|it| &it["url"]);
                urls.filter_map(Value::as_str).collect()
            }
            // `externalURL` may be a front proxy, which refuses wildcards.
            Self::Shards => Vec::from_iter(object["spec"]["baseURL"].as_str()),
        }
    }

    fn describe(&self, scope: &ClusterScope) -> String {
        match self {
            Self::Slice { name } => format!("the APIExportEndpointSlice {name:?} in {scope}"),
            Self::Shards => format!("the list of Shards in {scope}"),
        }
    }
}
