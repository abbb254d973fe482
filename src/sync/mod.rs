//! A [`Syncer`] copies resources from all workspaces to one Kubernetes cluster, and status back.
//!
//! A *source* is a tenant's object *upstream*, in kcp. Its *copy* is *downstream*, on the target.

// In layers. First the stored format, what the user configures, and bookkeeping.
mod body;
mod brake;
mod dry_run;
mod fields;
mod format;
mod problems;
mod resource;
mod template;
mod throttle;
mod timers;

// Reading and writing each side.
mod bindings;
mod informers;
mod namespaces;
mod paths;
mod placement;
mod status;
mod target;

// Whether a source is gone, and what then becomes of its copy.
mod absence;
mod deletion;
mod endpoints;
mod filter;

// The reconcilers, and what runs them.
mod controller;
mod events;
mod plan;
mod reconciler;
mod related;
mod syncer;

pub use brake::DeletionBrake;
pub use plan::Plan;
pub use problems::Problems;
pub use resource::{DeletionPolicy, Related, SyncedResource};
pub use syncer::Syncer;
