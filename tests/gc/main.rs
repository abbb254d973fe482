//! The garbage collector, on the embedded and the real servers.

#[path = "../support/mod.rs"]
mod support;

mod across;
mod dry_run;
mod fairness;
mod filter;
mod fixture;
mod graphs;
mod lifecycle;
mod load;
mod program;
mod proof;
mod races;
mod random;
mod removal;
mod rules;
