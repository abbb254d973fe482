//! A [`Syncer`] copies resources from all workspaces to one Kubernetes cluster, and status back.
//!
//! A *source* is a tenant's object *upstream*, in kcp. Its *copy* is *downstream*, on the target.

// In layers. First the stored format, and what the user configures.
mod body;
mod fields;
mod format;
mod problems;
mod resource;
mod timers;

// Reading and writing each side.
mod absence;
mod bindings;
mod informers;
mod namespaces;
mod status;
mod target;

// The reconcilers, and what runs them.
mod controller;
mod reconciler;
mod related;
mod syncer;

pub use problems::Problems;
pub use resource::{Related, SyncedResource};
pub use syncer::Syncer;
