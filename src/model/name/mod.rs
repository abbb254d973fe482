//! Validated names. Whatever goes into a URL is one of these, or is escaped by [`syntax`].

mod cluster;
mod endpoint;
mod fields;
mod key;
mod resource;
mod scope;
mod selector;
pub(crate) mod syntax;

pub use cluster::ClusterName;
pub use endpoint::Endpoint;
pub(crate) use endpoint::EndpointKind;
pub(crate) use fields::FieldSelector;
pub use key::Key;
pub use resource::Resource;
pub(crate) use scope::{ClusterScope, GroupKey, ObjectSource};
pub use selector::Selector;
