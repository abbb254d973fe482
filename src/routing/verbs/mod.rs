//! Live reads and writes at an object's real GVR, with the guards that keep them off namesakes.
//!
//! Each verb has a file of its name, and shares its options through `builder`. `perform` runs any of
//! them: `router` chooses the shard and the version (`storage` finds the storage version), `call`
//! sends the requests and reads the replies, `explain` looks into a refusal, and `outage` lets a
//! `bulk` write wait for its server.

mod body;
mod builder;
mod bulk;
mod call;
mod condition;
mod create;
mod create_or_update;
mod delete;
mod explain;
mod get;
mod list;
mod metadata;
mod outage;
mod outcome;
mod overlay;
mod patch;
mod perform;
mod router;
mod send_patch;
mod storage;
mod update;

pub(crate) use builder::{ObjectRef, RequestBuilder};
pub use bulk::Bulk;
pub(crate) use condition::NewCondition;
pub use create::Create;
pub(crate) use create::apply;
pub use create_or_update::CreateOrUpdate;
pub use delete::Delete;
pub use get::Get;
pub use list::List;
pub use metadata::EditMetadata;
pub use outcome::{Lookup, Outcome, Written};
pub use patch::Patch;
pub(crate) use router::{Router, deleted};
pub use send_patch::PatchRequest;
pub use update::Update;
