//! What the server remembers: shards, their objects and the APIs that they serve.

pub(crate) mod builtin;
pub(crate) mod catalog;
pub(crate) mod definition;
pub(crate) mod exports;
pub(crate) mod store;
pub(crate) mod tenancy;
pub(crate) mod watchers;
pub(crate) mod workspace_types;
pub(crate) mod world;
