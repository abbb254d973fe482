//! Turns the bytes of lists and watches into [`Object`](crate::Object)s, without any I/O.
//!
//! Items are read in one pass, straight from the chunk that they arrive in. Only an item that a
//! chunk cuts short is copied. One bad item is reported on its own and does not fail the rest.

mod decoder;
mod intern;
mod json;
mod output;
mod protobuf;
mod reader;

pub(crate) use decoder::Decoder;
pub(crate) use output::{Frame, Item, ListEnd, Undecodable};
pub(crate) use reader::{Format, ListReader, WatchReader};
