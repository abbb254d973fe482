//! An informer for every resource, as APIs come and go.
//!
//! The `Discoverer`, and on a shard its CRDs and APIBindings, fill `DiscoveredResources`. The
//! `FactoryReconciler` keeps the `InformerSet` equal to that.

mod builder;
mod definitions;
mod discoverer;
mod handle;
mod informer_set;
mod reconciler;
mod resources;
mod selection;
mod status;

pub use builder::FactoryBuilder;
pub use handle::Factory;
pub use status::FactoryStatus;
