//! The census, the check, the migration and the hub.

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod fixture;
mod hub;
mod upgrade;
