use crate::{
    cache::watch::{DefinitionConflict, ReflectorStatus, State},
    model::{Endpoint, Error, Key},
};
use std::collections::BTreeMap;

/// A snapshot of how an informer is doing, over all its endpoints.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// That of the list of endpoints itself.
    pub(super) source: State,
    pub(super) endpoints: BTreeMap<Endpoint, ReflectorStatus>,
    pub(super) has_synced: bool,
    pub(super) knows_all_endpoints: bool,
    pub(super) withdrawn: Vec<Endpoint>,
    pub(super) definitions: BTreeMap<Endpoint, DefinitionCheck>,
}

#[derive(Clone, Debug, Default)]
pub(super) enum DefinitionCheck {
    #[default]
    Pending,
    Done(Option<DefinitionConflict>),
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

    /// Whether nothing is known to be missing from the store now: all endpoints are known, each is
    /// followed or proven to lack the API, and there is no [conflict](Self::conflicts) and no
    /// [undecodable](Self::undecodable) object.
    pub fn is_complete(&self) -> bool {
        self.follows_all()
            && self.conflicts().next().is_none()
            && self.undecodable().next().is_none()
    }

    /// The shards that hide objects because their workspaces define this resource with different
    /// kinds or scopes. Where CRDs cannot be read across workspaces, this is not checked.
    pub fn conflicts(&self) -> impl Iterator<Item = &DefinitionConflict> {
        self.definitions.values().filter_map(|check| match check {
            DefinitionCheck::Done(conflict) => conflict.as_ref(),
            DefinitionCheck::Pending => None,
        })
    }

    /// Whether the first look for [conflicts](Self::conflicts) is still under way. It runs beside
    /// the first list, and may end after it.
    pub fn is_checking_definitions(&self) -> bool {
        self.definitions
            .values()
            .any(|check| matches!(check, DefinitionCheck::Pending))
    }

    /// The URLs that the endpoint slice no longer lists, and that are followed on because they
    /// still show a binding, or have not yet said that they show none.
    pub fn withdrawn(&self) -> impl Iterator<Item = &Endpoint> {
        self.withdrawn.iter()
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

    pub(crate) fn state_at(&self, endpoint: &Endpoint) -> Option<&State> {
        Some(&self.endpoints.get(endpoint)?.state)
    }

    pub(crate) fn undecodable_at(&self, endpoint: &Endpoint) -> impl Iterator<Item = &Error> {
        let report = self.endpoints.get(endpoint).into_iter();
        report.flat_map(|report| report.undecodable.0.values())
    }

    /// Whether every endpoint has been tried, and none is listing.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_settled()
            && !matches!(self.state(), State::Syncing)
            && !self.is_checking_definitions()
    }

    pub(super) fn follows_all(&self) -> bool {
        let is_followed = |report: &ReflectorStatus| report.state.is_synced() || report.is_absent;
        self.knows_all_endpoints
            && self.endpoints.values().all(is_followed)
            && !self.is_checking_definitions()
    }

    /// A failure that waiting cannot cure, and that has kept a first list from arriving.
    pub(super) fn refusal(&self) -> Option<&Error> {
        let unlisted = self.endpoints.values().filter(|report| !report.has_listed);
        let source = (!self.has_synced).then_some(&self.source);
        unlisted
            .map(|report| &report.state)
            .chain(source)
            .find_map(incurable)
    }

    /// The same, if it leaves no endpoint that could ever be listed.
    pub(crate) fn total_refusal(&self) -> Option<&Error> {
        let is_refused = |report: &ReflectorStatus| incurable(&report.state).is_some();
        self.refusal()
            .filter(|_| !self.has_synced && self.endpoints.values().all(is_refused))
    }

    /// A failure that waiting cannot cure, anywhere.
    pub(super) fn incurable(&self) -> Option<&Error> {
        let states = self.endpoints.values().map(|report| &report.state);
        states.chain([&self.source]).find_map(incurable)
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
            |report: &ReflectorStatus| matches!(report.state, State::Syncing) && !report.has_listed;
        if self.endpoints.is_empty() {
            !matches!(self.source, State::Syncing)
        } else {
            !self.endpoints.values().any(is_starting)
        }
    }
}

fn incurable(state: &State) -> Option<&Error> {
    state.error().filter(|error| !error.is_retryable())
}
