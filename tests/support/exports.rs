//! APIExports and APIBindings over HTTP, and waiting until kcp has caught up.

use std::borrow::Borrow;

use kcp_kube::testing::{Claim, ExportSpec};
use serde_json::{Value, json};

use super::polling::eventually_ok;
use super::space::Space;
use super::wire::{JSON, MERGE_PATCH, elements, text};

const SCHEMAS: &str = "/apis/apis.kcp.io/v1alpha1/apiresourceschemas";
const SLICES: &str = "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices";
const EXPORTS: &str = "/apis/apis.kcp.io/v1alpha2/apiexports";
const BINDINGS: &str = "/apis/apis.kcp.io/v1alpha2/apibindings";

/// An APIExport on either kcp.
#[derive(Clone)]
pub struct Export {
    provider: Space,
    name: String,
    identity: String,
}

impl Export {
    /// Its name, which is also that of its slice and of its bindings.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn workspace(&self) -> &Space {
        &self.provider
    }

    /// The URLs that its slice lists now.
    pub async fn urls(&self) -> Vec<String> {
        let slice = self.provider.get(&format!("{SLICES}/{}", self.name)).await;
        let slice = slice.unwrap_or_default();
        let endpoints = elements(&slice["status"]["endpoints"]).iter();
        endpoints.map(|entry| text(&entry["url"]).into()).collect()
    }

    /// The URL of its virtual workspace on the shard of `consumer`, listed or not.
    pub fn url(&self, consumer: &Space) -> String {
        let url = consumer.url();
        let (shard, _) = url.rsplit_once("/clusters/").expect("a workspace's URL");
        format!(
            "{shard}/services/apiexport/{}/{}",
            self.provider.cluster(),
            self.name
        )
    }

    async fn read(&self) -> Value {
        let export = self.provider.get(&format!("{EXPORTS}/{}", self.name)).await;
        export.expect("the export")
    }
}

impl Space {
    /// Creates an APIExport with its schemas, or changes the one of that name, and waits for its
    /// identity and its slice. To wait until a binding follows a change, bind again.
    pub async fn export(&self, spec: impl Borrow<ExportSpec>) -> Export {
        let mut schemas = spec.borrow().to_json();
        let export = schemas.pop().expect("the export comes last");
        for schema in schemas {
            let path = format!("{SCHEMAS}/{}", text(&schema["metadata"]["name"]));
            if self.get(&path).await.is_none() {
                self.create(SCHEMAS, schema).await;
            }
        }
        self.put_spec(EXPORTS, &export, &["resources", "permissionClaims"])
            .await;

        let name = text(&export["metadata"]["name"]);
        let wants_slice = export["metadata"]["annotations"].is_null();
        eventually_ok(async || {
            let stored = self
                .get(&format!("{EXPORTS}/{name}"))
                .await
                .expect("the export");
            let identity = text(&stored["status"]["identityHash"]);
            let slice = self.get(&format!("{SLICES}/{name}")).await;
            if !identity.is_empty() && (slice.is_some() || !wants_slice) {
                return Ok(Export {
                    provider: self.clone(),
                    name: name.into(),
                    identity: identity.into(),
                });
            }
            Err(format!("the export {name}: {}", stored["status"]))
        })
        .await
    }

    /// Binds an export and accepts all its claims. See [`bind_with`](Self::bind_with).
    pub async fn bind(&self, export: &Export) -> Value {
        let mut claims = elements(&export.read().await["spec"]["permissionClaims"]).to_vec();
        for claim in &mut claims {
            claim["state"] = "Accepted".into();
            claim["selector"] = json!({"matchAll": true});
        }
        self.bind_answering(export, claims).await
    }

    /// Binds an export with exactly these answers to its claims, or changes the answers. Waits
    /// until the API is served here and in the virtual workspace, and the slice lists the latter.
    pub async fn bind_with(
        &self,
        export: &Export,
        claims: impl IntoIterator<Item = Claim>,
    ) -> Value {
        let claims = claims.into_iter().map(|claim| claim.to_json());
        self.bind_answering(export, claims.collect()).await
    }

