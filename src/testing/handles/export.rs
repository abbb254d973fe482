//! Exporting an API from one workspace and binding it in others.

use std::borrow::Borrow;

use serde_json::{Value, json};

use super::shard::Shard;
use super::workspace::Workspace;
use crate::testing::controllers::exports::refresh_slices;
use crate::testing::error::Result;
use crate::testing::export_spec::{Claim, ExportSpec};
use crate::testing::json::Json;

const EXPORTS: &str = "apiexports.apis.kcp.io";
const BINDINGS: &str = "apibindings.apis.kcp.io";

/// An APIExport in an embedded kcp.
#[derive(Clone, Debug)]
pub struct Export {
    workspace: Workspace,
    name: String,
    identity: String,
}

impl Export {
    /// Its name, which is also that of its endpoint slice and of the bindings that [`Workspace::bind`] makes.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The provider's workspace.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// Its identity hash.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The URLs that its endpoint slice lists now: one for each shard with a binding.
    pub fn urls(&self) -> Vec<String> {
        let slice = self
            .workspace
            .get("apiexportendpointslices.apis.kcp.io", &self.name)
            .unwrap_or_default();
        slice["status"]["endpoints"]
            .items()
            .iter()
            .map(|endpoint| endpoint["url"].text().into())
            .collect()
    }

    /// The URL of its virtual workspace on a shard, listed or not.
    pub fn url(&self, shard: &Shard) -> String {
        format!(
            "{}/services/apiexport/{}/{}",
            shard.url(),
            self.workspace.cluster(),
            self.name
        )
    }

    /// The provider's configuration for [`url`](Self::url).
    pub fn config(&self, shard: &Shard) -> kube::Config {
        let mut config = self.workspace.provider_config();
        config.cluster_url = self.url(shard).parse().unwrap_or_default();
        config
    }

    /// Empties its endpoint slices, as an outage can. Their conditions stay true, and the URLs go on serving.
    pub fn withdraw_urls(&self) {
        self.workspace.change(|world| {
            world.withdrawn.insert(self.key());
            refresh_slices(world, &self.name);
        });
    }

    /// Undoes [`withdraw_urls`](Self::withdraw_urls).
    pub fn restore_urls(&self) {
        self.workspace.change(|world| {
            world.withdrawn.remove(&self.key());
            refresh_slices(world, &self.name);
        });
    }

    fn key(&self) -> (String, String) {
        (self.workspace.cluster().into(), self.name.clone())
    }
}

/// APIExports and APIBindings. Each call has taken full effect when it returns.
impl Workspace {
    /// Creates an APIExport with its schemas, or changes the one of that name. Its bindings follow.
    pub fn export(&self, spec: impl Borrow<ExportSpec>) -> Result<Export> {
        let mut export = Value::Null;
        for object in spec.borrow().to_json() {
            let resource = if object["kind"] == "APIExport" {
                EXPORTS
            } else {
                "apiresourceschemas.apis.kcp.io"
            };
            export = self.put_spec(resource, object)?;
        }
        Ok(Export {
            workspace: self.clone(),
            name: export.meta("name").into(),
            identity: export["status"]["identityHash"].text().into(),
        })
    }

    /// Binds an export and accepts all its claims. Returns the APIBinding.
    pub fn bind(&self, export: &Export) -> Result<Value> {
        let asked = export.workspace.get(EXPORTS, &export.name)?;
        self.bind_with(
            export,
            asked["spec"]["permissionClaims"]
                .items()
                .iter()
                .cloned()
                .map(Claim::accepting),
        )
    }

    /// Binds an export with exactly these answers to its claims, or changes the answers. Returns the APIBinding.
    pub fn bind_with(
        &self,
        export: &Export,
        claims: impl IntoIterator<Item = Claim>,
    ) -> Result<Value> {
        let mut binding = json!({
            "apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIBinding", "metadata": {"name": export.name},
            "spec": {"reference": {"export": {"path": export.workspace.path(), "name": export.name}}},
        });
        binding.set_or_omit(
            &["spec", "permissionClaims"],
            claims
                .into_iter()
                .map(|claim| claim.to_json())
                .collect::<Value>(),
        );
        self.put_spec(BINDINGS, binding)
    }

    /// Deletes the binding and the bound objects. It stays, terminating, while finalizers hold any of them.
    pub fn unbind(&self, export: &Export) -> Result<()> {
        self.delete(BINDINGS, &export.name)
    }
}
