//! Narrows a shard's metadata watch to one export. The shard itself ignores the identity there.

use super::{
    gate::Rule,
    lane::WatchTarget,
    reflector::Reflector,
    settings::{Context, Spec},
    state::{Report, State},
};
use crate::{
    cache::store::{Cache, Store},
    model::{Binding, ClusterName, Full, Resource},
    wire::list::Filter,
};
use hashbrown::HashSet;
use std::sync::Arc;
use tokio::sync::watch;

/// Keeps `rule` at the clusters whose APIBindings provide `pinned`. Runs until it is dropped.
pub(crate) async fn follow_bindings(
    context: Context,
    lane: WatchTarget,
    pinned: Resource,
    rule: watch::Sender<Rule>,
) {
    let resource = match Binding::resource() {
        Ok(resource) => resource,
        Err(error) => return drop(rule.send_replace(Rule::Unknown(Some(error)))),
    };
    let cache = Cache::<Full<Binding>>::new();
    let store = Store::new(cache.clone(), Arc::new(()));
    let (reported, mut reports) = watch::channel(Report::default());
    let spec = Spec {
        resource,
        filter: Filter::default(),
    };
    let reflector = Reflector::new(
        context,
        lane,
        spec,
        cache.clone(),
        Vec::new(),
        move |report| drop(reported.send_replace(report)),
    );
    let publish = |current: &mut Option<Arc<HashSet<ClusterName>>>| {
        let bindings = store.list().into_iter();
        let bound = bindings.filter(|binding| binding.binds(&pinned));
        let bound = Arc::new(HashSet::from_iter(
            bound.map(|binding| binding.object().cluster().clone()),
        ));
        if current.replace(bound.clone()).as_ref() != Some(&bound) {
            rule.send_replace(Rule::Admit(Arc::new(move |cluster| {
                bound.contains(cluster)
            })));
        }
    };
    let follow = async {
        loop {
            let report = reports.borrow_and_update().clone();
            let is_known = match &report.state {
                State::Failing(_) => false,
                State::Syncing => report.has_listed,
                State::Synced | State::Waiting(_) => true,
            };
            if !is_known {
                rule.send_replace(Rule::Unknown(report.state.error().cloned()));
            }
            let mut current = None;
            let on_each_change = cache.until(|| {
                publish(&mut current);
                None::<()>
            });
            tokio::select! {
                () = on_each_change, if is_known => {}
                // The reflector owns the sender, and never ends.
                _ = reports.changed() => {}
            }
        }
    };
    tokio::join!(reflector.run(), follow);
}
