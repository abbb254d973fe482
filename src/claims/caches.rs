//! The two sides that are compared: bindings, and the objects that they may claim.

use super::{
    binding::{ClaimLabels, Export},
    label::LabelForm,
    problem::Problem,
    rules::{self, WrongLabel},
};
use crate::{
    Binding, Client, Error, ErrorKind, Factory, Full, Informer, Key, Object, Resource, Result,
    State, Status,
};
use std::collections::BTreeSet;

pub(super) struct ClaimCaches {
    pub(super) client: Client,
    pub(super) objects: Factory,
    pub(super) bindings: Informer<Full<Binding>>,
}

/// Waits for the bindings. Without a `form`, they are the client's own, at the newest version served.
pub(super) async fn watch_bindings(
    client: &Client,
    form: Option<LabelForm>,
) -> Result<Informer<Full<Binding>>> {
    let bindings = match form {
        Some(form) => client
            .informer(form.bindings())
            .drop_annotations(["*"])
            .full()
            .start()?,
        None => client.bindings()?,
    };
    // One shard's refusal is no reason not to serve the others.
    match bindings.synced().await {
        Err(error) if !bindings.status().has_synced() => Err(error),
        _ => Ok(bindings),
    }
}

impl ClaimCaches {
    /// The wrong labels of `object`, by the cached bindings.
    pub(super) fn wrong_labels(&self, object: &Object) -> Vec<WrongLabel> {
        rules::wrong_labels(object, &self.bindings.store().in_cluster(object.cluster()))
    }

    /// Whether the cached bindings of the object's workspace can be taken for all there are.
    pub(super) fn knows_bindings_of(&self, object: &Object) -> bool {
        let status = self.bindings.status();
        let is_current =
            |(endpoint, state): (_, &State)| endpoint == object.endpoint() && state.is_synced();
        status.endpoints().any(is_current)
            && !status
                .undecodable()
                .any(|(key, _)| key.is_some_and(|key| key.cluster() == object.cluster()))
    }

    /// The keys whose labels `binding` has a say in.
    pub(super) fn governed_by(&self, binding: &Full<Binding>) -> Vec<Key> {
        let claims = ClaimLabels::of(binding)
            .map(|it| it.claims)
            .unwrap_or_default();
        let claimed =
            |informer: &Informer| claims.iter().any(|claim| claim.covers(informer.resource()));
        let informers = self.objects.informers().into_iter().filter(claimed);
        let objects =
            informers.flat_map(|informer| informer.store().in_cluster(binding.object().cluster()));
        objects
            .map(|object| object.key())
            .chain([binding.object().key()])
            .collect()
    }

    /// What cannot be seen, for each binding that claims it.
    pub(super) fn blind_spots(&self) -> Vec<Problem> {
        let (factory, bindings) = (self.objects.status(), self.bindings.status());
        let general = factory
            .state()
            .error()
            .into_iter()
            .chain(factory.problems())
            .chain(bindings.state().error());
        let mut problems =
            Vec::from_iter(general.map(|error| Problem::unlistable(None, error.clone())));
        problems.extend(
            bindings
                .undecodable()
                .map(|(key, error)| Problem::unlistable(key.cloned(), error.clone())),
        );
        for binding in self.bindings.store().list() {
            let Some(labels) = ClaimLabels::of(&binding).filter(|it| it.export != Export::Missing)
            else {
                continue;
            };
            for resource in BTreeSet::from_iter(labels.claims.iter().map(|claim| &claim.resource)) {
                let errors = match self.objects.informer(resource) {
                    Some(informer) => unreadable(&informer.status(), binding.object()),
                    None if factory.has_settled() => vec![unwatched(resource)],
                    None => Vec::new(),
                };
                problems.extend(
                    errors
                        .into_iter()
                        .map(|error| Problem::unlistable(Some(binding.object().key()), error)),
                );
            }
        }
        problems
    }
}

fn unwatched(resource: &Resource) -> Error {
    Error::new(
        ErrorKind::NotServed,
        format!(
            "{resource} is claimed, but is not served, cannot be listed and patched, or is left out"
        ),
    )
}

/// Why an informer may lack objects of the binding's workspace.
fn unreadable(status: &Status, binding: &Object) -> Vec<Error> {
    let own = status
        .endpoints()
        .filter(|(endpoint, _)| *endpoint == binding.endpoint());
    let failures = own.filter_map(|(_, state)| match state {
        State::Waiting(reason) => Some(Error::new(ErrorKind::NotServed, reason)),
        state => state.error().cloned(),
    });
    let undecodable = status
        .undecodable()
        .filter(|(key, _)| key.is_some_and(|key| key.cluster() == binding.cluster()));
    failures
        .chain(undecodable.map(|(_, error)| error.clone()))
        .collect()
}
