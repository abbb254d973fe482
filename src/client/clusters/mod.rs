//! Which logical clusters have a ready APIBinding.
//!
//! The tracker reads the client's shared informer of bindings and keeps `EngagedClusters`, which
//! [`Clusters`] shows.

mod cluster;
mod engaged;
mod handle;
mod tracker;

pub use cluster::{Cluster, ClusterEvent};
pub use handle::Clusters;
