//! The one proof of absence. Whatever deletes, disengages or empties something because another
//! thing is gone asks [`Prover::presence`] first.

mod api;
mod object;
mod presence;
mod prover;
mod reads;
mod workspace;

pub use presence::{Gone, Presence};
pub(crate) use prover::{Prover, Subject};
pub(crate) use reads::names;
