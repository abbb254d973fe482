//! Lists and watches one endpoint into a store: resuming, relisting and waiting as needed.

mod backoff;
mod conflicts;
mod definitions;
mod gate;
mod intake;
mod lane;
mod list_watch;
mod machine;
mod pin;
mod reflector;
mod removal;
mod settings;
mod state;
mod stream;
mod version;

pub use conflicts::DefinitionConflict;
pub(crate) use definitions::follow_conflict;
pub use gate::ClusterFilter;
pub(crate) use gate::Rule;
pub(crate) use lane::WatchTarget;
pub(crate) use pin::follow_bindings;
pub(crate) use reflector::Reflector;
pub(crate) use removal::REST_FACTOR;
pub use settings::WatchOptions;
pub(crate) use settings::{Context, Spec};
pub(crate) use state::Report;
pub use state::State;
pub(crate) use version::expect_kcp;
