//! The entry points: [`Client`], its [`Source`], a [`Workspace`] and the engaged [`Clusters`].
//!
//! It may use `model`, `wire`, `routing` and `cache`. The public modules lie above it.

mod builder;
mod clusters;
mod handle;
mod kubeconfig;
mod source;
mod workspace;

pub use builder::ClientBuilder;
pub use clusters::{Cluster, ClusterEvent, Clusters};
pub use handle::Client;
pub use kubeconfig::load_kubeconfig;
pub use source::Source;
pub use workspace::Workspace;
