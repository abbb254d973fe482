//! The collector's informers, and what their states mean for it.

use super::hold::Gap;
use crate::{Client, Endpoint, Error, Factory, FactoryStatus, Resource, Result, State};
use std::collections::HashSet;

/// Patterns, as a factory takes them.
#[derive(Debug, Default)]
pub(super) struct ResourceFilter {
    pub(super) include: Vec<String>,
    pub(super) exclude: Vec<String>,
}

pub(super) fn start(client: &Client, filter: &ResourceFilter) -> Result<Factory> {
    let factory = (filter.include.iter()).fold(client.factory(), |all, it| all.include(it));
    (filter.exclude.iter())
        .fold(factory, |all, it| all.exclude(it))
        .verbs(["delete"])
        .drop_annotations(["kubectl.kubernetes.io/last-applied-configuration"])
        .start()
}

/// Why nothing at all can be listed, preferring a reason that waiting does not cure.
pub(super) fn failure(status: &FactoryStatus) -> Option<&Error> {
    if status.informers().any(|(_, status)| status.has_synced()) {
        return None;
    }
    let informers = status.informers().map(|(_, status)| status.state());
    let states = [status.state()].into_iter().chain(informers);
    let errors = states.filter_map(State::error).chain(status.problems());
    errors.min_by_key(|error| error.is_retryable())
}

/// What the informers do not show.
pub(super) fn gaps(status: &FactoryStatus) -> Vec<Gap> {
    let mut gaps = Vec::new();
    if !status.state().is_synced() {
        gaps.push(Gap::new(None, format!("discovery is {}", status.state())));
    }
    gaps.extend(status.problems().iter().map(|error| Gap::new(None, error)));
    let left_out = status.left_out().iter();
    gaps.extend(left_out.map(|resource| Gap::new(Some(resource), "too many informers")));
    for (resource, status) in status.informers() {
        let undecodable = status.undecodable().map(|(_, error)| error);
        let errors = status.state().error().into_iter().chain(undecodable);
        gaps.extend(errors.map(|error| Gap::new(Some(resource), error)));
    }
    gaps
}

/// Where an informer fails although its server answers others. Live reads can help there, while
/// on a dead shard they would only occupy the workers.
pub(super) fn stale(status: &FactoryStatus) -> HashSet<(Resource, Endpoint)> {
    let states = || {
        status.informers().flat_map(|(resource, status)| {
            (status.endpoints()).map(move |(endpoint, state)| (resource, endpoint, state))
        })
    };
    let synced = states().filter(|(.., state)| state.is_synced());
    let answering: HashSet<_> = synced.map(|(_, endpoint, _)| endpoint).collect();
    states()
        .filter(|(_, endpoint, state)| state.error().is_some() && answering.contains(endpoint))
        .map(|(resource, endpoint, _)| (resource.group_resource(), endpoint.clone()))
        .collect()
}

/// The state of the informer of `resource` at `endpoint`, if there is one.
pub(super) fn state(factory: &Factory, resource: &Resource, endpoint: &Endpoint) -> Option<State> {
    let status = factory.informer(resource)?.status();
    let own = status.endpoints().find(|(other, _)| *other == endpoint);
    Some(own.map_or(status.state(), |(_, state)| state).clone())
}
