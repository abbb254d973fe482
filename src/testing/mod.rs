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
mod connect;
mod controllers;
mod crd;
mod error;
mod instance;
mod json;
mod kcp;
mod lookup;
mod names;
mod state;
mod wire;
mod workspace;

pub use crd::Crd;
pub use error::{Error, Result};
pub use kcp::Kcp;
pub use wire::fault::{Fault, InjectedFault};
pub use wire::log::LoggedRequest;
pub use wire::request::Verb;
pub use workspace::Workspace;
