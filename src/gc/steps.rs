//! The collector's writes.

use super::{
    hold::{Hold, HoldKind, enumerate},
    node::Phase,
    reference::{Annotated, OWNERS_ANNOTATION, Reference},
    rules::Step,
};
use crate::{Client, EditMetadata, Error, Object, Outcome, Result, Written};
use kube::core::params::PropagationPolicy;

const FIELD_MANAGER: &str = "kcp-kube-gc";

pub(super) enum Applied {
    /// With the object as it is now, if it remains.
    Done(Option<Object>),
    /// Nothing was written, as the decision was made on an older state.
    Outdated,
}

/// Whatever rests on the object's references is written only if the object is unchanged.
pub(super) async fn apply(client: &Client, object: &Object, step: &Step) -> Result<Applied, Hold> {
    let failed = |why: String| Hold::new(object.key(), HoldKind::FailedWrite, why);
    let written = send(client, object, step).await;
    let written = written.map_err(|error| failed(error.to_string()))?;
    match written.outcome() {
        Outcome::Changed => return Ok(Applied::Outdated),
        Outcome::NotVisible => return Err(failed("the virtual workspace hides it".into())),
        Outcome::Gone | Outcome::Replaced => return Ok(Applied::Done(None)),
        _ => tracing::info!("{}: {}", object.key(), describe(step)),
    }
    Ok(Applied::Done(written.object().cloned()))
}

fn describe(step: &Step) -> String {
    let owners = |references: &[Reference]| enumerate(references.iter().map(|it| &it.owner));
    match step {
        Step::Detach(references) => format!("detached from {}", owners(references)),
        Step::Unblock(references) => format!("no longer blocks {}", owners(references)),
        Step::Delete(_) => "deleted, as no owner keeps it".to_owned(),
        Step::Release(finalizer) => format!("released from {finalizer}"),
    }
}

async fn send(client: &Client, object: &Object, step: &Step) -> Result<Written> {
    let edit = || client.edit_metadata(object).field_manager(FIELD_MANAGER);
    match step {
        Step::Delete(phase) => {
            let policy = match phase {
                Phase::Orphaning => PropagationPolicy::Orphan,
                Phase::Foreground => PropagationPolicy::Foreground,
                Phase::Live | Phase::Terminating => PropagationPolicy::Background,
            };
            let delete = client.delete(object).if_unchanged();
            delete.propagation(policy).await
        }
        Step::Release(finalizer) => edit().remove_finalizer(*finalizer).await,
        Step::Detach(references) => {
            let edit = local(references).fold(edit(), EditMetadata::remove_owner);
            let edit = edit_annotation(edit, object, references, |_| None)?;
            edit.if_unchanged().await
        }
        Step::Unblock(references) => {
            let owners = object.owners().map(|owner| owner.to_reference());
            let edit = owners
                .filter(|owner| local(references).any(|uid| uid == owner.uid))
                .fold(edit(), |edit, mut owner| {
                    owner.block_owner_deletion = Some(false);
                    edit.add_owner(owner)
                });
            let edit = edit_annotation(edit, object, references, |mut entry| {
                entry.block_owner_deletion = Some(false);
                Some(entry)
            })?;
            edit.if_unchanged().await
        }
    }
}

/// The UIDs of those that are owner references.
fn local(references: &[Reference]) -> impl Iterator<Item = &str> {
    let owners = references.iter().map(|reference| &reference.owner);
    owners
        .filter(|owner| !owner.is_annotated)
        .map(|owner| owner.id.uid.as_str())
}

/// Replaces or drops the annotation's entries for `references`.
fn edit_annotation(
    edit: EditMetadata,
    object: &Object,
    references: &[Reference],
    change: impl Fn(Annotated) -> Option<Annotated>,
) -> Result<EditMetadata> {
    let owners = references.iter().map(|reference| &reference.owner);
    let owners = Vec::from_iter(owners.filter(|owner| owner.is_annotated));
    if owners.is_empty() {
        return Ok(edit);
    }
    let entries = Annotated::read(object).map_err(Error::callback)?;
    let entries = Vec::from_iter(entries.into_iter().filter_map(|entry| {
        match owners.iter().any(|owner| entry.names(&owner.id)) {
            true => change(entry),
            false => Some(entry),
        }
    }));
    if entries.is_empty() {
        return Ok(edit.remove_annotation(OWNERS_ANNOTATION));
    }
    let text = serde_json::to_string(&entries).map_err(Error::callback)?;
    Ok(edit.annotation(OWNERS_ANNOTATION, text))
}
