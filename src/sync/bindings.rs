//! What APIBindings say of where a source comes from.

use super::format::{KCP_PATH, Provenance, export_name, is_of_namesake};
use crate::{
    Binding, Client, ClusterName, Error, ErrorKind, Full, Informer, Object, Resource, Result,
    State, Workspace,
    apis::{APIBinding, AcceptablePermissionClaim, Condition},
};

const BINDINGS: &str = "apibindings.apis.kcp.io";

pub(super) struct Bindings {
    pub(super) informer: Informer<Full<Binding>>,
}

impl Bindings {
    pub(super) fn start(client: &Client) -> Result<Self> {
        Ok(Self {
            informer: client.bindings()?,
        })
    }

    /// The cached bindings of a cluster. A claim on them shows those of other exports too.
    pub(super) fn in_cluster(&self, cluster: &ClusterName) -> Vec<Full<Binding>> {
        let mut bindings = self.informer.store().in_cluster(cluster);
        bindings.retain(|it| {
            let export = it.object().endpoint().export();
            export.is_none() || export == it.export()
        });
        bindings
    }

    /// Whether the tenant has accepted a claim of the export that `source` came through.
    pub(super) fn accepts(&self, source: &Object, resource: &Resource) -> bool {
        let bindings = self.in_cluster(source.cluster());
        source.endpoint().export().is_some() && bindings.iter().any(|it| accepts(it, resource))
    }

    /// Where `source` comes from, or `None` while its endpoint's bindings are being listed.
    /// `copy` is its cached copy.
    pub(super) fn provenance(
        &self,
        source: &Object,
        copy: Option<&Object>,
    ) -> Result<Option<Provenance>> {
        let (endpoint, resource) = (source.endpoint(), source.resource());
        let bindings = self.in_cluster(source.cluster());
        let provider = bindings
            .iter()
            .find(|it| it.identity_of(resource).is_some());
        let export = endpoint.export().or_else(|| provider?.export());
        let mut from = Provenance {
            endpoint: endpoint.url().to_owned(),
            export: export.map(export_name),
            identity: provider
                .and_then(|it| it.identity_of(resource))
                .map(str::to_owned),
            path: (bindings.iter())
                .find_map(|it| it.object().annotation(KCP_PATH).map(str::to_owned))
                .or_else(|| Provenance::of(copy?)?.path),
        };
        let copy = copy.filter(|copy| !is_of_namesake(copy, source));
        let known = copy.and_then(Provenance::of);
        if !bindings.is_empty() {
            // kcp may go on serving an object after its binding has taken a new identity. The
            // object is still stored under the old one.
            if let (Some(now), Some(then)) = (&mut from.identity, known.and_then(|it| it.identity))
            {
                *now = then;
            }
            return Ok(Some(from));
        }
        let status = self.informer.status();
        let state = status.endpoints().find(|(at, _)| *at == endpoint);
        if matches!(
            state.map_or(status.state(), |(_, state)| state),
            State::Syncing
        ) {
            return Ok(None);
        }
        if let Some(export) = from.export {
            let message = format!("the workspace shows no APIBinding of the export {export}");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        // Bindings that cannot be read now are no reason to forget what they said.
        if let Some(known) = known {
            (from.export, from.identity) = (known.export, known.identity);
        }
        Ok(Some(from))
    }
}

/// The APIBinding as its workspace has it now: through an export that of the export, and elsewhere
/// the one that binds `resource`. Deletions rest on this, and never on the cache.
pub(super) async fn live_binding(
    workspace: &Workspace,
    resource: &Resource,
) -> Result<Option<Full<Binding>>> {
    let export = workspace.endpoint().export();
    let bindings = workspace.list(BINDINGS).full::<Binding>().await?;
    Ok(bindings.into_iter().find(|it| match export {
        Some(_) => it.export() == export,
        None => it.identity_of(resource).is_some(),
    }))
}

pub(super) fn accepts(binding: &Binding, resource: &Resource) -> bool {
    // The cache keeps claims as text, which is smallest. Only refusals and orphans need them.
    let claims: Vec<AcceptablePermissionClaim> =
        serde_json::from_str(binding.permission_claims()).unwrap_or_default();
    (claims.iter()).any(|it| it.state == "Accepted" && is_about(&it.group, &it.resource, resource))
}

/// Whether the export still makes the claim, and kcp has labelled its objects. Until then the
/// virtual workspace may hide any of them.
pub(super) async fn is_claim_applied(
    workspace: &Workspace,
    binding: &Object,
    resource: &Resource,
) -> Result<bool> {
    let read = workspace
        .get(BINDINGS, None, binding.name())
        .full::<APIBinding>();
    let found = read.await?.found();
    let Some(status) = found.as_ref().and_then(|it| it.status.as_ref()) else {
        return Ok(false);
    };
    let is_asked = |identity: &Option<String>| {
        let mut asked = status.export_permission_claims.iter();
        asked.any(|it| is_about(&it.group, &it.resource, resource) && it.identity_hash == *identity)
    };
    let is_settled = |it: &Condition| {
        it.is_true() || !matches!(&*it.type_, "APIExportValid" | "PermissionClaimsApplied")
    };
    let mut applied = status.applied_permission_claims.iter();
    Ok(status.conditions.iter().all(is_settled)
        && applied
            .any(|it| is_about(&it.group, &it.resource, resource) && is_asked(&it.identity_hash)))
}

fn is_about(group: &Option<String>, plural: &str, resource: &Resource) -> bool {
    group.as_deref().unwrap_or_default() == resource.group() && plural == resource.plural()
}
