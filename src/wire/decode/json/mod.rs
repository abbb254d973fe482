//! JSON. Only `metadata` is parsed; of everything else just the end is found.

mod cursor;
mod list;
mod metadata;
mod skip;
mod split;
mod unescape;
mod watch;

pub(super) use list::List;
pub(super) use watch::Watch;
