//! A [`Syncer`] copies resources from all workspaces to one Kubernetes cluster, and status back.
//!
//! A *source* is a tenant's object *upstream*, in kcp. Its *copy* is *downstream*, on the target.

// In layers. First the stored format, what the user configures, and bookkeeping.
mod body;
mod brake;
mod fields;
mod format;
mod problems;
mod resource;
mod throttle;
mod timers;

// Reading and writing each side.
mod bindings;
mod informers;
mod namespaces;
mod status;
mod target;

// Whether a source is gone, and what then becomes of its copy.
mod absence;
mod deletion;
mod endpoints;

// The reconcilers, and what runs them.
mod controller;
mod events;
mod reconciler;
mod related;
mod syncer;

pub use brake::DeletionBrake;
pub use problems::Problems;
pub use resource::{DeletionPolicy, Related, SyncedResource};
pub use syncer::Syncer;
