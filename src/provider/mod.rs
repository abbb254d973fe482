//! The provider's kit. Start at [`Export`] to publish an API, at [`create_workspace`] and [`bind()`]
//! to set up a tenant, and at [`initialize`] to prepare each new workspace of a type.
//!
//! It uses only the crate's public API.

mod bind;
mod create;
mod deadline;
mod export;
mod lifecycle;
mod publish;
mod rbac;
mod schema;
mod tree;
mod yaml;

pub use bind::{Bind, bind};
pub use create::{CreateWorkspace, create_workspace};
pub use export::Export;
pub use lifecycle::{initialize, terminate};
pub use publish::Published;
pub use rbac::Rbac;
pub use tree::{Descendant, Location, locate, walk};
