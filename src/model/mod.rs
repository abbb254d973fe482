//! Values, without I/O: errors, validated names, selectors, the compact object and the limits.
//!
//! This is the lowest layer. It uses no other.

#[macro_use]
mod summary;

mod binding;
mod crd;
mod error;
mod item;
mod limits;
mod name;
mod object;
pub(crate) mod redact;
mod retry;
mod tight;

pub use binding::Binding;
pub(crate) use binding::BoundResource;
pub(crate) use crd::Crd;
pub(crate) use error::ApiStatus;
pub use error::{BoxError, Error, ErrorKind, Result};
pub use item::Item;
pub(crate) use item::parse;
pub use limits::Limits;
pub use name::{ClusterName, Endpoint, Key, Resource, Selector};
pub(crate) use name::{ClusterScope, EndpointKind, FieldSelector, GroupKey, ObjectSource, syntax};
pub(crate) use object::{
    CLUSTER_ANNOTATION, Draft, Members, ORIGINAL_VERSION_ANNOTATION, OwnerDraft, Packer, Shape,
    Span,
};
pub use object::{Full, Lazy, Object, Owner};
