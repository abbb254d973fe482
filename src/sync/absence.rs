//! Finds out what has become of a copy's source, when no watch shows it.

use super::{
    bindings::{accepts, is_claim_applied, live_binding},
    endpoints::foreign,
    format::{Provenance, export_name},
    informers::SyncState,
    problems::{SyncError, SyncResult},
};
use crate::{Binding, Error, ErrorKind, Full, Gone, Informer, Key, Object, Presence, Workspace};
use futures_util::{StreamExt, stream::FuturesUnordered};

/// What is proven of a source.
pub(super) enum SourceState {
    There(Object),
    Gone,
    /// It is deleted or outside the selector, while the claim on it is in force.
    Unclaimed,
    /// The tenant is bound, and does not accept the claim on it.
    ClaimRejected,
    /// Its workspace is gone, or has no binding any more.
    Departed,
}

impl SyncState {
    /// Fails if nothing is proven. `from` is what the copy says, and `sources` lacks the key.
    pub(super) async fn look_for(
        &self,
        sources: &Informer,
        key: &Key,
        from: Option<&Provenance>,
    ) -> SyncResult<SourceState> {
        let (cluster, bindings) = (key.cluster(), self.bindings.in_cluster(key.cluster()));
        let is_provided = bindings
            .iter()
            .any(|it| it.identity_of(key.resource()).is_some());
        let workspaces = if let Some(binding) = bindings.first() {
            vec![self.client.workspace_of(binding)]
        } else {
            let status = sources.status();
            Vec::from_iter(
                status
                    .endpoints()
                    .map(|(endpoint, _)| self.client.workspace_at(endpoint, cluster.clone())),
            )
        };
        let (workspace, presence) = ask_all(&workspaces, sources, key).await;
        let through_export = workspace.filter(|it| it.endpoint().export().is_some());
        let why = match presence {
            Presence::There(source) => return Ok(SourceState::There(source)),
            Presence::Gone(Gone::Workspace) => {
                self.endpoints.expect_listed(from.ok_or_else(unmarked)?)?;
                return Ok(SourceState::Departed);
            }
            Presence::Gone(gone) => {
                if is_provided || through_export.is_some() {
                    from.ok_or_else(unmarked)?;
                }
                let from = from.filter(|it| it.identity.is_some() && gone == Gone::Object);
                return match workspace.zip(from) {
                    Some((workspace, from)) => confirm_gone(workspace, sources, key, from).await,
                    None => Ok(SourceState::Gone),
                };
            }
            Presence::Unknown(why) if is_out_of_view(&why) => why,
            Presence::Unknown(why) => return Err(why.into()),
        };
        if let Some(workspace) = through_export.filter(|_| !bindings.is_empty() && !is_provided) {
            return judge_claimed(workspace, sources, key).await;
        }
        if self.endpoints.is_unbound(cluster) && sources.store().in_cluster(cluster).is_empty() {
            self.endpoints
                .expect_left(cluster, from.ok_or_else(unmarked)?)?;
            return Ok(SourceState::Departed);
        }
        if let Some(from) = from {
            self.endpoints.expect_listed(from)?;
        }
        Err(SyncError::blocked(
            why.kind(),
            format!("the copy stays, since its source is not proven gone: {why}"),
        ))
    }
}

pub(super) fn unmarked() -> SyncError {
    let why = "the copy stays: it is in format 1, which does not say where its source came from; delete it by hand if that is gone";
    SyncError::blocked(ErrorKind::Conflict, why)
}

/// Objects are stored under their export's identity, and come back with it.
pub(super) fn other_identity() -> SyncError {
    SyncError::degraded(
        "the copy stays: its export has another identity now, which hides the objects of the old one",
    )
}

async fn ask(workspace: &Workspace, sources: &Informer, key: &Key) -> Presence<Object> {
    let read = workspace.get(sources.resource(), key.namespace(), key.name());
    read.metadata().presence().await
}

/// The first answer that is a proof, or else the weightiest doubt, with whoever gave it.
async fn ask_all<'a>(
    workspaces: &'a [Workspace],
    sources: &Informer,
    key: &Key,
) -> (Option<&'a Workspace>, Presence<Object>) {
    let mut answers = FuturesUnordered::new();
    for workspace in workspaces {
        answers.push(async move { (Some(workspace), ask(workspace, sources, key).await) });
    }
    let mut doubt = (
        None,
        Error::new(ErrorKind::NotFound, "the source has no endpoints"),
    );
    while let Some(answer) = answers.next().await {
        match answer {
            (by, Presence::Unknown(why)) if severity(&why) >= severity(&doubt.1) => {
                doubt = (by, why)
            }
            (_, Presence::Unknown(_)) => {}
            known => return known,
        }
    }
    (doubt.0, Presence::Unknown(doubt.1))
}

/// A 404 counts only under the export and identity that the copy was made under.
async fn confirm_gone(
    workspace: &Workspace,
    sources: &Informer,
    key: &Key,
    from: &Provenance,
) -> SyncResult<SourceState> {
    let binding = live_binding(workspace, key.resource()).await?;
    let Some(binding) = binding.filter(|it| it.export().map(export_name) == from.export) else {
        return Err(foreign(from));
    };
    if binding.identity_of(key.resource()) != from.identity.as_deref() {
        return Err(other_identity());
    }
    let found = ask_under(&binding, workspace, sources, key)
        .await?
        .known()?;
    Ok(found.map_or(SourceState::Gone, SourceState::There))
}

async fn judge_claimed(
    workspace: &Workspace,
    sources: &Informer,
    key: &Key,
) -> SyncResult<SourceState> {
    let binding = live_binding(workspace, key.resource()).await?;
    let binding =
        binding.filter(|it| !it.object().is_deleting() && it.identity_of(key.resource()).is_none());
    match binding {
        Some(binding) if !accepts(&binding, key.resource()) => Ok(SourceState::ClaimRejected),
        Some(binding) if is_claim_applied(workspace, binding.object(), key.resource()).await? => {
            match ask_under(&binding, workspace, sources, key).await? {
                Presence::Unknown(why) if why.kind() == ErrorKind::NotFound => {
                    Ok(SourceState::Unclaimed)
                }
                other => Ok(other.known()?.map_or(SourceState::Gone, SourceState::There)),
            }
        }
        _ => Err(SyncError::blocked(
            ErrorKind::Forbidden,
            "the copy stays: the claim on its source is not in force",
        )),
    }
}

/// Reads the source, and fails unless the binding stayed as it is meanwhile.
async fn ask_under(
    binding: &Full<Binding>,
    workspace: &Workspace,
    sources: &Informer,
    key: &Key,
) -> SyncResult<Presence<Object>> {
    let presence = ask(workspace, sources, key).await;
    let after = live_binding(workspace, key.resource()).await?;
    if after.is_some_and(|it| it.object().resource_version() == binding.object().resource_version())
    {
        return Ok(presence);
    }
    Err(Error::new(
        ErrorKind::Conflict,
        "the APIBinding changed while the source was looked for",
    )
    .into())
}

/// Whether a working server says that it does not show the source, as when its cluster has left.
fn is_out_of_view(why: &Error) -> bool {
    use ErrorKind::{Forbidden, NotFound, NotServed};
    matches!(why.kind(), Forbidden | NotFound | NotServed)
}

/// One endpoint's failure outweighs another's refusal, which outweighs not being shown.
fn severity(why: &Error) -> (bool, bool) {
    (!is_out_of_view(why), why.kind() != ErrorKind::NotFound)
}
