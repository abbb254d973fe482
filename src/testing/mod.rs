#![doc = include_str!("../../docs/testing.md")]

mod api;
mod controllers;
mod crd;
mod either;
mod error;
mod export_spec;
mod handles;
mod json;
mod names;
mod real;
mod settings;
mod state;
mod wire;

pub use crd::Crd;
pub use either::{TestKcp, TestWorkspace};
pub use error::{Error, Result};
pub use export_spec::{Claim, ExportSpec};
pub use handles::export::Export;
pub use handles::kcp::Kcp;
pub use handles::shard::Shard;
pub use handles::workspace::Workspace;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub use real::process;
pub use real::{RealKcp, RealShard, RealWorkspace};
pub use settings::{ClaimLabelForm, NoBinding};
pub use wire::fault::{Fault, InjectedFault};
pub use wire::log::LoggedRequest;
pub use wire::request::Verb;
