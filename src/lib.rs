//! A client for kcp.

// In layers: a module uses only those of earlier groups.
mod error;

mod backoff;
mod latest;
mod limits;
mod name;
mod redact;
mod telemetry;

mod object;

mod binding;
mod decode;
mod item;
mod transport;

mod discovery;
mod list;

mod route;
mod store;

mod watch;
mod write;

mod informer;

mod endpoints;
mod factory;
mod workspace;

mod clusters;
pub mod wait;

mod client;

pub mod lease;

pub mod controller;

#[cfg(feature = "claims")]
pub mod claims;
#[cfg(feature = "gc")]
pub mod gc;
#[cfg(feature = "sync")]
pub mod sync;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "testing")]
pub mod testing;

pub use client::{Client, ClientBuilder, Source};
pub use clusters::{Cluster, ClusterEvent, Clusters};
pub use discovery::{DiscoveryStats, ServedApi};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use factory::{Factory, FactoryBuilder, FactoryStatus};
pub use informer::{Events, Informer, InformerBuilder, Status};
pub use item::Item;
pub use limits::Limits;
pub use name::{ClusterName, Endpoint, Key, Resource, Selector};
pub use object::{Full, Object, Owner};
pub use route::{Route, RouteReason};
pub use store::{Event, Index, Store};
pub use watch::{ClusterFilter, State, WatchOptions};
pub use workspace::Workspace;
pub use write::{
    Bulk, Create, Delete, EditMetadata, Get, List, Lookup, Outcome, Patch, PatchRequest, Update,
    Written,
};
