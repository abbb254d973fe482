//! Owner-reference garbage collection over all resources of all workspaces. Start at
//! [`Collector`]; `docs/gc.md` has the rules.

// In layers: a module uses only those of earlier groups.
mod hold;
mod recent;
mod reference;

mod node;

mod graph;
mod rules;

mod cache;
mod plan;
mod reader;
mod source;

mod context;

mod mutation;
mod owners;
mod scan;

mod collect;
mod simulation;

mod blocked;

mod release;

mod reconciler;

mod collector;

pub use collector::Collector;
pub use hold::{Hold, HoldKind, Holds};
pub use plan::{Effect, Plan, PlanEntry};
pub use reference::OWNERS_ANNOTATION;
