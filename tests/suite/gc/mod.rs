//! The garbage collector, on the embedded and the real servers.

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
