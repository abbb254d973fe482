//! An embedded kcp, for tests.
//!
//! ```
//! use kcp_kube::testing::{Crd, Kcp};
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let kcp = Kcp::start().await?;
//! let team = kcp.create_workspace("team")?;
//! team.install(Crd::new("example.io", "widgets", "Widget"))?;
//! team.create(json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}}))?;
//!
//! let widget = team.get("widgets.example.io", "default/a")?;
//! assert_eq!(widget["metadata"]["annotations"]["kcp.io/cluster"], team.cluster());
//! # Ok(()) }
//! ```

mod api;
mod controllers;
mod crd;
mod error;
mod export_spec;
mod handles;
mod json;
mod names;
mod settings;
mod state;
mod wire;

pub use crd::Crd;
pub use error::{Error, Result};
pub use export_spec::{Claim, ExportSpec};
pub use handles::export::Export;
pub use handles::kcp::Kcp;
pub use handles::shard::Shard;
pub use handles::workspace::Workspace;
pub use settings::{ClaimLabelForm, NoBinding};
pub use wire::fault::{Fault, InjectedFault};
pub use wire::log::LoggedRequest;
pub use wire::request::Verb;
