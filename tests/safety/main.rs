//! Bad input stays text, credentials and Secrets stay where they belong, and mistakes are named.
#![cfg(unix)]

#[path = "../support/mod.rs"]
mod support;

mod destinations;
mod kubeconfigs;
mod mistakes;
mod paths;
mod secrets;
mod setup;
