use super::{
    held::Permit,
    lock::{Elector, LeaseLock},
    ownership::Ownership,
    record::LeaseRecord,
    renew::{LeaseStrategy, RoundResult},
    timing::Timing,
};
use crate::{
    client::Workspace,
    model::{Error, Result, syntax},
};
use serde_json::json;
use tokio::time::Instant;

/// Leader election on one Lease, with the fields that client-go uses. The leader owns all clusters.
///
/// A leader's permits are revoked before another gets one, provided that all clocks run at about
/// the same rate. Stop work on [`Permit::revoked`]; a request that was already sent may still arrive.
///
/// It needs the rights to get, create and update the Lease. Whoever has to create it leads only
/// after the Lease's duration, as it may replace a deleted one whose holder is still at work.
/// Failed requests are repeated for ever, and [`Ownership::state`] has the error.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let workspace = kcp.client()?.workspace("root")?;
/// # let timing = kcp_kube::lease::Timing::new(std::time::Duration::from_secs(2));
/// # let work = async {};
/// use kcp_kube::lease::Election;
///
/// let candidate = Election::new(&workspace, "default", "sweeper").timing(timing).start()?;
/// let permit = candidate.lead().await?;
/// tokio::select! {
///     () = permit.revoked() => eprintln!("no longer the leader"),
///     () = work => {}
/// }
/// drop(permit);
/// candidate.step_down().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "an election does nothing until it is started"]
pub struct Election {
    workspace: Workspace,
    namespace: String,
    name: String,
    identity: Option<String>,
    timing: Timing,
}

impl Election {
    /// An election on the Lease `name`. Bad input is reported by [`start`](Self::start).
    pub fn new(workspace: &Workspace, namespace: &str, name: &str) -> Self {
        Self {
            workspace: workspace.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            identity: None,
            timing: Timing::default(),
        }
    }

    /// A name for this process, for people to read; by default `$HOSTNAME`. It need not be
    /// unique, as a random suffix is added.
    pub fn identity(mut self, identity: &str) -> Self {
        self.identity = Some(identity.to_owned());
        self
    }

    /// How long the Lease lasts and how often it is renewed.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.timing = timing;
        self
    }

    /// Starts competing, in the background.
    pub fn start(self) -> Result<Candidate> {
        if !syntax::is_dns_subdomain(&self.name) {
            return Err(Error::invalid(format!(
                "{:?} is not a valid Lease name: expected lower-case DNS labels joined by \".\"",
                self.name
            )));
        }
        let (workspace, namespace) = (&self.workspace, &self.namespace);
        let me = Elector::new(workspace, namespace, self.identity, self.timing, 1)?;
        let lock = LeaseLock::new(0, LeaseRecord::new(json!({"name": self.name})));
        Ok(Candidate(Ownership::start(me, SingleLease(lock))))
    }
}

/// A process in an [`Election`]. After losing the Lease it competes again, until it steps down.
#[derive(Clone, Debug)]
pub struct Candidate(Ownership);

impl Candidate {
    /// Waits until this process leads, through outages. Fails on what waiting cannot cure, such
    /// as 403. [`Permit::revoked`] tells of the loss. Cancel-safe.
    pub async fn lead(&self) -> Result<Permit> {
        self.0.until(|| self.0.0.held.permit(0)).await
    }

    /// Whether this process leads now.
    pub fn is_leader(&self) -> bool {
        self.0.0.held.state(0).open_term.is_some()
    }

    /// The Lease's holder when it was last read, unless it had expired.
    pub fn leader(&self) -> Option<String> {
        self.0.0.status.borrow().peers.first().cloned()
    }

    /// All clusters while this process leads, and otherwise none.
    pub fn ownership(&self) -> Ownership {
        self.0.clone()
    }

    /// Leaves the election; see [`Ownership::release`]. Drop the permits first.
    pub async fn step_down(&self) -> Result<()> {
        self.0.release().await
    }
}

struct SingleLease(LeaseLock);

impl LeaseStrategy for SingleLease {
    async fn round(&mut self, me: &Elector) -> Result<RoundResult> {
        let (lock, read_at) = (&mut self.0, Instant::now());
        let record = me.leases.get(lock.template.name()).await?;
        lock.observe(me, record);
        lock.step(me, true, read_at).await?;
        Ok(RoundResult {
            peers: Vec::from_iter(lock.live_holder(me).map(str::to_owned)),
            owes_release: lock.owes_release(me),
        })
    }
}
