//! The embedded server itself, by raw requests.

mod exports;
mod faults;
mod kubectl;
mod raw;
mod reads;
mod shards;
mod strict;
mod watches;
mod writes;
