use super::{group::LeaseGroup, lock::Elector, ownership::Ownership, timing::Timing};
use crate::{
    client::Workspace,
    model::{ClusterName, Error, Result, syntax},
};

const DEFAULT_SLOTS: usize = 16;
const MAX_SLOTS: usize = 256;

/// Replicas that split the clusters among themselves.
///
/// Each cluster hashes to one of a fixed number of slots, and each slot is a Lease. The replicas
/// hold even shares, move as few slots as they can, and take over those of a dead one. They need
/// the rights to get, list, create, update and delete Leases. A Lease that had to be created is
/// used only after its duration, as it may replace a deleted one whose holder is still at work.
///
/// Each slot has the guarantee and the assumptions of an [`Election`](super::Election). A dead
/// replica's clusters are served by nobody until its Leases expire.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// # let timing = kcp_kube::lease::Timing::new(std::time::Duration::from_secs(2));
/// use futures_util::StreamExt;
/// use kcp_kube::{Event, lease::Split};
///
/// let replica = Split::new(&client.workspace("root")?, "default", "sweeper").timing(timing).start()?;
/// let ownership = replica.ownership();
/// let share = client.with_cluster_filter(ownership.cluster_filter());
/// let mut events = share.informer("namespaces").watch()?;
/// while let Some(event) = events.next().await {
///     if let Event::Added(namespace) = event && let Some(permit) = ownership.permit(namespace.cluster()) {
///         // Work on it, until `permit.revoked()`.
/// #       break;
///     }
/// }
/// replica.leave().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a split does nothing until it is started"]
pub struct Split {
    workspace: Workspace,
    namespace: String,
    name: String,
    slots: usize,
    identity: Option<String>,
    timing: Timing,
}

impl Split {
    /// A split among all processes that use `name`, a DNS label, in this namespace. Bad input is
    /// reported by [`start`](Self::start).
    pub fn new(workspace: &Workspace, namespace: &str, name: &str) -> Self {
        Self {
            workspace: workspace.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            slots: DEFAULT_SLOTS,
            identity: None,
            timing: Timing::default(),
        }
    }

    /// The number of slots, from 1 to 256; by default 16. Each costs one write per retry period,
    /// and replicas beyond this number stand by. A replica whose number differs from that in the
    /// Leases owns nothing and [fails](Ownership::state).
    pub fn slots(mut self, slots: usize) -> Self {
        self.slots = slots;
        self
    }

    /// A name for this process, for people to read; by default `$HOSTNAME`. It need not be
    /// unique, as a random suffix is added.
    pub fn identity(mut self, identity: &str) -> Self {
        self.identity = Some(identity.to_owned());
        self
    }

    /// How long the Leases last and how often they are renewed.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.timing = timing;
        self
    }

    /// Joins the other replicas, in the background.
    pub fn start(self) -> Result<Replica> {
        let (name, slots) = (self.name, self.slots);
        syntax::dns_label("name for a split", &name)?;
        if !(1..=MAX_SLOTS).contains(&slots) {
            let message = format!("a split has 1 to {MAX_SLOTS} slots, not {slots}");
            return Err(Error::invalid(message));
        }
        let (workspace, namespace) = (&self.workspace, &self.namespace);
        let me = Elector::new(workspace, namespace, self.identity, self.timing, slots)?;
        let group = LeaseGroup::new(name, slots, &me);
        Ok(Replica(Ownership::start(me, group)))
    }
}

/// A process in a [`Split`].
#[derive(Clone, Debug)]
pub struct Replica(Ownership);

impl Replica {
    /// The clusters in this replica's slots.
    pub fn ownership(&self) -> Ownership {
        self.0.clone()
    }

    /// The slots that it holds now.
    pub fn slots(&self) -> Vec<usize> {
        let states = self.0.0.held.states().enumerate();
        let held = states.filter(|(_, state)| state.open_term.is_some());
        held.map(|(slot, _)| slot).collect()
    }

    /// The slot that `cluster` is in. A workspace's path and its name hash differently.
    pub fn slot_of(&self, cluster: &ClusterName) -> usize {
        self.0.0.held.slot_of(cluster)
    }

    /// The [holder](Ownership::holder) of each replica that was alive at the last read, in order.
    pub fn members(&self) -> Vec<String> {
        self.0.0.status.borrow().peers.clone()
    }

    /// Hands its slots to the others; see [`Ownership::release`].
    pub async fn leave(&self) -> Result<()> {
        self.0.release().await
    }
}
