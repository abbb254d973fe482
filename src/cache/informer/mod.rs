//! Shared informers: one watch per endpoint, one store, any number of subscribers.
//!
//! The `Registry` shares equal informers, also those of APIBindings and CRDs that the crate needs
//! for itself. A `Supervisor` runs each one's reflectors, with the identity pin and the check for
//! conflicting definitions beside them.

mod builder;
mod conflicts;
mod definitions;
mod endpoint_set;
mod events;
mod handle;
mod pin;
mod registry;
mod status;
mod supervisor;

pub use builder::InformerBuilder;
pub(crate) use endpoint_set::{EndpointSet, Endpoints};
pub(crate) use events::EventSource;
pub use events::Events;
pub use handle::Informer;

pub(crate) use registry::Registry;
pub use status::Status;
