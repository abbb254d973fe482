//! The handle to one workspace, with shortcuts that set up and inspect its objects.

use std::borrow::Borrow;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use serde_json::{Value, json};

use super::api::collection::Collection;
use super::api::delete::{DeleteOptions, delete};
use super::api::patch::PatchKind;
use super::api::view;
use super::api::write::Write;
use super::controllers::clusters;
use super::crd::Crd;
use super::error::Result;
use super::instance::Instance;
use super::json::Json;
use super::state::builtin::CRDS;
use super::state::store::Stored;
use super::state::world::{ROOT_SHARD, ShardId, World};
use super::{connect, lookup};

/// A workspace of an embedded kcp.
///
/// Its shortcuts go through the same logic as requests, but are synchronous, meet no faults and are not logged.
/// A `resource` is spelled as for kubectl: `configmaps`, `widgets.example.io` or `widgets.v2.example.io`.
/// A `key` is `<namespace>/<name>` or `<name>`. Where a namespace is needed and none is given, it is `default`.
#[derive(Clone)]
pub struct Workspace {
    instance: Arc<Instance>,
    cluster: String,
    path: String,
}

impl Workspace {
    pub(super) fn new(instance: Arc<Instance>, cluster: String, path: String) -> Self {
        Self {
            instance,
            cluster,
            path,
        }
    }

    /// The logical cluster's name.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The path, such as `root:team`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The URL on the workspace's shard. It ends in `/clusters/<name>`.
    pub fn url(&self) -> String {
        self.instance.url(self.shard_id()) + &self.prefix()
    }

    /// An admin configuration for [`url`](Self::url).
    pub fn config(&self) -> kube::Config {
        self.instance.config(self.shard_id(), &self.prefix())
    }

    /// A client like one made from [`config`](Self::config), but without a socket.
    pub fn kube_client(&self) -> kube::Client {
        self.instance.client(self.shard_id(), &self.prefix())
    }

    /// Writes an admin kubeconfig whose only context is this workspace.
    pub fn write_kubeconfig(&self, path: impl AsRef<Path>) -> io::Result<()> {
        std::fs::write(
            path,
            connect::kubeconfig(&[(&self.path, &self.url())], None),
        )
    }

    /// Creates the workspace `<path>:<name>` on the same shard.
    pub fn create_workspace(&self, name: &str) -> Result<Workspace> {
        let (cluster, path) = self.change(|world| {
            clusters::create_workspace(
                world,
                lookup::shard(world, &self.cluster)?,
                &self.path,
                name,
            )
        })?;
        Ok(Self::new(self.instance.clone(), cluster, path))
    }

    /// Creates a CRD, or replaces the spec of the one with its name. It is served when this returns.
    pub fn install(&self, crd: impl Borrow<Crd>) -> Result<Value> {
        let (name, crd) = (crd.borrow().name(), crd.borrow().to_json());
        self.change(|world| {
            let crds =
                Collection::builtin(lookup::shard(world, &self.cluster)?, &self.cluster, CRDS);
            let installed = match crds.find(world, &name) {
                None => Write::new(world, &crds).create(crd),
                Some(_) => {
                    let patch = json!([{"op": "replace", "path": "/spec", "value": crd["spec"]}]);
                    Write::new(world, &crds).patch(&name, PatchKind::Json, patch)
                }
            };
            Ok(view::full(&crds, &*installed?))
        })
    }

    /// Deletes a CRD and its objects. It stays, terminating, while finalizers hold any of them.
    pub fn uninstall(&self, crd: impl Borrow<Crd>) -> Result<()> {
        self.delete(
            "customresourcedefinitions.apiextensions.k8s.io",
            &crd.borrow().name(),
        )
    }

    /// Creates a namespace.
    pub fn create_namespace(&self, name: &str) -> Result<Value> {
        self.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
    }

    /// Creates an object, of the resource that its `apiVersion` and `kind` name.
    pub fn create(&self, object: Value) -> Result<Value> {
        self.write(object, |mut write, _, object| write.create(object))
    }

