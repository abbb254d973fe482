//! The LRU map of what each workspace serves.

mod api;
mod entry;
mod fetch;
mod map;
mod stats;
mod suggest;

#[cfg(test)]
pub(crate) use api::GroupApi;
pub use api::ServedApi;
pub(crate) use entry::{CachedGroup, DiscoveryOptions, Freshness, Generation};
pub(crate) use fetch::group_names;
pub(crate) use map::Discovery;
pub use stats::DiscoveryStats;
