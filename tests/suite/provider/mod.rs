//! The provider's kit.

mod lifecycle;
mod workspaces;
