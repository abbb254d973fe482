//! The syncer, between workspaces and a target, on the embedded and the real servers.

#[path = "../support/mod.rs"]
mod support;

mod copies;
mod endpoints;
mod example;
mod format;
mod lifecycle;
mod ownership;
mod provider;
mod related;
mod restarts;
mod rig;
mod versions;
