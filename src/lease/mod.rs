//! Running as several processes, on Kubernetes Leases.
//!
//! An [`Election`] gives all clusters to one process; a [`Split`] shares them out. Either yields
//! an [`Ownership`], which hands out a [`Permit`] for each piece of work. A process's permits are
//! revoked before another can get one for the same cluster.
//!
//! ```
//! use kcp_kube::{Client, Object, Result, lease::Split};
//!
//! async fn work_on(client: Client, widget: Object) -> Result<()> {
//!     let replica = Split::new(&client.own_workspace()?, "default", "sweeper").start()?;
//!     let ownership = replica.ownership();
//!     ownership.synced().await?; // fails on 403, or on another number of slots
//!
//!     // Informers of this client store only this replica's clusters.
//!     let share = client.with_cluster_filter(ownership.cluster_filter());
//!     if let Some(permit) = ownership.permit(widget.cluster()) {
//!         tokio::select! {
//!             () = permit.revoked() => {}
//!             written = share.delete(&widget).into_future() => drop(written?),
//!         }
//!     }
//!     replica.leave().await
//! }
//! ```
//!
//! # How it works
//!
//! - Each process judges by its own monotonic clock; the times in a Lease are never read. Every
//!   write is guarded by a resourceVersion.
//! - A voluntary hand-over releases a Lease once its permits are dropped. If a revoked permit is
//!   never dropped, the Lease is left to expire.
//! - **The very first start takes one duration.** A new Lease may replace a deleted one whose
//!   holder is still at work, so its creator waits. Later starts find the Lease released and take
//!   it at once.
//! - Failed requests are repeated, and `Ownership::state` has the error. They skip the client's
//!   rate limit.
//!
//! # Limits
//!
//! - A Lease does not fence. A request that was sent before the revocation may still arrive, and a
//!   suspended machine's clock may stand still.
//! - Clearing `holderIdentity` by hand lets another process start before the holder has noticed.
//!   Delete the Lease instead.
//! - A permit for a new cluster comes before a filtered informer has listed that cluster's objects.
//! - To change the number of slots, stop all replicas and run `kubectl delete leases -l
//!   kcp-kube.io/group=NAME`.
//!
//! `docs/stored-format.md` lists what it writes into clusters.

mod api;
mod election;
mod group;
mod held;
mod lock;
mod ownership;
mod record;
mod renew;
mod slots;
mod split;
mod term;
mod timing;

pub use election::{Candidate, Election};
pub use held::Permit;
pub use ownership::Ownership;
pub use split::{Replica, Split};
pub use timing::Timing;
