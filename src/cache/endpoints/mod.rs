//! The URLs behind an APIExportEndpointSlice, a WorkspaceType or a list of Shards, as they come and go.

mod url_list;
mod withdrawn;

pub(crate) use url_list::Hook;

use crate::{
    apis::{APIExportEndpointSlice, Shard, WorkspaceType},
    cache::{
        informer::{EndpointSet, Endpoints, Informer, InformerBuilder, Registry},
        watch::{State, WatchContext},
    },
    model::{ClusterScope, Endpoint, Error, ErrorKind, Full, Result},
};
use futures_util::StreamExt;
use std::collections::BTreeSet;
use tokio::sync::watch;
use url_list::UrlList;
use withdrawn::{DropReason, WithdrawnUrls};

/// Objects on the server that name the endpoints to watch.
#[derive(Clone, Debug)]
pub(crate) enum EndpointSource {
    Slice {
        name: String,
    },
    /// The WorkspaceType of this name.
    Type(String, Hook),
    Shards,
}

impl EndpointSource {
    /// Follows the slice, the type or the Shards in `scope`.
    pub(crate) fn follow(self, context: WatchContext, scope: ClusterScope) -> Endpoints {
        Endpoints::following(|endpoints| async move {
            let (context, scope) = (&context, &scope);
            match self {
                Self::Slice { .. } => {
                    self.publish::<APIExportEndpointSlice>(context, scope, endpoints)
                        .await
                }
                Self::Type(..) => {
                    self.publish::<WorkspaceType>(context, scope, endpoints)
                        .await
                }
                Self::Shards => self.publish::<Shard>(context, scope, endpoints).await,
            }
        })
    }

    fn informer<L: UrlList>(
        &self,
        context: &WatchContext,
        scope: &ClusterScope,
    ) -> Result<Informer<Full<L>>> {
        let registry = Registry::for_scope(context.clone(), scope.clone());
        let builder: InformerBuilder = InformerBuilder::new(&registry, L::RESOURCE.parse());
        match self {
            Self::Slice { name } | Self::Type(name, _) => builder.name(name).full().start(),
            Self::Shards => builder.full().start(),
        }
    }

    async fn publish<L: UrlList>(
        &self,
        context: &WatchContext,
        scope: &ClusterScope,
        endpoints: watch::Sender<EndpointSet>,
    ) {
        let informer = match self.informer::<L>(context, scope) {
            Ok(informer) => informer,
            Err(error) => return endpoints.send_modify(|set| set.state = State::Failing(error)),
        };
        let mut changes = informer.batches();
        let (mut followed, mut withdrawn) = (BTreeSet::new(), WithdrawnUrls::new());
        let (mut last_departure, mut last_mistake) = (None, None);
        loop {
            let departed = tokio::select! {
                Some(_) = changes.next() => None,
                Some(departed) = withdrawn.next() => Some(departed),
            };
            if let Some((endpoint, _)) = &departed {
                withdrawn.remove(endpoint);
            }
            let (listed, mut state) = self.read(scope, &informer);
            let mistake = (informer.store().list().first()).and_then(|it| it.mistake(self));
            if let Some(mistake) = mistake.filter(|_| mistake != last_mistake) {
                tracing::warn!("{} {mistake}", self.describe(scope));
            }
            last_mistake = mistake;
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
                    let advice = match self {
                        Self::Slice { .. } => "; one appears with the first binding on a shard",
                        Self::Type(..) | Self::Shards => "",
                    };
                    let list = self.describe(scope);
                    state = State::Waiting(format!("{list} has no URLs yet{advice}"));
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
                    && (!followed.is_empty() || last_departure == Some(DropReason::Unused));
                set.withdrawn = unlisted;
                set.replace(
                    context,
                    followed.iter().cloned().map(ClusterScope::wildcard),
                );
            });
        }
    }

    /// The endpoints that are listed now. Only under `Synced` does a missing one mean anything.
    fn read<L: UrlList>(
        &self,
        scope: &ClusterScope,
        informer: &Informer<Full<L>>,
    ) -> (BTreeSet<Endpoint>, State) {
        let (status, objects) = (informer.status(), informer.store().list());
        let mut problem = status.undecodable().next().map(|(_, error)| error.clone());
        let mut endpoints = BTreeSet::new();
        let urls = objects.iter().flat_map(|object| object.urls(self));
        for url in urls.filter(|url| !url.is_empty()) {
            match Endpoint::parse(url) {
                Ok((endpoint, _)) => drop(endpoints.insert(endpoint)),
                Err(error) => problem = Some(error.context(self.describe(scope))),
            }
        }
        let waiting = |why: &str| State::Waiting(format!("{} {why}", self.describe(scope)));
        let mut conditions = objects.iter().flat_map(|object| object.conditions());
        let false_condition = conditions.find(|it| it.status == "False").map(|it| {
            let (name, reason) = (&it.type_, it.reason.as_deref().unwrap_or_default());
            format!("has the False condition {name:?}, for the reason {reason:?}")
        });
        let state = match (status.state(), problem, false_condition) {
            (State::Synced, Some(error), _) => State::Failing(error),
            (State::Synced, None, _) if objects.is_empty() => waiting("does not exist yet"),
            (State::Synced, None, Some(condition)) => waiting(&condition),
            (state, ..) => state.clone(),
        };
        (endpoints, state)
    }

    fn describe(&self, scope: &ClusterScope) -> String {
        match self {
            Self::Slice { name } => format!("the APIExportEndpointSlice {name:?} in {scope}"),
            Self::Type(name, _) => format!("the WorkspaceType {name:?} in {scope}"),
            Self::Shards => format!("the list of Shards in {scope}"),
        }
    }
}
