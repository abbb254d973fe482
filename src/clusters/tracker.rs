//! Decides from APIBindings when a cluster comes and goes.

use super::{
    cluster::{Cluster, ClusterEvent},
    roster::Roster,
};
use crate::{
    backoff,
    binding::Binding,
    informer::{Informer, Lanes},
    name::{ClusterName, Endpoint},
    object::{Full, Object},
    store::Event,
    workspace::Workspace,
    write::Lookup,
};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::time::{Instant, MissedTickBehavior, interval};

/// How long a binding that vanished without being deleted has to turn up on another shard.
const MOVE_GRACE: Duration = Duration::from_secs(3);
/// How often a binding that exists, but that no endpoint shows, is read again.
const RECHECK: Duration = Duration::from_secs(30);
const CONCURRENT_READS: usize = 16;

pub(super) struct Shared {
    pub(super) bindings: Informer<Full<Binding>>,
    pub(super) lanes: Arc<Lanes>,
    pub(super) workspace_of: Box<dyn Fn(&Object) -> Workspace + Send + Sync>,
    pub(super) roster: Mutex<Roster>,
}

/// A claim on `apibindings` makes a virtual workspace show those of other exports too.
fn counts(binding: &Full<Binding>) -> bool {
    let export = binding.object().endpoint().export();
    export.is_none_or(|export| binding.is_to(export))
}

impl Shared {
    pub(super) fn bindings_of(&self, cluster: &ClusterName) -> Vec<Full<Binding>> {
        let mut bindings = self.bindings.store().in_cluster(cluster);
        bindings.retain(counts);
        bindings
    }

    /// Whether all endpoints are known, and each one but `except` is being followed.
    pub(super) fn follows_all(&self, except: Option<&Endpoint>) -> bool {
        let (set, status) = (self.lanes.current.borrow().clone(), self.bindings.status());
        let is_followed = |wanted: &Endpoint| {
            Some(wanted) == except
                || status
                    .endpoints()
                    .any(|(endpoint, state)| endpoint == wanted && state.is_synced())
        };
        set.is_complete
            && set
                .lanes
                .iter()
                .all(|lane| is_followed(&lane.view.endpoint))
    }

    async fn exists(&self, binding: Object) -> (Object, bool) {
        let workspace = (self.workspace_of)(&binding);
        let read = workspace
            .get(binding.resource().clone(), None, binding.name())
            .await;
        (binding, matches!(read, Ok(Lookup::Found(_))))
    }
}

/// An engaged cluster whose last binding left the store without a deletion that we saw.
struct Doubt {
    binding: Object,
    /// `None` while the binding is being read.
    next_read: Option<Instant>,
}

type Doubts = HashMap<ClusterName, Doubt>;

/// Runs until it is dropped.
pub(super) async fn track(shared: Arc<Shared>) {
    let (mut events, mut statuses) = (shared.bindings.subscribe(), shared.bindings.statuses());
    let (mut doubts, mut reads) = (Doubts::new(), FuturesUnordered::new());
    let mut ticks = interval(Duration::from_millis(500));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // Read first, so that it covers no event that is still unread.
        let is_fresh = shared.follows_all(None);
        while let Some(Some(event)) = events.next().now_or_never() {
            absorb(&shared, &mut doubts, event);
        }
        shared.roster.lock().is_fresh = is_fresh;
        tokio::select! {
            Some(event) = events.next() => absorb(&shared, &mut doubts, event),
            Some(_) = statuses.next() => {}
            Some((binding, exists)) = reads.next() => resolve(&shared, &mut doubts, &binding, exists),
            now = ticks.tick() => for doubt in doubts.values_mut() {
                if reads.len() < CONCURRENT_READS
                    && doubt.next_read.is_some_and(|due| due <= now)
                    && shared.follows_all(Some(doubt.binding.endpoint()))
                {
                    doubt.next_read = None;
                    reads.push(shared.exists(doubt.binding.clone()));
                }
            },
        }
    }
}

fn absorb(shared: &Shared, doubts: &mut Doubts, event: Event<Full<Binding>>) {
    let Some(subject) = event.object().map(Full::object) else {
        return;
    };
    let name = subject.cluster();
    let (bindings, is_withheld) = (
        shared.bindings_of(name),
        shared.bindings.cache().withholds(name),
    );
    let mut roster = shared.roster.lock();
    let is_engaged = roster.engaged.contains_key(name);
    if let Some(binding) = bindings
        .iter()
        .find(|binding| is_engaged || binding.is_ready())
    {
        doubts.remove(name);
        let path = bindings
            .iter()
            .find_map(|binding| binding.object().annotation("kcp.io/path"));
        roster.engage(Cluster {
            workspace: (shared.workspace_of)(binding.object()),
            path: path.map(str::to_owned),
        });
    } else if let Event::Deleted(last) = &event
        && is_engaged
        && counts(last)
    {
        doubts.remove(name);
        if is_withheld {
            roster.remove(name, ClusterEvent::Released);
        } else if subject.is_deleting() {
            roster.remove(name, ClusterEvent::Disengaged);
        } else {
            let doubt = Doubt {
                binding: subject.clone(),
                next_read: Some(backoff::after(MOVE_GRACE)),
            };
            doubts.insert(name.clone(), doubt);
        }
    }
}

fn resolve(shared: &Shared, doubts: &mut Doubts, binding: &Object, exists: bool) {
    let name = binding.cluster();
    let Some(doubt) = doubts
        .get_mut(name)
        .filter(|doubt| doubt.next_read.is_none())
    else {
        return;
    };
    let event = if shared.bindings.cache().withholds(name) {
        ClusterEvent::Released
    } else if !exists
        && shared.follows_all(Some(binding.endpoint()))
        && shared.bindings_of(name).is_empty()
    {
        ClusterEvent::Disengaged
    } else {
        doubt.next_read = Some(backoff::after(if exists { RECHECK } else { MOVE_GRACE }));
        return;
    };
    doubts.remove(name);
    shared.roster.lock().remove(name, event);
}
