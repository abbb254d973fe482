//! The embedded server itself, by raw requests.

mod exports;
mod faults;
mod kubectl;
#[allow(dead_code, unreachable_pub)]
#[path = "../support/polling.rs"]
mod polling;
#[allow(unreachable_pub)]
#[path = "../support/programs.rs"]
mod programs;
mod raw;
mod reads;
mod shards;
mod strict;
mod watches;
mod writes;
