//! WorkspaceTypes, and what they make of a new workspace.

use std::sync::Arc;

use serde_json::{Value, json};

use super::builtin::{Name, PARTITIONS, WORKSPACE_TYPES, WORKSPACES};
use super::definition::{Definition, GroupResource};
use super::store::Key;
use super::tenancy::{Hook, TYPE_ANNOTATION};
use super::world::{ROOT, World};
use crate::testing::json::{CLUSTER_ANNOTATION, Json};

const UNIVERSAL: &str = "root:universal";

pub(crate) struct WorkspaceType {
    /// `<path>:<name>`.
    pub(crate) id: String,
    /// `<cluster>:<name>`, the name of its initializer and of its terminator.
    pub(crate) hook: String,
    pub(crate) spec: Value,
}

/// What a new logical cluster starts with.
pub(crate) struct Blueprint {
    /// Its type last, after those that it extends.
    pub(crate) types: Vec<WorkspaceType>,
    /// The user's JSON, unless a shard's admin made it.
    pub(crate) creator: Option<String>,
}

impl WorkspaceType {
    /// Two types of `root` that have no objects here.
    fn builtin(id: &str) -> Option<Self> {
        let export = |(group, _): Name| json!({"path": ROOT, "export": group});
        let spec = match id {
            UNIVERSAL => json!({"defaultAPIBindings": [export(WORKSPACES), export(PARTITIONS)]}),
            "root:organization" => json!({"extend": {"with": [Self::reference(UNIVERSAL)]}}),
            _ => return None,
        };
        Some(Self {
            id: id.into(),
            hook: id.into(),
            spec,
        })
    }

    pub(crate) fn reference(id: &str) -> Value {
        let (path, name) = id.rsplit_once(':').unwrap_or_default();
        json!({"path": path, "name": name})
    }
}

impl Blueprint {
    pub(crate) fn universal() -> Self {
        Self {
            types: Vec::from_iter(WorkspaceType::builtin(UNIVERSAL)),
            creator: None,
        }
    }

    pub(crate) fn type_id(&self) -> &str {
        self.types.last().map_or(UNIVERSAL, |kind| &kind.id)
    }

    /// Only that type's initializer makes namespaces.
    pub(crate) fn is_universal(&self) -> bool {
        self.types.iter().any(|kind| kind.id == UNIVERSAL)
    }

    pub(crate) fn hooks(&self, hook: Hook) -> Vec<&str> {
        let asking = self.types.iter().filter(|it| it.spec[hook.noun()] == true);
        asking.map(|kind| kind.hook.as_str()).collect()
    }

    /// The path and the name of each export to bind.
    pub(crate) fn exports(&self) -> impl Iterator<Item = (&str, &str)> {
        self.types.iter().flat_map(|kind| {
            let home = kind.id.rsplit_once(':').unwrap_or_default().0;
            let entries = kind.spec["defaultAPIBindings"].items().iter();
            entries.map(move |it| (it["path"].as_str().unwrap_or(home), it["export"].text()))
        })
    }
}

impl World {
    /// The type `name` in the workspace with this path or cluster name.
    pub(crate) fn workspace_type(&self, path: &str, name: &str) -> Option<WorkspaceType> {
        let (cluster, location) = self.locate(path)?;
        let shard = &self.shards[location.shard];
        let resource = GroupResource::new(WORKSPACE_TYPES.0, WORKSPACE_TYPES.1);
        let stored = |definition: &Arc<Definition>| {
            let key = Key {
                identity: definition.identity.clone(),
                cluster: cluster.into(),
                namespace: String::new(),
                name: name.into(),
            };
            shard.store.get(&resource, &key)
        };
        let id = format!("{}:{name}", location.path);
        let Some(stored) = shard.catalog.find(cluster, &resource).and_then(stored) else {
            return WorkspaceType::builtin(&id);
        };
        Some(WorkspaceType {
            id,
            hook: Hook::name(stored),
            spec: stored.value["spec"].clone(),
        })
    }

    /// The type that `reference` names, after all that it extends.
    pub(crate) fn type_lineage(&self, reference: &Value) -> Vec<WorkspaceType> {
        let (mut lineage, mut open) = (Vec::<WorkspaceType>::new(), vec![reference.clone()]);
        while let Some(next) = open.pop() {
            let kind = self.workspace_type(next["path"].text(), next["name"].text());
            if let Some(kind) = kind.filter(|kind| lineage.iter().all(|it| it.id != kind.id)) {
                open.extend_from_slice(kind.spec["extend"]["with"].items());
                lineage.insert(0, kind);
            }
        }
        lineage
    }

    /// The type of a workspace that names none, given its parent's LogicalCluster.
    pub(crate) fn default_child_type(&self, parent: &Value) -> Value {
        let annotations = &parent["metadata"]["annotations"];
        if annotations[CLUSTER_ANNOTATION] == ROOT {
            return WorkspaceType::reference("root:organization");
        }
        let own = annotations[TYPE_ANNOTATION].text().rsplit_once(':');
        own.and_then(|(path, name)| self.workspace_type(path, name))
            .and_then(|mut kind| kind.spec.unset(&["defaultChildWorkspaceType"]))
            .unwrap_or_else(|| WorkspaceType::reference(UNIVERSAL))
    }
}
