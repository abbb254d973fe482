//! One entry of the discovery map, and how far it is believed.

use super::api::{GroupApi, ServedApi};
use crate::model::Error;
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;

/// Questions remembered per entry. Tenants choose annotations, and so the questions.
pub(super) const MAX_QUESTIONS: usize = 16;

/// The result of the latest fetch.
#[derive(Clone, Debug, Default)]
pub(crate) struct CachedGroup {
    /// From the latest fetch that worked.
    pub(crate) api: Option<Arc<GroupApi>>,
    /// Why the latest fetch did not.
    pub(crate) failure: Option<Error>,
}

impl CachedGroup {
    /// The versions at which `plural` was last known to be served, the preferred one first.
    #[inline]
    pub(crate) fn versions(&self, plural: &str) -> &[ServedApi] {
        self.api.as_ref().map_or(&[], |api| api.versions(plural))
    }
}

/// How far an answer from the map can be believed. What is missing may have been added since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    Full,
    /// It works, but rests on something missing: checked once, then believed for a TTL.
    Fallback,
    /// Nothing works: checked once, then believed only briefly.
    Negative,
}

/// Orders fetches against the requests that they correct.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(pub(super) u64);

#[derive(Clone, Copy, Debug)]
pub(crate) struct DiscoveryOptions {
    pub(crate) capacity: usize,
    pub(crate) ttl: Duration,
    pub(crate) negative_ttl: Duration,
    pub(crate) concurrent_fetches: Option<usize>,
}

impl Default for DiscoveryOptions {
    fn default() -> Self {
        Self {
            capacity: 65_536,
            ttl: Duration::from_secs(600),
            negative_ttl: Duration::from_secs(2),
            concurrent_fetches: None,
        }
    }
}

pub(super) struct Entry {
    pub(super) cached: CachedGroup,
    pub(super) started: Generation,
    pub(super) refresh_at: Instant,
    /// False once invalidated. The entry then serves only as the last known state.
    pub(super) valid: bool,
    /// The hashes of questions that a fetch was made for, and when; oldest first.
    pub(super) checked: Vec<(u64, Instant)>,
}

impl Entry {
    /// Whether a doubtful answer to `question` stands without another fetch.
    pub(super) fn settles(
        &self,
        question: u64,
        freshness: Freshness,
        now: Instant,
        options: &DiscoveryOptions,
    ) -> bool {
        let lifetime = if freshness == Freshness::Fallback {
            options.ttl
        } else {
            options.negative_ttl
        };
        let within = |at: &Instant, limit| now.duration_since(*at) < limit;
        let flooded = self.checked.len() >= MAX_QUESTIONS
            && self
                .checked
                .last()
                .is_some_and(|(_, at)| within(at, options.negative_ttl));
        flooded
            || self
                .checked
                .iter()
                .any(|(asked, at)| *asked == question && within(at, lifetime))
    }
}
