//! The handle to one workspace, with shortcuts that set up and inspect its objects.

use std::borrow::Borrow;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use serde_json::{Value, json};

use super::instance::Instance;
use super::{connect, lookup};
use crate::testing::api::collection::Collection;
use crate::testing::api::delete::{DeleteOptions, delete};
use crate::testing::api::patch::PatchKind;
use crate::testing::api::view;
use crate::testing::api::write::Write;
use crate::testing::controllers::workspaces;
use crate::testing::crd::Crd;
use crate::testing::error::Result;
use crate::testing::json::Json;
use crate::testing::state::store::Stored;
use crate::testing::state::world::{ROOT_SHARD, ShardId, World};
use crate::testing::wire::auth::provider_token;

const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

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
        let token = self.instance.token(self.shard_id());
        std::fs::write(
            path,
            connect::kubeconfig(&[(&self.path, &self.url())], token.as_deref()),
        )
    }

    /// A configuration for [`url`](Self::url) with a service provider's rights: this workspace, and the virtual
    /// workspaces of its exports on every shard. Other workspaces and a shard's `/clusters/*` answer 403.
    pub fn provider_config(&self) -> kube::Config {
        connect::config(&self.url(), Some(&provider_token(&self.cluster)))
    }

    /// Writes [`provider_config`](Self::provider_config) as a kubeconfig.
    pub fn write_provider_kubeconfig(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let token = provider_token(&self.cluster);
        std::fs::write(
            path,
            connect::kubeconfig(&[(&self.path, &self.url())], Some(&token)),
        )
    }

    /// Creates the workspace `<path>:<name>` on the same shard.
    pub fn create_workspace(&self, name: &str) -> Result<Workspace> {
        let (cluster, path) = self.change(|world| {
            workspaces::create(
                world,
                world.location(&self.cluster)?.shard,
                &self.path,
                name,
            )
        })?;
        Ok(Self::new(self.instance.clone(), cluster, path))
    }

    /// Creates a CRD, or replaces the spec of the one with its name. It is served when this returns.
    pub fn install(&self, crd: impl Borrow<Crd>) -> Result<Value> {
        self.put_spec(CRDS, crd.borrow().to_json())
    }

    /// Deletes a CRD and its objects. It stays, terminating, while finalizers hold any of them.
    pub fn uninstall(&self, crd: impl Borrow<Crd>) -> Result<()> {
        self.delete(CRDS, &crd.borrow().name())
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

    /// Creates a cluster-scoped object or replaces its spec, and returns it as the controllers leave it.
    pub(super) fn put_spec(&self, resource: &str, object: Value) -> Result<Value> {
        let name = object.meta("name").to_owned();
        self.on_object(
            resource,
            &name,
            |world, collection, name| match collection.find(world, name) {
                None => Write::new(world, collection).create(object),
                Some(_) => {
                    let patch = json!([{"op": "add", "path": "/spec", "value": object["spec"]}]);
                    Write::new(world, collection).patch(name, PatchKind::Json, patch)
                }
            },
        )?;
        self.get(resource, &name)
    }

    fn set_corrupt(&self, resource: &str, key: &str, corrupt: bool) -> Result<()> {
        let marked = self.on_object(resource, key, |world, collection, name| {
            let old = collection.get(world, name)?;
            let new = Stored {
                corrupt,
                ..old.with(old.value.clone())
            };
            Ok(world.shards[collection.shard]
                .store
                .put(collection.resource(), new))
        });
        marked.map(drop)
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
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
        self.instance
            .server
            .world
            .lock()
            .location(&self.cluster)
            .map_or(ROOT_SHARD, |location| location.shard)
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