    /// Replaces an object. Without a `resourceVersion` in it, whatever is there is overwritten.
    pub fn update(&self, object: Value) -> Result<Value> {
        self.write(object, |mut write, name, object| {
            write.overwrite(name, object)
        })
    }

    /// Like [`update`](Self::update), for the status subresource.
    pub fn update_status(&self, object: Value) -> Result<Value> {
        self.write(object, |write, name, object| {
            write.status().overwrite(name, object)
        })
    }

    /// Reads an object.
    pub fn get(&self, resource: &str, key: &str) -> Result<Value> {
        self.on_object(resource, key, |world, collection, name| {
            collection.get(world, name)
        })
    }

    /// Reads the resource's objects in all namespaces, ordered by namespace and name.
    pub fn list(&self, resource: &str) -> Result<Vec<Value>> {
        self.change(|world| {
            let collection = lookup::resource(world, &self.cluster, resource)?;
            Ok(collection
                .objects(world)
                .map(|object| view::full(&collection, object))
                .collect())
        })
    }

    /// Applies a JSON merge patch.
    pub fn patch(&self, resource: &str, key: &str, patch: Value) -> Result<Value> {
        self.on_object(resource, key, |world, collection, name| {
            Write::new(world, collection).patch(name, PatchKind::Merge, patch)
        })
    }

    /// Applies a JSON merge patch, such as `{"status": {"ready": true}}`, to the status subresource.
    pub fn patch_status(&self, resource: &str, key: &str, patch: Value) -> Result<Value> {
        self.on_object(resource, key, |world, collection, name| {
            Write::new(world, collection)
                .status()
                .patch(name, PatchKind::Merge, patch)
        })
    }

    /// Deletes an object, or marks it for deletion if it has finalizers.
    pub fn delete(&self, resource: &str, key: &str) -> Result<()> {
        self.change(|world| {
            let (collection, name) = lookup::named(world, &self.cluster, resource, key)?;
            delete(world, &collection, name, &DeleteOptions::default()).map(drop)
        })
    }

    /// Makes an object undecodable: until it is [healed](Self::heal), responses show its labels as an array.
    pub fn corrupt(&self, resource: &str, key: &str) -> Result<()> {
        self.set_corrupt(resource, key, true)
    }

    /// Undoes [`corrupt`](Self::corrupt). Like it, this counts as a change of the object.
    pub fn heal(&self, resource: &str, key: &str) -> Result<()> {
        self.set_corrupt(resource, key, false)
    }

    fn set_corrupt(&self, resource: &str, key: &str, corrupt: bool) -> Result<()> {
        let marked = self.on_object(resource, key, |world, collection, name| {
            let old = collection.get(world, name)?;
            let new = Stored {
                key: old.key.clone(),
                value: old.value.clone(),
                corrupt,
            };
            Ok(world.shards[collection.shard]
                .store
                .put(collection.resource(), new))
        });
        marked.map(drop)
    }

    fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        self.instance.server.change(change)
    }

    fn write(
        &self,
        object: Value,
        action: impl FnOnce(Write, &str, Value) -> Result<Arc<Stored>>,
    ) -> Result<Value> {
        self.change(|world| {
            let collection = lookup::object(world, &self.cluster, &object)?;
            let name = object.meta("name").to_owned();
            Ok(view::full(
                &collection,
                &*action(Write::new(world, &collection), &name, object)?,
            ))
        })
    }

    fn on_object(
        &self,
        resource: &str,
        key: &str,
        action: impl FnOnce(&mut World, &Collection, &str) -> Result<Arc<Stored>>,
    ) -> Result<Value> {
        self.change(|world| {
            let (collection, name) = lookup::named(world, &self.cluster, resource, key)?;
            Ok(view::full(&collection, &*action(world, &collection, name)?))
        })
    }

    /// A deleted workspace's URL still has to lead somewhere.
    fn shard_id(&self) -> ShardId {
        lookup::shard(&self.instance.server.world.lock(), &self.cluster).unwrap_or(ROOT_SHARD)
    }

    fn prefix(&self) -> String {
        format!("/clusters/{}", self.cluster)
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace")
            .field("path", &self.path)
            .field("cluster", &self.cluster)
            .finish()
    }
}
