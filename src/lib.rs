//! A client for kcp.

mod error;
mod limits;
mod name;

#[cfg(feature = "testing")]
pub mod testing;

pub use error::{BoxError, Error, ErrorKind, Result};
pub use limits::Limits;
pub use name::{ClusterName, Endpoint, Key, Resource, Selector};
