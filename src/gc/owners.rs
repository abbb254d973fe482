//! Finds out whether an owner exists.

use super::{
    context::{Context, confirm_presence},
    hold::{Hold, HoldKind},
    node::Phase,
    reference::Address,
    rules::Standing,
    source,
};
use crate::{Gone, Key, Object, Presence, ServedApi, State, Workspace};
use std::time::Duration;
use tokio::time::Instant;

/// Long enough for an owner's dependents to share a read. A restored backup brings UIDs back.
const ABSENCE_LIFETIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Finding {
    pub(super) standing: Standing,
    /// The owner, if it took a live read to find it. No event may tell when it goes.
    pub(super) live: Option<Object>,
}

/// Why there is no finding.
#[derive(Clone)]
pub(super) enum Doubt {
    /// The owner's informer is about to tell.
    Early,
    Unproven(String),
    Refused(&'static str),
}

impl Doubt {
    pub(super) fn hold(&self, dependent: &Object, owner: &Address) -> Hold {
        let (kind, why) = match self {
            Self::Early => (HoldKind::UnprovenOwner, "is still being listed".to_owned()),
            Self::Unproven(why) => (HoldKind::UnprovenOwner, format!("may exist: {why}")),
            Self::Refused(why) => (HoldKind::RefusedReference, (*why).to_owned()),
        };
        Hold::new(dependent.key(), kind, format!("its owner {owner} {why}"))
    }
}

fn unproven(why: impl ToString) -> Doubt {
    Doubt::Unproven(why.to_string())
}

/// The cache may say that an owner is present. Every other answer takes a live read.
pub(super) async fn find(
    context: &Context,
    dependent: &Object,
    owner: &Address,
) -> Result<Finding, Doubt> {
    let workspace = match owner.is_annotated {
        true => (context.allowed_workspace(&owner.id.cluster)).map_err(unproven)?,
        false => context.client.workspace_of(dependent),
    };
    let api = workspace.resolve_kind(&owner.group, &owner.kind).await;
    let api = api.map_err(unproven)?;
    let api = api.ok_or_else(|| unproven("its workspace serves no such kind"))?;
    let key = match locate(&api, owner) {
        Ok(key) => key,
        Err(refusal) => return confirm_api(&workspace, &api).await.and(Err(refusal)),
    };

    let (cached, has_settled) = {
        let cache = context.cache.read();
        let cached = cache.watched(&key, &owner.id).map(Phase::of);
        (cached.map(Standing::in_phase), cache.has_settled)
    };
    if cached == Some(Standing::Present) {
        return Ok(Finding {
            standing: Standing::Present,
            live: None,
        });
    }
    if cached.is_none() && !has_settled && is_on_its_way(context, &workspace, &key) {
        return Err(Doubt::Early);
    }
    let live = read(context, &workspace, &api, &key, owner).await?;
    let standing = match &live {
        Some(object) => Standing::in_phase(Phase::of(object)),
        None if owner.is_annotated && context.cache.read().was_orphaning(&owner.id) => {
            Standing::Orphaned
        }
        None => Standing::Absent,
    };
    Ok(Finding { standing, live })
}

/// Applies the scope rules.
fn locate(api: &ServedApi, owner: &Address) -> Result<Key, Doubt> {
    let namespace = match (api.is_namespaced(), &owner.namespace, owner.is_annotated) {
        (true, Some(namespace), _) => Some(namespace.as_str()),
        (false, None, _) | (false, Some(_), false) => None,
        (true, None, false) => {
            let why = "is of a namespaced kind, which cannot own a cluster-scoped object";
            return Err(Doubt::Refused(why));
        }
        (true, None, true) => return Err(Doubt::Refused("lacks a namespace")),
        (false, Some(_), true) => {
            return Err(Doubt::Refused("has a namespace, but is cluster-scoped"));
        }
    };
    let cluster = &owner.id.cluster;
    Ok(Key::new(api.resource(), cluster, namespace, &owner.name))
}

fn is_on_its_way(context: &Context, workspace: &Workspace, key: &Key) -> bool {
    match source::state(&context.factory, key.resource(), workspace.endpoint()) {
        None | Some(State::Syncing) => true,
        Some(state) => state.is_synced() && context.factory.get(key).is_some(),
    }
}

/// `None` is proof that this UID is not at `key`.
async fn read(
    context: &Context,
    workspace: &Workspace,
    api: &ServedApi,
    key: &Key,
    owner: &Address,
) -> Result<Option<Object>, Doubt> {
    let place = (workspace.endpoint().clone(), owner.clone());
    let proven = context.absences.lock().get(&place).copied();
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
        Presence::Unknown(why) => return Err(unproven(why)),
    }
    confirm_api(workspace, api).await?;
    if owner.is_annotated {
        confirm_presence(workspace).await.map_err(unproven)?;
    }
    context.absences.lock().put(place, Instant::now());
    Ok(None)
}

/// The discovery map may be older than a CRD that gave this plural to another kind or scope.
async fn confirm_api(workspace: &Workspace, api: &ServedApi) -> Result<(), Doubt> {
    let group = api.resource().group();
    // A group without a dot is built in.
    if !group.contains('.') {
        return Ok(());
    }
    let served = workspace.apis(group).await.map_err(unproven)?;
    let is_current = served.iter().any(|now| {
        now.kind() == api.kind()
            && now.is_namespaced() == api.is_namespaced()
            && now.resource().plural() == api.resource().plural()
    });
    match is_current {
        true => Ok(()),
        false => Err(unproven("the API of its kind has just changed")),
    }
}
