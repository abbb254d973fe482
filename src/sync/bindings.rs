//! What APIBindings say of where a source comes from.

use super::format::{Provenance, export_name, is_of_namesake};
use crate::{
    Binding, Client, ClusterName, Error, ErrorKind, Full, Informer, Object, Resource, Result,
    State, Workspace,
};
use serde_json::Value;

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
        let accepts = |binding: &Full<Binding>| {
            let claims = serde_json::from_str(binding.permission_claims()).unwrap_or_default();
            entries(&claims, resource).any(|claim| claim["state"] == "Accepted")
        };
        source.endpoint().export().is_some()
            && self.in_cluster(source.cluster()).iter().any(accepts)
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

/// An APIBinding as its workspace has it now. Deletions rest on this, and never on the cache.
pub(super) struct LiveBinding(Full<Value>);

impl LiveBinding {
    /// Through an export, the binding of that export. Elsewhere, the one that binds `resource`.
    pub(super) async fn read(workspace: &Workspace, resource: &Resource) -> Result<Option<Self>> {
        let export = workspace.endpoint().export().map(export_name);
        let bindings = workspace.list("apibindings.apis.kcp.io").await?;
        Ok(bindings.into_iter().map(Self).find(|it| match export {
            Some(_) => it.export() == export,
            None => it.identity_of(resource).is_some(),
        }))
    }

    pub(super) fn object(&self) -> &Object {
        self.0.object()
    }

    pub(super) fn export(&self) -> Option<String> {
        let cluster = self.0["status"]["apiExportClusterName"].as_str();
        cluster
            .zip(self.0["spec"]["reference"]["export"]["name"].as_str())
            .map(export_name)
    }

    pub(super) fn identity_of(&self, resource: &Resource) -> Option<&str> {
        entries(&self.0["status"]["boundResources"], resource)
            .find_map(|bound| bound["schema"]["identityHash"].as_str())
    }

    pub(super) fn accepts(&self, resource: &Resource) -> bool {
        entries(&self.0["spec"]["permissionClaims"], resource)
            .any(|claim| claim["state"] == "Accepted")
    }

    /// Whether the claim is accepted and still made, and kcp has labelled its objects. Until then
    /// the virtual workspace may hide any of them.
    pub(super) fn has_claim_in_force(&self, resource: &Resource) -> bool {
        let status = &self.0["status"];
        let is_asked = |applied: &Value| {
            entries(&status["exportPermissionClaims"], resource)
                .any(|asked| asked["identityHash"] == applied["identityHash"])
        };
        let is_unsettled = |condition: &Value| {
            let kind = condition["type"].as_str();
            matches!(kind, Some("APIExportValid" | "PermissionClaimsApplied"))
                && condition["status"] != "True"
        };
        self.accepts(resource)
            && entries(&status["appliedPermissionClaims"], resource).any(is_asked)
            && !status["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .any(is_unsettled)
    }
}

/// The claims or bound resources in `list` that are about `resource`.
fn entries<'a>(list: &'a Value, resource: &Resource) -> impl Iterator<Item = &'a Value> {
    list.as_array().into_iter().flatten().filter(move |entry| {
        entry["group"].as_str().unwrap_or_default() == resource.group()
            && entry["resource"] == resource.plural()
    })
}
