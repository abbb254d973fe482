//! The one proof of absence. Whatever deletes, disengages or empties something because another
//! thing is gone asks [`Judge::presence`] first.

mod api;
mod judge;
mod object;
mod presence;
mod reads;
mod workspace;

pub(crate) use judge::{Judge, Subject};
pub use presence::{Gone, Presence};
pub(crate) use reads::names;
