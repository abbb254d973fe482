//! Informers and the factory: sharing, and converging whatever the server does.

mod kit;
mod provider;
mod replay;

mod at_rest;
mod bindings;
mod claimed;
mod endpoints;
mod exports;
mod factory;
mod faults;
mod filters;
mod lean;
mod limits;
mod list_limits;
mod lists;
mod model;
mod moves;
mod outages;
mod pinned;
mod real;
mod sharing;
mod store;
mod waiting;
mod wildcard;
