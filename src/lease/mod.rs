//! Running as several processes, on Kubernetes Leases.
//!
//! An [`Election`] gives all clusters to one process; a [`Split`] shares them out. Either yields
//! an [`Ownership`], which hands out a [`Permit`] for each piece of work. A process's permits are
//! revoked before another can get one for the same cluster.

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
