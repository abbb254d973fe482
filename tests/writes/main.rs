//! Routing and writes, on the embedded server and on real ones.

#[path = "../support/mod.rs"]
mod support;

mod discovery;
mod exports;
mod guards;
mod kinds;
mod metadata;
mod retries;
mod routing;
mod scene;
mod sources;
mod spans;
