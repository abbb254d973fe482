//! The syncer, between workspaces and a target, on the embedded and the real servers.

mod adoption;
mod brake;
mod claimed;
mod config;
mod copies;
mod dry_run;
mod endpoints;
mod example;
mod exports;
mod filter;
mod format;
mod lifecycle;
mod naming;
mod ownership;
mod provider;
mod related;
mod replicas;
mod restarts;
mod rig;
mod soak;
mod undone;
mod versions;
