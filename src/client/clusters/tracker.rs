//! Decides from APIBindings when a cluster comes and goes.

use super::{
    cluster::{Cluster, ClusterEvent},
    engaged::EngagedClusters,
};
use crate::{
    cache::{
        informer::{Endpoints, Informer, Status},
        store::Event,
        watch::WatchContext,
    },
    client::Workspace,
    model::{Binding, ClusterName, Endpoint, Full, Object},
    routing::absence::{Presence, Subject},
    wire::backoff::{self, Backoff},
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::time::{Instant, MissedTickBehavior, interval};

/// How long a binding that vanished without being deleted has to turn up on another shard.
const MOVE_GRACE: Duration = Duration::from_secs(3);
/// How often a binding that exists, but that no endpoint shows, is read again.
const RECHECK: Duration = Duration::from_secs(30);
const CONCURRENT_READS: usize = 16;

pub(super) struct Tracker {
    pub(super) context: WatchContext,
    pub(super) bindings: Informer<Full<Binding>>,
    pub(super) endpoints: Arc<Endpoints>,
    pub(super) workspace_of: Box<dyn Fn(&Object) -> Workspace + Send + Sync>,
    pub(super) engaged: Mutex<EngagedClusters>,
}

/// A claim on `apibindings` makes a virtual workspace show those of other exports too.
fn counts(binding: &Full<Binding>) -> bool {
    let export = binding.object().endpoint().export();
    export.is_none_or(|export| binding.is_to(export))
}

impl Tracker {
    pub(super) fn bindings_of(&self, cluster: &ClusterName) -> Vec<Full<Binding>> {
        let mut bindings = self.bindings.store().in_cluster(cluster);
        bindings.retain(counts);
        bindings
    }

    /// Whether all endpoints are known, and each one but `except` is being followed.
    pub(super) fn follows_all(&self, except: Option<&Endpoint>) -> bool {
        self.follows_all_in(&self.bindings.status(), except)
    }

    fn follows_all_in(&self, status: &Status, except: Option<&Endpoint>) -> bool {
        let set = self.endpoints.current.borrow();
        let is_synced = |wanted| {
            status
                .state_at(wanted)
                .is_some_and(|state| state.is_synced())
        };
        set.is_complete
            && set
                .endpoints()
                .all(|it| Some(it) == except || is_synced(it))
    }

    fn follows_none(&self) -> bool {
        self.endpoints.current.borrow().targets.is_empty()
    }

    async fn confirm(&self, binding: Object) -> (Object, Presence) {
        let unlisted = Subject::UnlistedBinding(&binding);
        let presence = self.context.prover().presence(unlisted).await;
        (binding, presence)
    }
}

/// An engaged cluster whose last binding left the store without a deletion that we saw.
struct PendingRemoval {
    binding: Object,
    /// `None` while the binding is being read.
    next_read: Option<Instant>,
    backoff: Backoff,
}

type PendingRemovals = HashMap<ClusterName, PendingRemoval>;

/// Runs until it is dropped.
pub(super) async fn track(tracker: Arc<Tracker>) {
    let mut batches = tracker.bindings.batches();
    let (mut removals, mut reads) = (PendingRemovals::new(), FuturesUnordered::new());
    let mut ticks = interval(Duration::from_millis(500));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some((status, events)) = batches.next() => {
                for event in events {
                    apply(&tracker, &mut removals, event);
                }
                tracker.engaged.lock().is_fresh = tracker.follows_all_in(&status, None);
            }
            Some((binding, presence)) = reads.next() => resolve(&tracker, &mut removals, &binding, presence),
            now = ticks.tick() => for removal in removals.values_mut() {
                if reads.len() < CONCURRENT_READS
                    && removal.next_read.is_some_and(|due| due <= now)
                    && (tracker.follows_none() || tracker.follows_all(Some(removal.binding.endpoint())))
                {
                    removal.next_read = None;
                    reads.push(tracker.confirm(removal.binding.clone()));
                }
            },
        }
    }
}

fn apply(tracker: &Tracker, removals: &mut PendingRemovals, event: Event<Full<Binding>>) {
    let Some(subject) = event.object().map(Full::object) else {
        return;
    };
    let name = subject.cluster();
    let bindings = tracker.bindings_of(name);
    let is_filtered_out = tracker.bindings.cache().filters_out(name);
    // The objects of a dropped endpoint leave the store without any word from the server.
    let is_followed = tracker
        .endpoints
        .current
        .borrow()
        .contains(subject.endpoint());
    let mut engaged = tracker.engaged.lock();
    let is_engaged = engaged.by_name.contains_key(name);
    if let Some(binding) = bindings
        .iter()
        .find(|binding| is_engaged || binding.is_ready())
    {
        removals.remove(name);
        let path = bindings
            .iter()
            .find_map(|binding| binding.object().annotation("kcp.io/path"));
        if let Some(path) = path {
            tracker.context.transport.paths.record(name, path);
        }
        engaged.engage(Cluster {
            workspace: (tracker.workspace_of)(binding.object()),
            path: path.map(str::to_owned),
        });
    } else if let Event::Deleted(last) = &event
        && is_engaged
        && counts(last)
    {
        removals.remove(name);
        if is_filtered_out {
            engaged.remove(name, ClusterEvent::Released);
        } else if subject.is_deleting() && is_followed {
            engaged.remove(name, ClusterEvent::Disengaged);
        } else {
            let removal = PendingRemoval {
                binding: subject.clone(),
                next_read: Some(backoff::after(MOVE_GRACE)),
                backoff: Backoff::new(
                    MOVE_GRACE,
                    tracker.context.options.max_backoff.max(MOVE_GRACE),
                ),
            };
            removals.insert(name.clone(), removal);
        }
    }
}

fn resolve(
    tracker: &Tracker,
    removals: &mut PendingRemovals,
    binding: &Object,
    presence: Presence,
) {
    let name = binding.cluster();
    let Some(removal) = removals
        .get_mut(name)
        .filter(|removal| removal.next_read.is_none())
    else {
        return;
    };
    let event = if tracker.bindings.cache().filters_out(name) {
        ClusterEvent::Released
    } else if presence.is_gone()
        && tracker.follows_all(Some(binding.endpoint()))
        && tracker.bindings_of(name).is_empty()
    {
        ClusterEvent::Disengaged
    } else {
        let delay = if presence.is_there() {
            RECHECK
        } else {
            removal.backoff.next_delay()
        };
        removal.next_read = Some(backoff::after(delay));
        let mut engaged = tracker.engaged.lock();
        match presence {
            Presence::Unknown(error) => engaged.unconfirmed.insert(name.clone(), error),
            _ => engaged.unconfirmed.remove(name),
        };
        return;
    };
    removals.remove(name);
    tracker.engaged.lock().remove(name, event);
}
