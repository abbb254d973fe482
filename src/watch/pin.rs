//! Narrows a shard's metadata watch to one export. The shard itself ignores the identity there.

use super::{
    feed::{Feed, Lane},
    gate::Rule,
    settings::{Context, Spec},
    state::State,
};
use crate::{
    binding::Binding,
    list::Filter,
    name::{ClusterName, Resource},
    object::Full,
    store::{Cache, Store},
};
use hashbrown::HashSet;
use std::sync::Arc;
use tokio::sync::watch;

/// Keeps `rule` at the clusters whose APIBindings provide `pinned`. Runs until it is dropped.
pub(crate) async fn follow_bindings(
    context: Context,
    lane: Lane,
    pinned: Resource,
    rule: watch::Sender<Rule>,
) {
    let resource = match Binding::resource() {
        Ok(resource) => resource,
        Err(error) => return drop(rule.send_replace(Rule::Unknown(Some(error)))),
    };
    let cache = Cache::<Full<Binding>>::new();
    let store = Store::new(cache.clone(), Arc::new(()));
    let (reported, mut reports) = watch::channel(Default::default());
    let spec = Spec {
        resource,
        filter: Filter::default(),
    };
    let feed = Feed::new(
        context,
        lane,
        spec,
        cache.clone(),
        Vec::new(),
        move |report| drop(reported.send_replace(report)),
    );
    let follow = async {
        while reports.changed().await.is_ok() {
            let report = reports.borrow_and_update().clone();
            match report.state {
                _ if report.has_listed => break,
                State::Waiting(_) => break,
                state => rule.send_replace(Rule::Unknown(state.error().cloned())),
            };
        }
        let mut current = None;
        let publish = || {
            let bound = store
                .list()
                .into_iter()
                .filter(|binding| binding.binds(&pinned));
            let bound: Arc<HashSet<ClusterName>> = Arc::new(
                bound
                    .map(|binding| binding.object().cluster().clone())
                    .collect(),
            );
            if current.replace(bound.clone()).as_ref() != Some(&bound) {
                rule.send_replace(Rule::Admit(Arc::new(move |cluster| {
                    bound.contains(cluster)
                })));
            }
            None::<()>
        };
        cache.until(publish).await;
    };
    tokio::join!(feed.run(), follow);
}
