//! A client for kcp.

mod decode;
mod error;
mod limits;
mod name;
mod object;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "testing")]
pub mod testing;

pub use error::{BoxError, Error, ErrorKind, Result};
pub use limits::Limits;
pub use name::{ClusterName, Endpoint, Key, Resource, Selector};
pub use object::{Full, Object, Owner};
