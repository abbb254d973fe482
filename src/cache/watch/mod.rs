//! Lists and watches one endpoint into a store: resuming, relisting and waiting as needed.
//!
//! `Machine` decides what comes next, `Reflector` and `ListWatch` do the I/O, and `StoreWriter`
//! puts what the cluster filters keep into the store.

mod backfill;
mod backoff;
mod conflicts;
mod definitions;

mod cluster_filter;
mod list_watch;
mod machine;
mod target;
mod writer;

mod options;
mod reflector;
mod removal;
mod state;
mod stream;
mod version;

pub use cluster_filter::ClusterFilter;
pub(crate) use cluster_filter::{FilterState, Predicate};
pub(crate) use conflicts::ByResource;
pub use conflicts::DefinitionConflict;
pub(crate) use definitions::{Definitions, Subscribe};
pub(crate) use target::WatchTarget;

pub use options::WatchOptions;
pub(crate) use options::{WatchContext, WatchSpec};
pub(crate) use reflector::Reflector;
pub(crate) use removal::REST_FACTOR;
pub(crate) use state::ReflectorStatus;
pub use state::State;
pub(crate) use version::expect_kcp;
