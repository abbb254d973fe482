//! Live reads and writes at an object's real GVR, with the guards that keep them off namesakes.

mod body;
mod bulk;
mod call;
mod create;
mod delete;
mod explain;
mod get;
mod listing;
mod metadata;
mod outage;
mod outcome;
mod overlay;
mod patch;
mod perform;
mod router;
mod send_patch;
mod storage;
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
pub(crate) use router::{Router, deleted};
pub use send_patch::PatchRequest;
pub(crate) use target::{Subject, Target};
pub use update::Update;
