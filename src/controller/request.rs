//! What a reconciler is given.

use crate::{
    client::{Client, Cluster, Clusters, Workspace},
    model::{Error, ErrorKind, Key, Object, Result},
};
use std::sync::Arc;

/// One turn of a reconciler: a key, and what the primary informer holds for it now.
#[derive(Clone, Debug)]
pub struct Request<T = Object> {
    pub(super) key: Key,
    pub(super) object: Option<T>,
    pub(super) departed: Option<T>,
    pub(super) undecodable: Option<Object>,
    pub(super) origin: Arc<RequestOrigin>,
}

/// What all requests of one controller share.
#[derive(Debug)]
pub(super) struct RequestOrigin {
    pub(super) client: Client,
    pub(super) clusters: Option<Clusters>,
}

impl<T> Request<T> {
    /// What to reconcile.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The object, if the store holds it. `None` proves no deletion: only a live read does.
    pub fn object(&self) -> Option<&T> {
        self.object.as_ref()
    }

    /// The object's current metadata, if its body cannot be decoded as `T`. The object exists, and
    /// [`object`](Self::object) is its last state that could be decoded, if there was one.
    ///
    /// This is enough for [`finalizer`](super::finalizer), and for any delete or metadata edit.
    pub fn undecodable(&self) -> Option<&Object> {
        self.undecodable.as_ref()
    }

    /// The object's last known state, if this controller saw it leave the store and none has taken
    /// its name since. It is kept through retries and requeues.
    pub fn departed(&self) -> Option<&T> {
        self.departed.as_ref()
    }

    /// The client that the primary informer was made with.
    pub fn client(&self) -> &Client {
        &self.origin.client
    }

    fn cluster(&self) -> Option<Cluster> {
        self.origin.clusters.as_ref()?.get(self.key.cluster())
    }
}

impl<T: AsRef<Object>> Request<T> {
    /// The key's workspace, through the endpoint that shows it.
    ///
    /// # Errors
    /// For a key without any object, present or departed, if the source has several URLs and the
    /// controller's [clusters](super::Controller::clusters) do not hold the workspace.
    pub fn workspace(&self) -> Result<Workspace> {
        let (client, key) = (self.client(), &self.key);
        let at_only_url = || {
            let scope = client.registry.fixed_scope()?;
            Some(client.workspace_at(&scope.endpoint, key.cluster().clone()))
        };
        self.present()
            .map(|object| client.workspace_of(object))
            .or_else(|| Some(self.cluster()?.workspace().clone()))
            .or_else(|| Some(client.workspace_of(self.departed()?)))
            .or_else(at_only_url)
            .ok_or_else(|| {
                let message = format!("no endpoint is known to show the workspace of {key}");
                Error::new(ErrorKind::NotFound, message)
            })
    }

    /// The workspace's path, such as `root:org:team`. It is known for the controller's
    /// [clusters](super::Controller::clusters), in a workspace that was opened by path, and for a
    /// LogicalCluster. The workspace's admin can change it, so authorize by the cluster's name.
    pub fn path(&self) -> Option<String> {
        let (name, resource) = (self.key.cluster(), self.key.resource());
        if name.is_path() {
            return Some(name.to_string());
        }
        // On other objects, tenants can write this annotation.
        if (resource.group(), resource.plural()) == ("core.kcp.io", "logicalclusters") {
            return self.present()?.annotation("kcp.io/path").map(str::to_owned);
        }
        self.cluster()?.path().map(str::to_owned)
    }

    fn present(&self) -> Option<&Object> {
        self.undecodable().or(self.object().map(T::as_ref))
    }
}
