//! The Kubernetes API's semantics, apart from HTTP: HTTP requests, shortcuts and controllers all come through here.

mod admission;
pub(crate) mod body;
pub(crate) mod claims;
pub(crate) mod collection;
pub(crate) mod conversion;
pub(crate) mod delete;
pub(crate) mod list;
mod ownership;
pub(crate) mod patch;
mod schema;
pub(crate) mod selector;
pub(crate) mod tenancy;
mod validation;
pub(crate) mod view;
pub(crate) mod watch;
pub(crate) mod write;
