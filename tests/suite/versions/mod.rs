//! The census, the check, the migration and the hub.

mod faults;
mod fixture;
mod hub;
mod upgrade;
