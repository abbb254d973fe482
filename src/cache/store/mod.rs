//! The indexed cache behind an informer, and the events that its changes cause.
//!
//! Reflectors write through `Cache`, users read through [`Store`], and each subscriber has a
//! `SubscriberQueue`. Nothing here does I/O.

mod cache;
mod contents;
mod event;
mod index;
mod queue;
mod reader;
mod table;

pub(crate) use cache::{Cache, Change, StagedList};
pub use event::Event;
pub(crate) use event::EventQueue;
pub(crate) use queue::{Merge, SubscriberQueue, Subscribers};
pub use reader::{Index, Store};
