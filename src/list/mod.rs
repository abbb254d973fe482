//! Lists: what to ask for, and reading all pages of it.

mod pager;
mod query;

pub(crate) use pager::{Collector, Listed, PAGE_SIZE, Pager, accept, check_count, list_all};
pub(crate) use query::{Encoding, Filter, METADATA_JSON, Query};
