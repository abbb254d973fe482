//! Finds out whether an owner exists.

use super::{
    context::{GcContext, confirm_presence, unseen},
    hold::{Hold, HoldKind},
    node::DeletionPhase,
    reference::OwnerAddress,
    rules::OwnerState,
    source,
};
use crate::{Error, Gone, Key, Object, Presence, ServedApi, State, Workspace};
use std::time::Duration;
use tokio::time::Instant;

/// Long enough for an owner's dependents to share a read. A restored backup brings UIDs back.
const ABSENCE_LIFETIME: Duration = Duration::from_secs(2);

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
pub(super) async fn find(
    context: &GcContext,
    dependent: &Object,
    owner: &OwnerAddress,
) -> Result<(OwnerState, Option<Object>), OwnerError> {
    let workspace = if owner.is_annotated {
        context.allowed_workspace(&owner.id.cluster)?
    } else {
        context.client.workspace_of(dependent)
    };
    let api = workspace.resolve_kind(&owner.group, &owner.kind).await?;
    let api = api.ok_or_else(|| unproven("its workspace serves no such kind"))?;
    let key = match locate(&api, owner) {
        Ok(key) => key,
        Err(refusal) => return confirm_api(&workspace, &api).await.and(Err(refusal)),
    };

    let (cached, has_settled) = {
        let cache = context.cache.read();
        let cached = cache.watched(&key, &owner.id).map(DeletionPhase::of);
        (cached.map(OwnerState::in_phase), cache.has_settled)
    };
    if cached == Some(OwnerState::Present) {
        return Ok((OwnerState::Present, None));
    }
    if cached.is_none() && !has_settled && is_syncing(context, &workspace, &key) {
        return Err(OwnerError::Syncing);
    }
    let live = read(context, &workspace, &api, &key, owner).await?;
    let state = match &live {
        Some(object) => OwnerState::in_phase(DeletionPhase::of(object)),
        None if owner.is_annotated && context.cache.read().was_orphaning(&owner.id) => {
            OwnerState::Orphaned
        }
        None => OwnerState::Absent,
    };
    Ok((state, live))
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

/// `None` is proof that this UID is not at `key`.
async fn read(
    context: &GcContext,
    workspace: &Workspace,
    api: &ServedApi,
    key: &Key,
    owner: &OwnerAddress,
) -> Result<Option<Object>, OwnerError> {
    let place = (workspace.endpoint().clone(), owner.clone());
    let proven = context.absent_owners.lock().get(&place).copied();
    if proven.is_some_and(|at| at.elapsed() < ABSENCE_LIFETIME) {
        return Ok(None);
    }
    let request = workspace.get(key.resource(), key.namespace(), key.name());
    match request.metadata().presence().await {
        Presence::There(object) if object.uid() == owner.id.uid => return Ok(Some(object)),
        Presence::There(object) if object.uid().is_empty() => {
            return Err(unproven("the server gives it no UID"));
        }
        Presence::There(_) | Presence::Gone(Gone::Object) => {}
        Presence::Gone(Gone::Workspace) => return Err(unproven("its workspace is gone")),
        Presence::Gone(_) => return Err(unproven("the API of its kind has just gone")),
        Presence::Unknown(why) => return Err(why.into()),
    }
    confirm_api(workspace, api).await?;
    if owner.is_annotated {
        confirm_presence(workspace).await?;
    }
    context.absent_owners.lock().put(place, Instant::now());
    Ok(None)
}

/// The discovery map may be older than a CRD that gave this plural to another kind or scope.
async fn confirm_api(workspace: &Workspace, api: &ServedApi) -> Result<(), OwnerError> {
    let group = api.resource().group();
    // A group without a dot is built in.
    if !group.contains('.') {
        return Ok(());
    }
    let served = workspace.apis(group).await?;
    let is_current = served.iter().any(|now| {
        now.kind() == api.kind()
            && now.is_namespaced() == api.is_namespaced()
            && now.resource().plural() == api.resource().plural()
    });
    let changed = || unproven("the API of its kind has just changed");
    is_current.then_some(()).ok_or_else(changed)
}
