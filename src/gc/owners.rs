//! Finds out whether an owner exists.

use super::{
    context::GcContext,
    hold::{Hold, HoldKind},
    node::DeletionPhase,
    reader::unseen,
    reference::OwnerAddress,
    rules::OwnerState,
    source,
};
use crate::{Error, Key, Object, ServedApi, State, Workspace};
use tokio::time::Instant;

/// Why an owner's state is not known.
#[derive(Clone)]
pub(super) enum OwnerError {
    /// The owner's informer is about to tell.
    Syncing,
    Unproven(Error),
    Refused(&'static str),
}

impl OwnerError {
    pub(super) fn hold(&self, dependent: &Object, owner: &OwnerAddress) -> Hold {
        let (kind, why) = match self {
            Self::Syncing => (HoldKind::UnprovenOwner, "is still being listed".to_owned()),
            Self::Unproven(why) => (HoldKind::UnprovenOwner, format!("may exist: {why}")),
            Self::Refused(why) => (HoldKind::RefusedReference, (*why).to_owned()),
        };
        Hold::new(dependent.key(), kind, format!("its owner {owner} {why}"))
    }
}

impl From<Error> for OwnerError {
    fn from(error: Error) -> Self {
        Self::Unproven(error)
    }
}

fn unproven(why: &str) -> OwnerError {
    unseen(why).into()
}

/// The cache may say that an owner is present. Every other answer takes a live read.
/// An owner that was read live is returned too: no event may tell when it goes.
///
/// `is_waiting` says that the caller has seen the owner wait, which the cache may not have yet.
pub(super) async fn find(
    context: &GcContext,
    dependent: &Object,
    owner: &OwnerAddress,
    is_waiting: bool,
) -> Result<(OwnerState, Option<Object>), OwnerError> {
    let workspace = if owner.is_annotated {
        context.allowed_workspace(&owner.id.cluster)?
    } else {
        context.client.workspace_of(dependent)
    };
    let (reader, since) = (
        &context.reader,
        context.cache.read().graph.named_since(&owner.id),
    );
    let Some(api) = workspace.resolve_kind(&owner.group, &owner.kind).await? else {
        let at = confirm_undefined(context, &workspace, owner, since).await?;
        return conclude(context, &workspace, owner, None, at).await;
    };
    let key = match locate(&api, owner) {
        Ok(key) => key,
        Err(refusal) => {
            reader.confirm_api(&workspace, &api, since).await?;
            return Err(refusal);
        }
    };

    let (cached, has_settled) = {
        let cache = context.cache.read();
        let cached = cache.watched(&key, &owner.id).map(DeletionPhase::of);
        (cached.map(OwnerState::in_phase), cache.has_settled)
    };
    if cached == Some(OwnerState::Present) && !is_waiting {
        return Ok((OwnerState::Present, None));
    }
    if cached.is_none() && !is_waiting && !has_settled && is_syncing(context, &workspace, &key) {
        return Err(OwnerError::Syncing);
    }
    let (found, at) = reader.object(&workspace, &api, &key, since).await?;
    if found.as_ref().is_some_and(|it| it.uid().is_empty()) {
        return Err(unproven("the server gives it no UID"));
    }
    let live = found.filter(|it| it.uid() == owner.id.uid);
    if live.is_none() {
        reader.confirm_api(&workspace, &api, since).await?;
    }
    conclude(context, &workspace, owner, live, at).await
}

/// What a read that ended at `at` means. Only an end in a living workspace counts for dependents
/// elsewhere.
async fn conclude(
    context: &GcContext,
    workspace: &Workspace,
    owner: &OwnerAddress,
    live: Option<Object>,
    at: Instant,
) -> Result<(OwnerState, Option<Object>), OwnerError> {
    let state = match &live {
        Some(object) => OwnerState::in_phase(DeletionPhase::of(object)),
        None if owner.is_annotated && context.cache.read().was_orphaning(&owner.id) => {
            OwnerState::Orphaned
        }
        None => OwnerState::Absent,
    };
    if owner.is_annotated && state != OwnerState::Present {
        context.reader.confirm_living(workspace, at).await?;
    }
    Ok((state, live))
}

/// A definition that is gone has taken its objects along. But an owner reference may be restored
/// before its CRD, so that counts only if its owner was seen to go.
async fn confirm_undefined(
    context: &GcContext,
    workspace: &Workspace,
    owner: &OwnerAddress,
    since: Instant,
) -> Result<Instant, OwnerError> {
    let may_be_gone = {
        let cache = context.cache.read();
        // The kind may be misspelt, or its CRD may have left the owner in storage.
        let is_unseen = cache.has_settled && !cache.contains(&owner.id);
        is_unseen && (owner.is_annotated || cache.has_departed(&owner.id))
    };
    if !may_be_gone {
        if owner.is_annotated {
            context.reader.confirm_living(workspace, since).await?;
        }
        return Err(unproven("its workspace serves no such kind"));
    }
    let proof = context
        .reader
        .confirm_undefined(workspace, &owner.group, &owner.kind, since);
    Ok(proof.await?)
}

/// Applies the scope rules.
fn locate(api: &ServedApi, owner: &OwnerAddress) -> Result<Key, OwnerError> {
    let namespace = match (api.is_namespaced(), &owner.namespace, owner.is_annotated) {
        (true, Some(namespace), _) => Ok(Some(namespace.as_str())),
        (false, None, _) | (false, Some(_), false) => Ok(None),
        (true, None, false) => {
            Err("is of a namespaced kind, which cannot own a cluster-scoped object")
        }
        (true, None, true) => Err("lacks a namespace"),
        (false, Some(_), true) => Err("has a namespace, but is cluster-scoped"),
    };
    let namespace = namespace.map_err(OwnerError::Refused)?;
    let cluster = &owner.id.cluster;
    Ok(Key::new(api.resource(), cluster, namespace, &owner.name))
}

fn is_syncing(context: &GcContext, workspace: &Workspace, key: &Key) -> bool {
    match source::state(&context.factory, key.resource(), workspace.endpoint()) {
        None | Some(State::Syncing) => true,
        Some(state) => state.is_synced() && context.factory.get(key).is_some(),
    }
}
