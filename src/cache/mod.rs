//! Watching: a reflector fills a store from one endpoint, an informer runs one for each endpoint of
//! its source, and a factory runs an informer for each resource.
//!
//! It may use `model`, `wire` and `routing`. It never writes to a server.

pub(crate) mod endpoints;
pub(crate) mod factory;
pub(crate) mod informer;
pub(crate) mod store;
pub(crate) mod watch;
