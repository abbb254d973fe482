//! The compact metadata object.
//!
//! An object is one allocation: a small header, and its own values packed as text. What it has in
//! common with others is shared: where it came from, and its shape (keys, finalizers, owner kinds).

mod compact;
mod draft;
mod full;
mod lazy;
mod meta;
mod owner;
mod packed;
mod rename;
mod shape;

pub use compact::Object;
pub(crate) use draft::{Draft, Members, OwnerDraft, Packer, Span};
pub use full::Full;
pub use lazy::Lazy;
pub use owner::Owner;
pub(crate) use shape::{CLUSTER_ANNOTATION, ORIGINAL_VERSION_ANNOTATION, Shape};
