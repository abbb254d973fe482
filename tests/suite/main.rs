//! All integration tests but the soak, and those of `safety`, which read their process's whole log.
//!
//! Choose by name: `cargo test --test suite gc::` runs one area, and `::embedded`, `::real` or
//! `::kcp` the scenarios on one kind of server.

#[path = "../support/mod.rs"]
mod support;

mod claims;
mod controllers;
mod decode;
mod decode_real;
mod deploy;
mod embedded;
mod fidelity;
mod gc;
mod harness;
mod http2;
mod informers;
mod janitor;
mod leases;
mod provider;
mod real_kcp;
mod sweep;
mod sync;
mod tutorial;
mod versions;
mod waiters;
mod writes;
