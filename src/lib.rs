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
//!
//! # Metrics
//!
//! With the `metrics` feature, these go to the recorder of the `metrics` crate. Each name begins
//! with `kcp_kube_`. Names that end in `_total` are counters, those in `_seconds` histograms, and
//! the rest gauges. None is labelled by workspace.
//!
//! | Name | Labels | Measures |
//! | --- | --- | --- |
//! | `requests_total` | `method`, `code` | requests; `code` is `error` without a reply |
//! | `request_duration_seconds` | `method` | their latency |
//! | `routes_total` | `reason` | route choices, by `RouteReason` |
//! | `ignored_annotations_total` | | malformed `kcp.io/original-api-version` annotations |
//! | `discovery_hits_total`, `discovery_misses_total` | | lookups in the discovery map |
//! | `relists_total` | | watches that could not be resumed |
//! | `undecodable_objects_total` | | objects that an informer could not decode |
//! | `queue_depth` | `controller` | keys that wait for their turn; not those on a timer |
//! | `queue_latency_seconds` | `controller` | how long they waited |
//! | `active_reconciles` | `controller` | reconciles that are running |
//! | `stalled_reconciles` | `controller` | those that have run for 10 s or more; the log and the health name them |
//! | `reconcile_duration_seconds` | `controller` | how long they ran |
//! | `reconciles_total` | `controller`, `result` | `success`, `error`, `terminal`, `panic` or `revoked` |
//! | `cleanups_total` | `controller`, `result` | runs of the `on_disengage` hook |
//! | `controller_restarts_total` | `controller` | failed starts and deaths under a manager |
//! | `lease_acquisitions_total`, `lease_failures_total` | | Leases taken, and failures to read or write them |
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
pub use client::{
    Client, ClientBuilder, Cluster, ClusterEvent, Clusters, Source, Workspace, load_kubeconfig,
};
pub use model::{
    Binding, BoxError, ClusterName, Endpoint, Error, ErrorKind, Full, Item, Key, Lazy, Limits,
    Object, Owner, Resource, Result, Selector,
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

/// Compiles and runs the Rust in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/connecting.md")]
    mod connecting {}
    #[doc = include_str!("../docs/controllers.md")]
    mod controllers {}
    #[doc = include_str!("../docs/migrating.md")]
    mod migrating {}
    #[doc = include_str!("../docs/operations.md")]
    mod operations {}
    #[doc = include_str!("../docs/providers.md")]
    mod providers {}
    #[doc = include_str!("../docs/sync.md")]
    mod sync {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../docs/versions.md")]
    mod versions {}
    #[doc = include_str!("../docs/watching.md")]
    mod watching {}
    #[doc = include_str!("../docs/workspaces.md")]
    mod workspaces {}
}
