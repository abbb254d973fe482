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
mod queue;
mod reporter;
mod run;
mod scheduler;
mod spec;
mod task;
mod trigger;

pub use crate::wire::backoff::Backoff;
pub use action::{Action, Failure, Request};
pub use builder::Controller;
pub use finalizer::{Finalize, finalizer};
pub use handle::Handle;
pub use health::Health;
pub use lifecycle::{HealthMonitor, Lifecycle};
pub use manager::Manager;
pub use run::Run;
pub use trigger::Trigger;
