//! Running as several processes, on Kubernetes Leases.
//!
//! An [`Election`] gives all clusters to one process; a [`Split`] shares them out. Either yields
//! an [`Ownership`], which hands out a [`Permit`] for each piece of work. A process's permits are
//! revoked before another can get one for the same cluster.

mod record;
mod slots;
mod term;
mod timing;

mod api;
mod holdings;

mod seat;

mod driver;

mod ownership;

mod group;

mod election;
mod split;

pub use election::{Candidate, Election};
pub use holdings::Permit;
pub use ownership::Ownership;
pub use split::{Replica, Split};
pub use timing::Timing;
