//! A real kcp for tests, run as child processes.

mod credentials;
mod http;
mod kcp;
mod launch;
#[cfg_attr(not(feature = "internals"), allow(unreachable_pub))]
pub mod process;
mod server;
mod shard;
mod shared;
mod workspace;

pub use kcp::RealKcp;
pub use shard::RealShard;
pub use workspace::RealWorkspace;

pub(super) use launch::context;
pub(super) use shared::{KUBECONFIG, variable};
pub(super) use workspace::{create_in_root, delete_from_root};
