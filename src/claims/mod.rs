#![doc = include_str!("../../docs/claims.md")]

mod audit;
mod binding;
mod caches;
mod label;
mod problem;
mod reconciler;
mod repair;
mod rules;

pub use label::{LABEL_PREFIX, LabelForm, label_key};
pub use problem::{Problem, ProblemKind};
pub use reconciler::{Claims, ClaimsBuilder};
pub use rules::WrongLabel;
