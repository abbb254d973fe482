//! The endpoints that a source stands for, as they come and go.

use crate::{
    cache::watch::{State, WatchContext, WatchTarget},
    model::{ClusterScope, Endpoint},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Debug, Default)]
pub(crate) struct EndpointSet {
    /// How reading the list of endpoints is going. Never `Synced` while there is none.
    pub(crate) state: State,
    pub(crate) targets: Vec<WatchTarget>,
    /// Whether `targets` is known to be all that there are. If there are none, the last one has
    /// itself shown that nobody is left.
    pub(crate) is_complete: bool,
    /// Those of `targets` that their endpoint slice no longer lists.
    pub(crate) withdrawn: Vec<Endpoint>,
}

impl EndpointSet {
    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.targets.iter().map(|target| &target.scope.endpoint)
    }

    pub(crate) fn contains(&self, endpoint: &Endpoint) -> bool {
        self.endpoints().any(|other| other == endpoint)
    }

    /// Targets that stay keep their permits.
    pub(crate) fn replace(
        &mut self,
        context: &WatchContext,
        scopes: impl IntoIterator<Item = ClusterScope>,
    ) {
        let target =
            |scope: ClusterScope| match self.targets.iter().find(|target| target.scope == scope) {
                Some(target) => target.clone(),
                None => WatchTarget::new(scope, context.options.concurrent_lists),
            };
        self.targets = scopes.into_iter().map(target).collect();
    }
}

/// An [`EndpointSet`] that is kept current for as long as this lives.
pub(crate) struct Endpoints {
    pub(crate) current: watch::Receiver<EndpointSet>,
    _follower: Option<AbortOnDropHandle<()>>,
}

impl Endpoints {
    pub(crate) fn fixed(context: &WatchContext, scope: ClusterScope) -> Self {
        let mut set = EndpointSet {
            state: State::Synced,
            is_complete: true,
            ..EndpointSet::default()
        };
        set.replace(context, [scope]);
        Self {
            current: watch::channel(set).1,
            _follower: None,
        }
    }

    pub(crate) fn following<F>(follow: impl FnOnce(watch::Sender<EndpointSet>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (sender, current) = watch::channel(EndpointSet::default());
        Self {
            current,
            _follower: Some(AbortOnDropHandle::new(tokio::spawn(follow(sender)))),
        }
    }
}
