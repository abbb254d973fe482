//! The two sides that are compared: bindings, and the objects that they may claim.

use super::{
    binding::{Binding, Export},
    label::LabelForm,
    problem::Problem,
    rules::{self, WrongLabel},
};
use crate::{
    Client, Error, ErrorKind, Factory, Full, Informer, Key, Object, Resource, Result, State, Status,
};
use futures_util::FutureExt;
use std::{collections::BTreeSet, time::Duration};

/// How often to look for an APIBinding API that is not served yet.
const POLL: Duration = Duration::from_secs(1);

pub(super) struct View {
    pub(super) client: Client,
    pub(super) objects: Factory,
    pub(super) bindings: Informer<Full<Binding>>,
}

/// Watches the bindings. Without a `form`, it is that of the newest version served.
pub(super) async fn watch_bindings(
    client: &Client,
    form: Option<LabelForm>,
) -> Result<Informer<Full<Binding>>> {
    let start = |form: LabelForm| {
        client
            .informer(form.bindings())
            .drop_annotations(["*"])
            .full()
            .start()
    };
    let forms = form.map_or(vec![LabelForm::V1alpha1, LabelForm::V1alpha2], |form| {
        vec![form]
    });
    loop {
        // The newer is tried last, so that it wins even if both appear between the two tries.
        let mut served = None;
        for form in &forms {
            let bindings = start(*form)?;
            if !bindings.settled().await.state().is_waiting() {
                served = Some(bindings);
            }
        }
        // One that only fails may yet turn out not to be served, so it is not waited for.
        if let Some(bindings) = served
            && let Some(synced) = tokio::task::unconstrained(bindings.synced()).now_or_never()
        {
            // One shard's refusal is no reason not to serve the others.
            return match synced {
                Err(error) if !bindings.status().has_synced() => Err(error),
                _ => Ok(bindings),
            };
        }
        tokio::time::sleep(POLL).await;
    }
}

impl View {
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
        let claimed = |informer: &Informer| {
            binding
                .claims
                .iter()
                .any(|claim| claim.covers(informer.resource()))
        };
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
        for binding in self
            .bindings
            .store()
            .list()
            .iter()
            .filter(|binding| binding.export != Export::Missing)
        {
            for resource in BTreeSet::from_iter(binding.claims.iter().map(|claim| &claim.resource))
            {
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
