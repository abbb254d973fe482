//! Finding APIExports, their schemas and their bindings.

use std::sync::Arc;

use serde_json::{Value, json};

use super::builtin::{self, BINDINGS, EXPORTS, Name, SCHEMAS};
use super::definition::{Definition, Origin};
use super::store::{Key, Scope, Stored};
use super::world::{ShardId, World};
use crate::testing::json::Json;

pub(crate) const BOUND_CRDS: &str = "system:bound-crds";

impl World {
    /// One of kcp's own objects, in the cluster at `path` on whichever shard.
    fn find(&self, resource: Name, path: &str, name: &str) -> Option<&Arc<Stored>> {
        let (cluster, location) = self.locate(path)?;
        let key = Key {
            cluster: cluster.into(),
            name: name.into(),
            ..Key::default()
        };
        self.shards[location.shard]
            .store
            .get(&builtin::definition(resource).resource, &key)
    }

    pub(crate) fn export(&self, path: &str, name: &str) -> Option<&Arc<Stored>> {
        self.find(EXPORTS, path, name)
    }

    pub(crate) fn schema(&self, cluster: &str, name: &str) -> Option<&Arc<Stored>> {
        self.find(SCHEMAS, cluster, name)
    }

    /// The cluster that a `{path, name}` reference points to, from an object in cluster `own`.
    pub(crate) fn referenced_cluster(&self, own: &str, reference: &Value) -> Option<&str> {
        let path = Some(reference["path"].text()).filter(|path| !path.is_empty());
        self.locate(path.unwrap_or(own)).map(|(cluster, _)| cluster)
    }

    pub(crate) fn referenced_export(&self, own: &str, reference: &Value) -> Option<&Arc<Stored>> {
        self.export(
            self.referenced_cluster(own, reference)?,
            reference["name"].text(),
        )
    }

    pub(crate) fn bindings(
        &self,
        shard: ShardId,
        cluster: &str,
    ) -> impl Iterator<Item = &Arc<Stored>> + use<'_> {
        let scope = Scope {
            identity: Some(String::new()),
            cluster: Some(cluster.into()),
            ..Scope::default()
        };
        self.shards[shard]
            .store
            .scan(&builtin::definition(BINDINGS).resource, scope)
    }

    /// Every object of one of kcp's own resources, on all shards.
    pub(crate) fn everywhere(
        &self,
        resource: Name,
    ) -> impl Iterator<Item = (ShardId, &Arc<Stored>)> {
        let resource = &builtin::definition(resource).resource;
        let shards = self.shards.iter().enumerate();
        shards.flat_map(move |(id, shard)| {
            shard
                .store
                .scan(resource, Scope::default())
                .map(move |object| (id, object))
        })
    }

    /// What an export's schemas define, as far as they exist.
    pub(crate) fn exported(&self, export: &Stored) -> Vec<Arc<Definition>> {
        let resources = export.value["spec"]["resources"].items().iter();
        let schemas = resources
            .filter_map(|resource| self.schema(&export.key.cluster, resource["schema"].text()));
        let identity = export.value["status"]["identityHash"].text();
        schemas
            .map(|schema| Arc::new(bound_definition(&bound_crd(schema), identity)))
            .collect()
    }
}

/// A binding's `{path, name}` reference to its export.
pub(crate) fn export_reference(binding: &Value) -> &Value {
    &binding["spec"]["reference"]["export"]
}

/// The cluster and name of the export that a binding has found.
pub(crate) fn bound_export(binding: &Value) -> Option<(&str, &str)> {
    Some((
        binding["status"]["apiExportClusterName"].as_str()?,
        export_reference(binding)["name"].text(),
    ))
}

/// The CRD in `system:bound-crds` that stands for an APIResourceSchema.
pub(crate) fn bound_crd(schema: &Stored) -> Value {
    let mut spec = schema.value["spec"].clone();
    for version in spec
        .get_mut("versions")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        version.set(&["schema"], json!({"openAPIV3Schema": version["schema"]}));
    }
    let annotations = json!({
        "apis.kcp.io/bound-crd": "",
        "apis.kcp.io/schema-cluster": schema.key.cluster,
        "apis.kcp.io/schema-name": schema.key.name,
    });
    json!({"metadata": {"name": schema.value.meta("uid"), "annotations": annotations}, "spec": spec})
}

pub(crate) fn bound_definition(crd: &Value, identity: &str) -> Definition {
    Definition {
        identity: identity.into(),
        ..Definition::from_crd(crd, Origin::Custom)
    }
}
