//! Live reads and writes at an object's real GVR, with the guards that keep them off namesakes.

mod body;
mod bulk;
mod call;
mod create;
mod delete;
mod get;
mod listing;
mod metadata;
mod outcome;
mod overlay;
mod patch;
mod router;
mod send_patch;
mod target;
mod update;

pub use bulk::Bulk;
pub use create::Create;
pub(crate) use create::apply;
pub use delete::Delete;
pub use get::Get;
pub use listing::List;
pub use metadata::EditMetadata;
pub use outcome::{Lookup, Outcome, Written};
pub use patch::Patch;
pub(crate) use router::Router;
pub use send_patch::PatchRequest;
pub(crate) use target::{Subject, Target};
pub use update::Update;
