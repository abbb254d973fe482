//! What stands for one process: its own way to the server, and work that holds permits.

use crate::support::{DEADLINE, Tap, World};
use kcp_kube::{
    Client, ClusterName, Workspace,
    lease::{Ownership, Permit, Timing},
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

/// Long enough for a loaded machine: a request times out after half the renew deadline.
pub(crate) const LEASE_SECONDS: u64 = 10;

pub(crate) fn timing() -> Timing {
    Timing::new(Duration::from_secs(LEASE_SECONDS))
        .renew_deadline(Duration::from_secs(8))
        .retry_period(Duration::from_millis(250))
}

pub(crate) fn connect(world: &World) -> (Tap, Workspace) {
    let tap = Tap::new(world.config());
    let client = Client::from_config(tap.config()).unwrap();
    (tap, client.workspace(world.workspace(0).cluster()).unwrap())
}

pub(crate) fn leases(world: &World) -> String {
    let namespace = world.namespace();
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(DEADLINE, future).await.expect("in time")
}

pub(crate) fn clusters() -> Vec<ClusterName> {
    (0..40).map(|n| format!("c{n}").parse().unwrap()).collect()
}

/// Notes each time that a process gets a permit while another's for that cluster is not revoked.
#[derive(Clone, Default)]
pub(crate) struct Referee(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    held: HashMap<(ClusterName, String), Permit>,
    granted: usize,
    overlaps: Vec<ClusterName>,
}

impl Referee {
    /// Takes every permit that it can get, and keeps each until its cluster is no longer owned.
    pub(crate) fn work(&self, ownership: Ownership) -> AbortOnDropHandle<()> {
        let ledger = self.0.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                for cluster in clusters() {
                    ledger.lock().visit(&ownership, cluster);
                }
                sleep(Duration::from_millis(10)).await;
            }
        }))
    }

    pub(crate) fn assert_no_overlap(&self) {
        let ledger = self.0.lock();
        assert!(ledger.granted > 0);
        assert!(ledger.overlaps.is_empty(), "{:?}", ledger.overlaps);
    }
}

impl Ledger {
    fn visit(&mut self, ownership: &Ownership, cluster: ClusterName) {
        let key = (cluster.clone(), ownership.holder().to_owned());
        self.held.remove(&key);
        let Some(permit) = ownership.permit(&cluster) else {
            return;
        };
        let mut others = self.held.iter().filter(|((of, _), _)| *of == cluster);
        if others.any(|(_, other)| !other.is_revoked()) && !permit.is_revoked() {
            self.overlaps.push(cluster);
        }
        self.granted += 1;
        self.held.insert(key, permit);
    }
}
