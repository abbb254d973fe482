//! Informers and the factory: sharing, and converging whatever the server does.

#[path = "../support/mod.rs"]
mod support;

mod kit;
mod provider;
mod replay;

mod bindings;
mod claimed;
mod endpoints;
mod exports;
mod factory;
mod faults;
mod filters;
mod limits;
mod lists;
mod model;
mod moves;
mod outages;
mod real;
mod sharing;
mod store;
mod waiting;
mod wildcard;
