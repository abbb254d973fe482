//! The collector's writes.

use super::{
    context::GcContext,
    hold::{Hold, HoldKind, enumerate},
    node::DeletionPhase,
    reader::unseen,
    reference::{AnnotatedOwner, OWNERS_ANNOTATION, OwnerEdge},
    rules::Mutation,
};
use crate::{Client, EditMetadata, Error, Object, Outcome, Result, Written};
use kube::core::params::PropagationPolicy;

const FIELD_MANAGER: &str = "kcp-kube-gc";

/// Returns false if the object has changed, so that a decision on its references is outdated.
/// `latest` follows the writes, and is `None` once the object is gone.
pub(super) async fn apply(
    context: &GcContext,
    latest: &mut Option<Object>,
    all: &[Mutation],
) -> Result<bool, Hold> {
    for mutation in all {
        let Some(object) = &*latest else { break };
        expect_selected(context, object)?;
        let failed = |why: Error| Hold::new(object.key(), HoldKind::FailedWrite, why);
        let written = send(&context.client, object, mutation)
            .await
            .map_err(failed)?;
        match written.outcome() {
            Outcome::Changed => return Ok(false),
            Outcome::NotVisible => return Err(failed(unseen("the virtual workspace hides it"))),
            Outcome::Gone | Outcome::Replaced => {}
            _ => tracing::info!("{}: {}", object.key(), describe(mutation)),
        }
        if matches!(
            written.outcome(),
            Outcome::Deleted | Outcome::Gone | Outcome::Replaced
        ) {
            *latest = None;
        } else if let Some(newer) = written.object() {
            *latest = Some(newer.clone());
        }
    }
    Ok(true)
}

pub(super) fn expect_selected(context: &GcContext, object: &Object) -> Result<(), Hold> {
    let left_out = || {
        Hold::new(
            object.key(),
            HoldKind::FailedWrite,
            "the filter leaves it out",
        )
    };
    context
        .is_selected(object)
        .then_some(())
        .ok_or_else(left_out)
}

fn describe(mutation: &Mutation) -> String {
    let owners = |references: &[OwnerEdge]| enumerate(references.iter().map(|it| &it.owner));
    match mutation {
        Mutation::Detach(references) => format!("detached from {}", owners(references)),
        Mutation::Unblock(references) => format!("no longer blocks {}", owners(references)),
        Mutation::Delete(_) => "deleted, as no owner keeps it".to_owned(),
        Mutation::Release(finalizer) => format!("released from {finalizer}"),
    }
}

async fn send(client: &Client, object: &Object, mutation: &Mutation) -> Result<Written> {
    let edit = || client.edit_metadata(object).field_manager(FIELD_MANAGER);
    match mutation {
        Mutation::Delete(phase) => {
            let policy = match phase {
                DeletionPhase::Orphaning => PropagationPolicy::Orphan,
                DeletionPhase::Foreground => PropagationPolicy::Foreground,
                DeletionPhase::Live | DeletionPhase::Terminating => PropagationPolicy::Background,
            };
            let delete = client.delete(object).if_unchanged();
            delete.propagation(policy).await
        }
        Mutation::Release(finalizer) => edit().remove_finalizer(*finalizer).await,
        Mutation::Detach(references) => {
            let edit = local(references).fold(edit(), EditMetadata::remove_owner);
            let edit = edit_annotation(edit, object, references, |_| None)?;
            edit.if_unchanged().await
        }
        Mutation::Unblock(references) => {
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
fn local(references: &[OwnerEdge]) -> impl Iterator<Item = &str> {
    let owners = references.iter().map(|reference| &reference.owner);
    owners
        .filter(|owner| !owner.is_annotated)
        .map(|owner| owner.id.uid.as_str())
}

/// Replaces or drops the annotation's entries for `references`.
fn edit_annotation(
    edit: EditMetadata,
    object: &Object,
    references: &[OwnerEdge],
    change: impl Fn(AnnotatedOwner) -> Option<AnnotatedOwner>,
) -> Result<EditMetadata> {
    let owners = references.iter().map(|reference| &reference.owner);
    let owners = Vec::from_iter(owners.filter(|owner| owner.is_annotated));
    if owners.is_empty() {
        return Ok(edit);
    }
    let entries = AnnotatedOwner::read(object)?;
    let entries = Vec::from_iter(entries.into_iter().filter_map(|entry| {
        let is_named = owners.iter().any(|owner| entry.names(&owner.id));
        if is_named { change(entry) } else { Some(entry) }
    }));
    if entries.is_empty() {
        return Ok(edit.remove_annotation(OWNERS_ANNOTATION));
    }
    let text = serde_json::to_string(&entries).map_err(Error::callback)?;
    Ok(edit.annotation(OWNERS_ANNOTATION, text))
}
