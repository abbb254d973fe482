//! Shared informers: one watch per endpoint, one store, any number of subscribers.

mod builder;
mod events;
mod handle;
mod lanes;
mod registry;
mod status;
mod supervisor;

pub use builder::InformerBuilder;
pub use events::Events;
pub use handle::Informer;
pub(crate) use lanes::{EndpointSet, Endpoints};
pub(crate) use registry::Registry;
pub use status::Status;
