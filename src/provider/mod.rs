//! The provider's kit: publish an API, make and bind workspaces, and initialize them.

mod bind;
mod create;
mod deadline;
mod lifecycle;
mod tree;

pub use bind::{Bind, bind};
pub use create::{CreateWorkspace, create_workspace};
pub use lifecycle::{initialize, terminate};
pub use tree::{Descendant, Location, locate, walk};
