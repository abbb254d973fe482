//! The indexed cache behind an informer, and the events that its changes cause.

mod cache;
mod contents;
mod event;
mod index;
mod mailbox;
mod reader;
mod table;

pub(crate) use cache::{Cache, Change, Staged};
pub use event::Event;
pub(crate) use mailbox::{Mailbox, Publisher};
pub use reader::{Index, Store};
