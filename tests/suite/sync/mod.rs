//! The syncer, between workspaces and a target, on the embedded and the real servers.

mod brake;
mod claimed;
mod copies;
mod endpoints;
mod example;
mod exports;
mod format;
mod lifecycle;
mod ownership;
mod provider;
mod related;
mod restarts;
mod rig;
mod soak;
mod undone;
mod versions;
