//! Taking an API from one version to the next, in all workspaces. Start at [`Versions`] for the
//! census, the check, the migration and the retirement, and at [`Hub`] for one reconciler that
//! serves several versions. `docs/versions.md` walks through it.
//!
//! # What credentials allow
//!
//! kcp tells the stored versions only to a shard's admin.
//!
//! | | A shard's admin | A provider | A workspace's admin |
//! | --- | --- | --- | --- |
//! | Source | `wildcard` or `shards` | `endpoint_slice` | `single` |
//! | Covers | Those shards | All consumers, on all shards | That workspace, or a plain cluster |
//! | Sees the stored versions | Yes | No | No |
//! | A migration writes | Once to each object that needs it | Twice to every object | Twice to every object |
//! | It is verified by | The shard's word | The second write, which must change nothing | The same |
//! | Can trim the record | Yes | No | Only a CRD's |
//!
//! # Converting without a webhook
//!
//! ```no_run
//! use kcp_kube::{Client, versions::Versions};
//!
//! #[tokio::main]
//! async fn main() -> kcp_kube::Result<()> {
//!     let widgets = Versions::new(&Client::infer().await?, "widgets.example.io")?;
//!     let migration = widgets.migration().convert(|mut widget, _storage_version| {
//!         if let Some(size) = widget.pointer_mut("/spec/size").map(|size| size.take()) {
//!             widget["spec"]["replicas"] = size;
//!         }
//!         Ok(widget)
//!     });
//!     let report = migration.rate_limit(50).run(|event| println!("{event:?}")).await?;
//!     println!("verified: {}", report.is_verified());
//!     Ok(())
//! }
//! ```
//!
//! # Limits
//!
//! - A relabelled entry of `managedFields` keeps its paths. If a conversion renames a field, its
//!   manager owns the new one only from its next apply on.
//! - A conversion in the client writes a status subresource in a second request. If the migration
//!   dies just before it, that status loses its old fields.
//! - A server stores the old version for a moment after a switch. A migration waits a second for
//!   that. Only a shard's admin would notice a server that takes longer.
//! - Where the export cannot be read, as from another shard, a binding counts as lagging if it says
//!   so, if it differs from the other bindings, or if it lacks a version that the virtual workspace
//!   offers. Just after a switch between two versions that were already served, look at the census
//!   first.
//! - If workspaces define one plural with different kinds or scopes, the shard hides some of their
//!   objects. Those are unknown, and are migrated as a provider would.
//!
//! # What it costs
//!
//! A census reads each workspace's list in pages of 500, and holds those of 8 workspaces at a time,
//! without the bodies. A migration also reads an object before it writes, if it has to relabel it
//! or to look for fields that would be pruned.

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
