//! The census, the check, the migration and the hub.
#![cfg(unix)]

mod budgets;
mod by_hand;
mod check;
mod files;
mod fixture;
mod hub;
mod program;
mod reports;
mod rules;
mod sources;
mod types;
mod upgrade;
mod webhook;
