//! The views that a source stands for, as they come and go.

use crate::{
    cache::watch::{Context, Lane, State},
    model::{Endpoint, View},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Debug, Default)]
pub(crate) struct LaneSet {
    /// How reading the list of views is going. Never `Synced` while there is none.
    pub(crate) state: State,
    pub(crate) lanes: Vec<Lane>,
    /// Whether `lanes` is known to be all that there are. If there are none, the last one has
    /// itself shown that nobody is left.
    pub(crate) is_complete: bool,
    /// Those of `lanes` that their endpoint slice no longer lists.
    pub(crate) withdrawn: Vec<Endpoint>,
}

impl LaneSet {
    /// Views that stay keep their permits.
    pub(crate) fn replace(&mut self, context: &Context, views: impl IntoIterator<Item = View>) {
        let lane = |view: View| match self.lanes.iter().find(|lane| lane.view == view) {
            Some(lane) => lane.clone(),
            None => Lane::new(view, context.options.concurrent_lists),
        };
        self.lanes = views.into_iter().map(lane).collect();
    }
}

/// A [`LaneSet`] that is kept current for as long as this lives.
pub(crate) struct Lanes {
    pub(crate) current: watch::Receiver<LaneSet>,
    _follower: Option<AbortOnDropHandle<()>>,
}

impl Lanes {
    pub(crate) fn fixed(context: &Context, view: View) -> Self {
        let mut set = LaneSet {
            state: State::Synced,
            is_complete: true,
            ..LaneSet::default()
        };
        set.replace(context, [view]);
        Self {
            current: watch::channel(set).1,
            _follower: None,
        }
    }

    pub(crate) fn following<F>(follow: impl FnOnce(watch::Sender<LaneSet>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (sender, current) = watch::channel(LaneSet::default());
        Self {
            current,
            _follower: Some(AbortOnDropHandle::new(tokio::spawn(follow(sender)))),
        }
    }
}
