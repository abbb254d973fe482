//! Taking an API from one version to the next, in all workspaces. Start at [`Versions`] for the
//! census, the check, the migration and the retirement, and at [`Hub`] for one reconciler that
//! serves several versions. `docs/versions.md` walks through it.
//!
//! It uses only the crate's public API.

// In layers: a module uses only those of earlier groups.
mod schema;

mod definition;

mod api;

mod convert;
mod scan;

mod census;
mod check;
mod hub;
mod rewrite;

mod hub_client;
mod report;
mod retirement;

mod pass;

mod migration;

mod entry;

pub use census::{Census, WorkspaceCensus};
pub use check::{Check, PrunedField};
pub use definition::Definition;
pub use entry::Versions;
pub use hub::{AsHub, Conversions, Hub};
pub use hub_client::HubClient;
pub use migration::Migration;
pub use report::{MigrationEvent, MigrationReport, MigrationResult};
pub use retirement::{Blocker, BlockerKind};
