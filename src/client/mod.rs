//! The entry point, and how to make one.

mod builder;
mod handle;
mod kubeconfig;
mod source;

pub use builder::ClientBuilder;
pub use handle::Client;
pub use source::Source;
