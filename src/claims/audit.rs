//! Lists wrong labels, and writes nothing.

use super::{
    caches::ClaimCaches,
    label::LabelForm,
    problem::{Problem, ProblemKind},
    rules::{self, WrongLabel},
};
use crate::{Binding, ErrorKind, Full, Object, Result};
use futures_util::{StreamExt, stream};
use std::collections::BTreeMap;

const WORKSPACES_AT_ONCE: usize = 8;

pub(super) async fn audit(caches: &ClaimCaches) -> Vec<Problem> {
    caches.objects.settled().await;
    let mut suspects: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for object in caches
        .objects
        .informers()
        .iter()
        .flat_map(|informer| informer.store().list())
    {
        let wrong = caches.wrong_labels(&object);
        if !wrong.is_empty() {
            suspects
                .entry(object.cluster().clone())
                .or_default()
                .push((object, wrong));
        }
    }
    let checks = Vec::from_iter(
        suspects
            .into_values()
            .map(|suspects| confirm(caches, suspects)),
    );
    let mut problems = stream::iter(checks)
        .buffered(WORKSPACES_AT_ONCE)
        .concat()
        .await;
    problems.extend(caches.blind_spots());
    problems
}

/// Labels trail bindings, and two caches trail the server, so one workspace's suspects are read
/// again before they are reported.
async fn confirm(caches: &ClaimCaches, suspects: Vec<(Object, Vec<WrongLabel>)>) -> Vec<Problem> {
    let Some((first, _)) = suspects.first() else {
        return Vec::new();
    };
    let workspace = caches.client.workspace_of(first);
    let mut bindings = workspace.list(caches.bindings.resource()).full().await;
    if bindings
        .as_ref()
        .is_err_and(|error| error.kind() == ErrorKind::NotServed)
    {
        bindings = workspace.list(LabelForm::V1alpha1.bindings()).full().await;
    }
    let mut problems = Vec::new();
    for (object, cached) in suspects {
        problems.extend(match second_look(caches, &object, &bindings).await {
            Ok(wrong) => Problem::of_labels(ProblemKind::WrongLabel, &object.key(), wrong, None),
            Err(error) => {
                Problem::of_labels(ProblemKind::Failed, &object.key(), cached, Some(&error))
            }
        });
    }
    problems
}

async fn second_look(
    caches: &ClaimCaches,
    object: &Object,
    bindings: &Result<Vec<Full<Binding>>>,
) -> Result<Vec<WrongLabel>> {
    let bindings = bindings.as_ref().map_err(Clone::clone)?;
    let live = caches.client.get(object).metadata().await?.found();
    Ok(live
        .map(|live| rules::wrong_labels(&live, bindings))
        .unwrap_or_default())
}