    /// Deletes the binding, and waits until it is gone with its objects.
    pub async fn unbind(&self, export: &Export) {
        let path = format!("{BINDINGS}/{}", export.name);
        self.delete(&path).await;
        eventually_ok(async || match self.get(&path).await {
            Some(binding) => Err(format!("{path} to go: {}", binding["status"])),
            None => Ok(()),
        })
        .await
    }

    async fn bind_answering(&self, export: &Export, claims: Vec<Value>) -> Value {
        let reference = json!({"export": {"path": export.provider.path(), "name": export.name}});
        let mut binding = json!({
            "apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIBinding",
            "metadata": {"name": export.name}, "spec": {"reference": reference},
        });
        if !claims.is_empty() {
            binding["spec"]["permissionClaims"] = claims.into();
        }
        self.put_spec(BINDINGS, &binding, &["permissionClaims"])
            .await;

        let path = format!("{BINDINGS}/{}", export.name);
        eventually_ok(async || {
            let binding = self.get(&path).await.expect("the binding");
            self.check_bound(export, &binding).await?;
            Ok(binding)
        })
        .await
    }

    /// The error says what is still missing.
    async fn check_bound(&self, export: &Export, binding: &Value) -> Result<(), String> {
        let (status, spec) = (&binding["status"], export.read().await["spec"].take());
        let is_bound = |resource: &Value| {
            let mut bound = elements(&status["boundResources"]).iter();
            bound.any(|bound| bound["schema"]["name"] == resource["schema"])
        };
        if status["phase"] != "Bound" || !elements(&spec["resources"]).iter().all(is_bound) {
            return Err(format!("the binding to be bound: {status}"));
        }
        let url = export.url(self);
        let has_slice = export
            .provider
            .get(&format!("{SLICES}/{}", export.name))
            .await
            .is_some();
        if has_slice && !export.urls().await.contains(&url) {
            return Err(format!("the slice to list {url}"));
        }

        let through = self.at(&format!("{url}/clusters/{}", self.cluster()));
        through.check_listed(BINDINGS).await?;
        for resource in elements(&spec["resources"]) {
            let path = format!("{SCHEMAS}/{}", text(&resource["schema"]));
            let schema = export.provider.get(&path).await.expect("the schema");
            let (group, plural) = (text(&resource["group"]), text(&resource["name"]));
            let versions = elements(&schema["spec"]["versions"]).iter();
            for version in versions.filter(|version| version["served"] == true) {
                let base = format!("/apis/{group}/{}", text(&version["name"]));
                for space in [self, &through] {
                    space.check_served(&base, plural).await?;
                }
            }
        }
        Ok(())
    }

    async fn check_served(&self, base: &str, plural: &str) -> Result<(), String> {
        let resources = self.read(base, JSON).await.json()["resources"].take();
        if !elements(&resources)
            .iter()
            .any(|entry| entry["name"] == plural)
        {
            return Err(format!("{}{base} to list {plural}", self.url()));
        }
        self.check_listed(&format!("{base}/{plural}")).await
    }

    async fn check_listed(&self, path: &str) -> Result<(), String> {
        let reply = self.read(&format!("{path}?limit=1"), JSON).await;
        if text(&reply.json()["metadata"]["resourceVersion"]).is_empty() {
            return Err(format!("{}{path} to be served: {}", self.url(), reply.body));
        }
        Ok(())
    }

    /// Creates `object`, or replaces these fields of its spec. kcp refuses a binding with 403
    /// until the export has reached its caches.
    async fn put_spec(&self, collection: &str, object: &Value, fields: &[&str]) {
        let path = format!("{collection}/{}", text(&object["metadata"]["name"]));
        let mut patch = json!({"spec": {}});
        for field in fields {
            patch["spec"][field] = object["spec"][field].clone();
        }
        eventually_ok(async || {
            let reply = match self.get(&path).await {
                Some(_) => self.raw("PATCH", &path, MERGE_PATCH, &patch).await,
                None => self.raw("POST", collection, JSON, object).await,
            };
            if reply.status != 403 {
                reply.ok();
                return Ok(());
            }
            Err(format!("{path} to be admitted: {}", reply.body))
        })
        .await
    }
}
