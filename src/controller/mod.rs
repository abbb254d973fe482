//! Controllers that reconcile objects across workspaces. Start at [`Controller`].
//!
//! A key is a logical cluster, a resource, a namespace and a name. A reconciler answers with an
//! [`Action`] or a [`Failure`], and `?` makes a `Failure` from any error.
//!
//! ```no_run
//! use kcp_kube::{Client, Source, controller::{Action, Controller, Finalize, finalizer, shutdown_signal}};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), kcp_kube::BoxError> {
//!     let client = Client::infer().await?.with_source(Source::endpoint_slice("widgets"))?;
//!     Controller::new(client.informer("widgets.example.io").start()?)
//!         .owns(client.informer("configmaps").start()?)
//!         .clusters(client.clusters()?)
//!         .graceful_shutdown_on(shutdown_signal()?)
//!         .run(|request| async move {
//!             let Some(widget) = request.object() else { return Ok(Action::await_change()) };
//!             finalizer(request.client(), "example.io/storage", widget, |step| async move {
//!                 match step {
//!                     Finalize::Apply => println!("provide {}", widget.key()),
//!                     Finalize::Cleanup => println!("free {}", widget.key()),
//!                 }
//!                 Ok(Action::await_change())
//!             })
//!             .await
//!         })
//!         .await?;
//!     Ok(())
//! }
//! ```
//!
//! # The queue
//!
//! - A key is queued once however often it is triggered, and never runs twice at once.
//! - Workspaces take turns, one key each.
//! - With `debounce`, a changed key waits until it has not changed for that period, and for ten
//!   periods at most.
//! - A workspace's keys wait until every informer of the controller has listed its shard. A key of
//!   a workspace that no store knows waits until all shards have been tried. While keys wait for an
//!   API that is not served, such as a misspelt or unclaimed one, the controller is not ready, and
//!   a warning names the resource.
//!
//! | The reconciler | The key runs again |
//! | --- | --- |
//! | answers `Action::await_change()` or `Failure::terminal(..)` | on a change |
//! | answers `Action::requeue(delay)` | on a change, or after `delay` |
//! | fails with `?`, panics or times out | on a change, or after a backoff of 100 ms to 5 min |
//!
//! Only a retry that waited out its backoff lengthens the next one, so edits during an outage do
//! not.
//!
//! `request.object()` is what the store holds. If the controller saw the object leave the store,
//! `request.departed()` is its last state. Neither proves a deletion; a live read does. A
//! reconciler that deletes its object and then fails may be retried without it.
//!
//! An object whose body cannot be decoded as your type, also because its `Deserialize` panics, is
//! still reconciled. `request.undecodable()` has its current metadata, which is enough for
//! `finalizer`, and `request.object()` is its last state that could be decoded, if there was one. A
//! reconciler of full objects should look there before it takes `None` for a departure, or such an
//! object can never be deleted.
//!
//! A controller goes on while one shard refuses it, and is `Degraded`. It ends with an error only
//! if all endpoints refuse an informer's first list for 5 s, as with 401 or 403 from a server that
//! has finished starting.
//!
//! # When reconciles hang
//!
//! By default each endpoint has 16 workers of its own, and one workspace alone may use them all. A
//! reconcile that has run for 200 ms goes on, but gives its worker up to the endpoint's other
//! workspaces. Each of them gets an even share of 16, and at least one. So a workspace that hangs,
//! or a whole shard, holds up no other.
//!
//! - At most 128 reconciles run behind one endpoint, slow ones included. Set `reconcile_timeout`
//!   where that many can hang.
//! - Workspaces that begin to hang together delay the rest of their endpoint once, by 200 ms for
//!   every 16 of them.
//! - A workspace's endpoint is known from the objects of the controller's informers and streams.
//!   Workspaces that none of them shows count as one more endpoint.
//! - `concurrency(n)` replaces all this with a hard total, which hung reconciles can use up.
//!
//! A reconcile that has run for 10 s (`stalled_after`) is named in the log and in the controller's
//! health, and is counted in the metrics.
//!
//! # Where keys come from
//!
//! | Call | Keys |
//! | --- | --- |
//! | `Controller::new(informer)` | each object of the primary informer |
//! | `Controller::keyed(name)` | none by itself; its reconciler takes a `Key` of any resource |
//! | `owns(informer)` | an object's owners in the primary store, by workspace and UID |
//! | `watches(informer, mapper)` | what `mapper` gives for the old state and the new |
//! | `watches_stream(events, mapper)` | the same for any stream of events, such as a factory's |
//! | `reconcile_on(keys)`, `handle().enqueue(key)` | those keys |
//!
//! In place of an informer, a `Trigger` adds predicates and a periodic resync. A controller does
//! not wait for a stream to sync; `start_after` holds it back.
//!
//! Under a [`Split`](crate::lease::Split), a controller whose informer was opened by path has that
//! path in its keys on every replica, so it takes the path's slot.

mod action;
mod active;
mod builder;
mod dispatcher;
mod finalizer;
mod handle;
mod health;
mod lifecycle;
mod manager;
pub mod predicates;
#[cfg(feature = "serve")]
mod probes;
mod queue;
mod recorder;
mod reporter;
mod request;
mod run;
mod scheduler;
#[cfg(feature = "serve")]
mod service;
mod signal;
mod spec;
mod task;
mod trigger;

pub use crate::wire::backoff::Backoff;
pub use action::{Action, Failure};
pub use builder::Controller;
pub use finalizer::{Finalize, finalizer};
pub use handle::Handle;
pub use health::Health;
pub use lifecycle::{HealthMonitor, Lifecycle};
pub use manager::Manager;
#[cfg(feature = "serve")]
pub use probes::serve_probes;
pub use recorder::Recorder;
pub use request::Request;
pub use run::Run;
#[cfg(feature = "serve")]
pub use service::Service;
pub use signal::shutdown_signal;
pub use trigger::Trigger;
