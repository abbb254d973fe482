//! HTTP: from sockets and URLs down to calls of the API.

mod accept;
mod discovery;
mod dispatch;
pub(crate) mod fault;
mod handlers;
pub(crate) mod listener;
pub(crate) mod log;
mod openapi;
mod options;
pub(crate) mod request;
mod routing;
pub(crate) mod server;
