//! Decides from APIBindings when a cluster comes and goes.

use super::{
    cluster::{Cluster, ClusterEvent},
    roster::Roster,
};
use crate::{
    cache::{
        informer::{Endpoints, Informer},
        store::Event,
        watch::Context,
    },
    client::Workspace,
    model::{Binding, ClusterName, Endpoint, Full, Object},
    routing::absence::{Presence, Subject},
    wire::backoff,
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
    pub(super) context: Context,
    pub(super) bindings: Informer<Full<Binding>>,
    pub(super) lanes: Arc<Endpoints>,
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
                .all(|lane| is_followed(&lane.scope.endpoint))
    }

    fn follows_none(&self) -> bool {
        self.lanes.current.borrow().lanes.is_empty()
    }

    fn follows(&self, endpoint: &Endpoint) -> bool {
        let set = self.lanes.current.borrow();
        set.lanes
            .iter()
            .any(|lane| lane.scope.endpoint == *endpoint)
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
}

type PendingRemovals = HashMap<ClusterName, PendingRemoval>;

/// Runs until it is dropped.
pub(super) async fn track(shared: Arc<Shared>) {
    let (mut events, mut statuses) = (shared.bindings.subscribe(), shared.bindings.statuses());
    let (mut removals, mut reads) = (PendingRemovals::new(), FuturesUnordered::new());
    let mut ticks = interval(Duration::from_millis(500));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // Read first, so that it covers no event that is still unread.
        let is_fresh = shared.follows_all(None);
        while let Some(Some(event)) = events.next().now_or_never() {
            absorb(&shared, &mut removals, event);
        }
        shared.roster.lock().is_fresh = is_fresh;
        tokio::select! {
            Some(event) = events.next() => absorb(&shared, &mut removals, event),
            Some(_) = statuses.next() => {}
            Some((binding, presence)) = reads.next() => resolve(&shared, &mut removals, &binding, presence),
            now = ticks.tick() => for removal in removals.values_mut() {
                if reads.len() < CONCURRENT_READS
                    && removal.next_read.is_some_and(|due| due <= now)
                    && (shared.follows_none() || shared.follows_all(Some(removal.binding.endpoint())))
                {
                    removal.next_read = None;
                    reads.push(shared.confirm(removal.binding.clone()));
                }
            },
        }
    }
}

fn absorb(shared: &Shared, removals: &mut PendingRemovals, event: Event<Full<Binding>>) {
    let Some(subject) = event.object().map(Full::object) else {
        return;
    };
    let name = subject.cluster();
    let (bindings, is_withheld) = (
        shared.bindings_of(name),
        shared.bindings.cache().withholds(name),
    );
    // The objects of a dropped endpoint leave the store without any word from the server.
    let is_followed = shared.follows(subject.endpoint());
    let mut roster = shared.roster.lock();
    let is_engaged = roster.engaged.contains_key(name);
    if let Some(binding) = bindings
        .iter()
        .find(|binding| is_engaged || binding.is_ready())
    {
        removals.remove(name);
        let path = bindings
            .iter()
            .find_map(|binding| binding.object().annotation("kcp.io/path"));
        if let Some(path) = path {
            shared.context.transport.paths.record(name, path);
        }
        roster.engage(Cluster {
            workspace: (shared.workspace_of)(binding.object()),
            path: path.map(str::to_owned),
        });
    } else if let Event::Deleted(last) = &event
        && is_engaged
        && counts(last)
    {
        removals.remove(name);
        if is_withheld {
            roster.remove(name, ClusterEvent::Released);
        } else if subject.is_deleting() && is_followed {
            roster.remove(name, ClusterEvent::Disengaged);
        } else {
            let removal = PendingRemoval {
                binding: subject.clone(),
                next_read: Some(backoff::after(MOVE_GRACE)),
            };
            removals.insert(name.clone(), removal);
        }
    }
}

fn resolve(shared: &Shared, removals: &mut PendingRemovals, binding: &Object, presence: Presence) {
    let name = binding.cluster();
    let Some(removal) = removals
        .get_mut(name)
        .filter(|removal| removal.next_read.is_none())
    else {
        return;
    };
    let event = if shared.bindings.cache().withholds(name) {
        ClusterEvent::Released
    } else if presence.is_gone()
        && shared.follows_all(Some(binding.endpoint()))
        && shared.bindings_of(name).is_empty()
    {
        ClusterEvent::Disengaged
    } else {
        let delay = if presence.is_there() {
            RECHECK
        } else {
            MOVE_GRACE
        };
        removal.next_read = Some(backoff::after(delay));
        let mut roster = shared.roster.lock();
        match presence {
            Presence::Unknown(error) => roster.unconfirmed.insert(name.clone(), error),
            _ => roster.unconfirmed.remove(name),
        };
        return;
    };
    removals.remove(name);
    shared.roster.lock().remove(name, event);
}
