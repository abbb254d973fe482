//! Copies resources from all workspaces to one Kubernetes cluster, and status back. Start at
//! [`Syncer`].
//!
//! A *source* is a tenant's object *above*, in kcp. Its *copy* is *below*, on the target.

// In layers: a file uses only those of earlier groups.
mod body;
mod fields;
mod format;
mod problems;
mod resource;
mod timers;

mod absence;
mod namespaces;

mod target;

mod lane;
mod status;

mod related;

mod primary;

mod engine;

mod syncer;

pub use problems::Problems;
pub use resource::{Related, SyncedResource};
pub use syncer::Syncer;
