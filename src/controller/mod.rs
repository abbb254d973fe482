//! Controllers that reconcile objects across workspaces. Start at [`Controller`].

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
