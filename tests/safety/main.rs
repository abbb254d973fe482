//! Bad input stays text, credentials and Secrets stay where they belong, and mistakes are named.
#![cfg(unix)]

#[path = "../support/mod.rs"]
mod support;

mod causes;
mod destinations;
mod kubeconfigs;
mod messages;
mod mistakes;
mod network;
mod paths;
mod plugins;
mod secrets;
mod servers;
mod setup;
