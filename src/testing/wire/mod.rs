//! HTTP: from sockets and URLs down to calls of the API.

mod accept;
pub(crate) mod auth;
mod discovery;
mod dispatch;
pub(crate) mod fault;
mod handlers;
mod in_cluster;
mod lifecycle;
pub(crate) mod listener;
pub(crate) mod log;
mod openapi;
mod options;
mod protobuf;
#[cfg(feature = "internals")]
mod proxy;
pub(crate) mod request;
mod reviews;
mod routing;
pub(crate) mod server;
mod virtual_workspace;
