//! How one workspace has a resource: by a binding or by a CRD, and with which versions on record.

use super::definition::Definition;
use crate::{
    Client, ClusterName, Error, ErrorKind, Full, Object, Resource, Result, Source, Workspace,
};
use lru::LruCache;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use std::{
    num::NonZeroUsize,
    sync::{Arc, Once},
};

/// At the version that every kcp release serves.
pub(super) const BINDINGS: &str = "apibindings.v1alpha1.apis.kcp.io";
pub(super) const CRDS: &str = "customresourcedefinitions.v1.apiextensions.k8s.io";
const SCHEMAS: &str = "apiresourceschemas.v1alpha1.apis.kcp.io";
const CACHED_SCHEMAS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct BindingFields {
    status: BindingStatus,
    spec: BindingSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct BindingSpec {
    reference: Reference,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Reference {
    export: ExportReference,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ExportReference {
    name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BindingStatus {
    api_export_cluster_name: String,
    bound_resources: Option<Vec<BoundResource>>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BoundResource {
    group: String,
    resource: String,
    schema: BoundSchema,
    storage_versions: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct BoundSchema {
    pub(super) name: String,
    #[serde(rename = "UID")]
    uid: String,
    pub(super) identity_hash: String,
}

#[derive(Clone, Debug)]
pub(super) struct Bound {
    pub(super) export_cluster: String,
    pub(super) export: String,
    pub(super) schema: BoundSchema,
    /// By its own word, which stays true for seconds after the export has changed.
    pub(super) is_up_to_date: bool,
}

#[derive(Clone, Debug)]
pub(super) struct WorkspaceApi {
    pub(super) workspace: Workspace,
    /// The APIBinding or the CRD.
    pub(super) object: Object,
    pub(super) bound: Option<Bound>,
    /// Changes whenever the versions or their schemas do.
    pub(super) revision: String,
    pub(super) on_record: Vec<String>,
    pub(super) definition: Result<Arc<Definition>>,
}

impl WorkspaceApi {
    pub(super) fn cluster(&self) -> &ClusterName {
        self.workspace.cluster()
    }

    pub(super) fn identity(&self) -> Option<&str> {
        Some(&self.bound.as_ref()?.schema.identity_hash)
    }

    pub(super) fn definition(&self) -> Result<&Definition> {
        self.definition.as_deref().map_err(Error::clone)
    }

    pub(super) fn storage(&self) -> Option<&str> {
        match (&self.definition, self.on_record.as_slice()) {
            (Ok(definition), _) => Some(&definition.storage),
            (Err(_), [only]) => Some(only),
            (Err(_), _) => None,
        }
    }

    /// A version on record that the definition lacks.
    pub(super) fn dropped(&self) -> Option<&str> {
        let definition = self.definition.as_ref().ok()?;
        let mut on_record = self.on_record.iter().map(String::as_str);
        on_record.find(|version| !definition.has(version))
    }
}

/// Reads [`WorkspaceApi`]s of one resource.
#[derive(Clone)]
pub(super) struct ApiReader {
    pub(super) client: Client,
    /// With the identity that was asked for, if any.
    pub(super) resource: Resource,
    /// By UID. A schema never changes.
    schemas: Arc<Mutex<LruCache<String, Arc<Definition>>>>,
    /// That an export cannot be read is logged once, and not in each pass.
    pub(super) warning: Arc<Once>,
}

impl ApiReader {
    pub(super) fn new(client: &Client, resource: Resource) -> Self {
        Self {
            client: client.clone(),
            resource,
            schemas: Arc::new(Mutex::new(LruCache::new(CACHED_SCHEMAS))),
            warning: Arc::new(Once::new()),
        }
    }

    /// The resource, for requests in a workspace whose binding has been checked.
    pub(super) fn at(&self, version: &str) -> Result<Resource> {
        self.resource.group_resource().with_version(version)
    }

    /// As it is in `workspace` now. A binding hides a CRD of the same name.
    pub(super) async fn read(&self, workspace: &Workspace) -> Result<WorkspaceApi> {
        let bindings = match workspace.list(BINDINGS).full::<BindingFields>().await {
            Err(error) if error.kind() == ErrorKind::NotServed => Vec::new(),
            listed => listed?,
        };
        for binding in &bindings {
            if let Some(api) = self.of_binding(binding).await {
                return Ok(api);
            }
        }
        if !workspace.endpoint().is_virtual_workspace()
            && let Some(crd) = workspace
                .get(CRDS, None, &self.resource.crd_name())
                .await?
                .found()
        {
            return Ok(self.of_crd(&crd));
        }
        let (resource, cluster) = (self.resource.group_resource(), workspace.cluster());
        let message =
            format!("no APIBinding or CRD that can be seen defines {resource} in {cluster}");
        Err(Error::new(ErrorKind::NotServed, message))
    }

    pub(super) async fn expect_unchanged(&self, api: &WorkspaceApi) -> Result<()> {
        if self.read(&api.workspace).await?.revision == api.revision {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Conflict,
            "the schema has changed meanwhile",
        ))
    }

    /// The export's workspace, which no virtual workspace shows.
    pub(super) fn provider(&self, bound: &Bound) -> Result<Workspace> {
        let workspace = self.client.workspace(&bound.export_cluster)?;
        if !workspace.endpoint().is_virtual_workspace() {
            return Ok(workspace);
        }
        let home = self.client.with_source(Source::wildcard())?;
        home.workspace(&bound.export_cluster)
    }

    pub(super) fn of_crd(&self, crd: &Full<Value>) -> WorkspaceApi {
        let object = crd.object().clone();
        let record = Vec::<String>::deserialize(&crd["status"]["storedVersions"]);
        // The items of a list of built-ins come without their kind.
        let manifest = serde_json::json!({"kind": "CustomResourceDefinition", "spec": crd["spec"]});
        WorkspaceApi {
            workspace: self.client.workspace_of(&object),
            revision: format!("{}/{:?}", object.uid(), object.generation()),
            object,
            bound: None,
            on_record: record.unwrap_or_default(),
            definition: Definition::new(&manifest).map(Arc::new),
        }
    }

    /// `None` if it does not bind the resource, or with another identity than was asked for.
    pub(super) async fn of_binding(&self, binding: &Full<BindingFields>) -> Option<WorkspaceApi> {
        let mut resources = binding.status.bound_resources.iter().flatten();
        let resource = resources.find(|it| {
            it.group == self.resource.group()
                && it.resource == self.resource.plural()
                && (self.resource.identity()).is_none_or(|hash| hash == it.schema.identity_hash)
        })?;
        let mut conditions = binding.status.conditions.iter().flatten();
        let bound = Bound {
            export_cluster: binding.status.api_export_cluster_name.clone(),
            export: binding.spec.reference.export.name.clone(),
            is_up_to_date: !conditions
                .any(|it| it.r#type == "BindingUpToDate" && it.status == "False"),
            schema: resource.schema.clone(),
        };
        Some(WorkspaceApi {
            workspace: self.client.workspace_of(binding),
            object: binding.object().clone(),
            revision: bound.schema.uid.clone(),
            on_record: resource.storage_versions.clone().unwrap_or_default(),
            definition: self.schema(binding.object(), &bound).await,
            bound: Some(bound),
        })
    }

    async fn schema(&self, binding: &Object, bound: &Bound) -> Result<Arc<Definition>> {
        let BoundSchema { name, uid, .. } = &bound.schema;
        if let Some(definition) = self.schemas.lock().get(uid) {
            return Ok(definition.clone());
        }
        let original = async {
            let schema = self
                .provider(bound)?
                .get(SCHEMAS, None, name)
                .await?
                .found();
            let schema = schema.filter(|schema| schema.object().uid() == uid);
            schema.ok_or_else(|| {
                Error::new(ErrorKind::NotFound, "it is on another shard, or deleted")
            })
        };
        let mut manifest = original.await;
        // A shard's admin has the shard's own copy, wherever the export lies.
        if manifest.is_err() && !binding.endpoint().is_virtual_workspace() {
            let copies = "system:bound-crds".parse()?;
            let copies = self.client.workspace_at(binding.endpoint(), copies);
            let copy = copies
                .get(CRDS, None, uid)
                .await
                .ok()
                .and_then(|it| it.found());
            manifest = copy.map_or(manifest, Ok);
        }
        let definition = manifest.and_then(|manifest| Definition::new(&*manifest));
        let context =
            |error: Error| error.context(format_args!("read the APIResourceSchema {name:?}"));
        let definition = Arc::new(definition.map_err(context)?);
        self.schemas.lock().put(uid.clone(), definition.clone());
        Ok(definition)
    }
}
