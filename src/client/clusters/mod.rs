//! Which logical clusters have a ready APIBinding.

mod cluster;
mod handle;
mod roster;
mod tracker;

pub use cluster::{Cluster, ClusterEvent};
pub use handle::Clusters;
