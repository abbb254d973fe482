//! Taking an API from one version to the next, in all workspaces. Start at [`Versions`] for the
//! census, the check, the migration and the retirement, and at [`Hub`] for one reconciler that
//! serves several versions. `docs/versions.md` walks through it.
//!
//! It uses only the crate's public API.

// In layers: a module uses only those of earlier groups.
mod schema;
mod settle;
mod text;

mod definition;
mod remainder;

mod api;
mod convert;
mod hub;
mod managed_fields;

mod exports;
mod stored;

mod rewrite;
mod scan;

mod census;
mod hub_client;
mod report;

mod pass;
mod retirement;
mod trim;

mod check;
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
