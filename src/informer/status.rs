use crate::{
    error::Error,
    name::{Endpoint, Key},
    watch::{Report, State},
};
use std::collections::BTreeMap;

/// A snapshot of how an informer is doing, over all its endpoints.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// That of the list of endpoints itself.
    pub(super) source: State,
    pub(super) endpoints: BTreeMap<Endpoint, Report>,
    pub(super) has_synced: bool,
}

impl Status {
    /// The state in one word: failing if any endpoint is, else syncing if any is, else synced if
    /// any is, else waiting. An endpoint that waits with [stale](Self::is_stale) objects keeps
    /// the whole from being synced.
    pub fn state(&self) -> &State {
        let rank = |state: &State, has_objects: bool| match state {
            State::Failing(_) => 4,
            State::Syncing => 3,
            State::Waiting(_) if has_objects => 2,
            State::Synced => 1,
            State::Waiting(_) => 0,
        };
        let endpoints = self
            .endpoints
            .values()
            .map(|report| (rank(&report.state, report.has_listed), &report.state));
        // A list of endpoints that is merely fine, or being read again, says nothing of them.
        let source = self
            .source
            .error()
            .map(|_| (rank(&self.source, false), &self.source));
        endpoints
            .chain(source)
            .max_by_key(|(rank, _)| *rank)
            .map_or(&self.source, |(_, state)| state)
    }

    /// Whether the first list has arrived from every endpoint that is not failing or waiting, and
    /// from at least one. It stays true.
    pub fn has_synced(&self) -> bool {
        self.has_synced
    }

    /// Whether the store holds objects from an endpoint that is not being followed right now.
    pub fn is_stale(&self) -> bool {
        self.endpoints
            .values()
            .any(|report| report.has_listed && !report.state.is_synced())
    }

    /// The state of each endpoint.
    pub fn endpoints(&self) -> impl Iterator<Item = (&Endpoint, &State)> {
        self.endpoints
            .iter()
            .map(|(endpoint, report)| (endpoint, &report.state))
    }

    /// Objects that could not be decoded, at most 100 per endpoint. Each keeps its last known
    /// state, if it has one. The key is `None` where it could not be read either.
    pub fn undecodable(&self) -> impl Iterator<Item = (Option<&Key>, &Error)> {
        let problems = self
            .endpoints
            .values()
            .flat_map(|report| &report.undecodable.0);
        problems.map(|(key, error)| (key.as_ref(), error))
    }

    /// Whether every endpoint has been tried, and none is listing.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_settled() && !matches!(self.state(), State::Syncing)
    }

    /// Whether the store has had a list of what lies behind `endpoint`, or behind an unknown one.
    pub(crate) fn covers(&self, endpoint: Option<&Endpoint>) -> bool {
        match endpoint.and_then(|endpoint| self.endpoints.get(endpoint)) {
            Some(report) => report.has_listed || (report.state.is_waiting() && self.has_synced),
            None => self.has_synced,
        }
    }

    /// Whether no endpoint is still on its first attempt.
    pub(super) fn is_settled(&self) -> bool {
        let is_starting =
            |report: &Report| matches!(report.state, State::Syncing) && !report.has_listed;
        match self.endpoints.is_empty() {
            true => !matches!(self.source, State::Syncing),
            false => !self.endpoints.values().any(is_starting),
        }
    }
}
