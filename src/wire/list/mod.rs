//! Lists: what to ask for, and reading all pages of it.

mod budget;
mod claim;
mod pager;
mod query;

pub(crate) use budget::ListBudget;
pub(crate) use claim::is_claimed;
pub(crate) use pager::{
    ItemSink, Listed, PAGE_SIZE, Pager, accept, list_all, no_resource_version, probe,
};
pub(crate) use query::{Encoding, Filter, METADATA_JSON, Query, is_built_in};
