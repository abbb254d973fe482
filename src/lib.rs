//! A client for [kcp](https://www.kcp.io): watch a resource across all workspaces with one
//! metadata-only informer, and write to each object at the API version that its own workspace
//! serves.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> kcp_kube::Result<()> {
//! let client = kcp_kube::Client::infer().await?;
//! let expired = client.informer("widgets.example.io").labels("expired=true").start()?;
//! expired.synced().await?;
//! for widget in expired.store().list() {
//!     let written = client.delete(&widget).if_unchanged().await?;
//!     println!("{} at {}: {}", widget.key(), written.route().version(), written.outcome());
//! }
//! # Ok(()) }
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | Connect, and choose which workspaces to watch | [`Client`], [`Source`] |
//! | Watch one resource, or all of them | [`Informer`], [`Factory`] |
//! | Read or write an object that was observed | [`Client::get`], [`Client::update`], [`Client::patch`], [`Client::edit_metadata`], [`Client::delete`], [`Bulk`] |
//! | Work by name in one workspace, or wait for something there | [`Workspace`], [`wait`] |
//! | Read or write kcp's own objects | [`apis`] |
//! | Write a controller for an APIExport's consumers | [`controller`], [`Clusters`], [`lease`] |
//!
//! The feature `provider` publishes an API and makes workspaces, and `serve` runs a provider's process.
//! `gc`, `claims` and `sync` add ready-made reconcilers, `versions` a storage migration, `testing` an
//! embedded kcp, and `metrics` the `metrics` facade. TLS is chosen as in kube-rs, and the application picks the
//! Kubernetes version through a feature of `k8s-openapi`. The manual is in the crate's `docs` folder.
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod apis;

// The five layers, lowest first. Each uses only those before it.
#[macro_use]
mod model;

mod wire;

mod routing;

mod cache;

mod client;

// The runtime.
pub mod controller;
pub mod lease;
pub mod wait;

// Built on the public API alone.
#[cfg(feature = "claims")]
pub mod claims;
#[cfg(feature = "gc")]
pub mod gc;
#[cfg(feature = "provider")]
pub mod provider;
#[cfg(feature = "sync")]
pub mod sync;
#[cfg(feature = "versions")]
pub mod versions;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "testing")]
pub mod testing;

pub use cache::{
    factory::{Factory, FactoryBuilder, FactoryStatus},
    informer::{Events, Informer, InformerBuilder, Status},
    store::{Event, Index, Store},
    watch::{ClusterFilter, DefinitionConflict, State, WatchOptions},
};
pub use client::{Client, ClientBuilder, Cluster, ClusterEvent, Clusters, Source, Workspace};
pub use model::{
    Binding, BoxError, ClusterName, Endpoint, Error, ErrorKind, Full, Item, Key, Limits, Object,
    Owner, Resource, Result, Selector,
};
pub use routing::{
    absence::{Gone, Presence},
    discovery::{DiscoveryStats, ServedApi},
    route::{Route, RouteReason},
    verbs::{
        Bulk, Create, CreateOrUpdate, Delete, EditMetadata, Get, List, Lookup, Outcome, Patch,
        PatchRequest, Update, Written,
    },
};

/// Compiles and runs the Rust in the manual. Two more pages are the docs of their modules.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/controllers.md")]
    mod controllers {}
    #[doc = include_str!("../docs/gc.md")]
    mod gc {}
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/informers.md")]
    mod informers {}
    #[doc = include_str!("../docs/leases.md")]
    mod leases {}
    #[doc = include_str!("../docs/migrating.md")]
    mod migrating {}
    #[doc = include_str!("../docs/operations.md")]
    mod operations {}
    #[doc = include_str!("../docs/providers.md")]
    mod providers {}
    #[doc = include_str!("../docs/routing.md")]
    mod routing {}
    #[doc = include_str!("../docs/sync.md")]
    mod sync {}
    #[doc = include_str!("../docs/versions.md")]
    mod versions {}
    #[doc = include_str!("../docs/waiters.md")]
    mod waiters {}
    #[doc = include_str!("../docs/workspaces.md")]
    mod workspaces {}
}
