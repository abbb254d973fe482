//! Two workspaces, a target, and syncers between them.

use crate::support::{Bare, Request, Space, Tap, World, elements, eventually, text, widget_crd};
use kcp_kube::{
    Client, Error,
    controller::HealthMonitor,
    sync::{Problems, SyncedResource, Syncer},
    testing::Kcp,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::time::Duration;
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Rig {
    pub(crate) world: World,
    pub(crate) target: Space,
    /// Between syncers and the target.
    pub(crate) tap: Tap,
    _server: Option<Kcp>,
}

/// A syncer, which stops abruptly when this is dropped.
pub(crate) struct Running {
    pub(crate) problems: Problems,
    health: HealthMonitor,
    _task: AbortOnDropHandle<()>,
}

pub(crate) fn start(syncer: Syncer) -> Running {
    let (problems, health) = (syncer.problems(), syncer.health());
    let run = async { syncer.run().await.unwrap() };
    Running {
        problems,
        health,
        _task: AbortOnDropHandle::new(tokio::spawn(run)),
    }
}

impl Running {
    /// Waits for a health that says `what`.
    pub(crate) async fn health(&self, what: &str) {
        eventually(&format!("a health of {what:?}"), async || {
            self.health.get().to_string().contains(what).then_some(())
        })
        .await;
    }

    /// Waits for an error that says `what` on an object of this name.
    pub(crate) async fn problem(&self, name: &str, what: &str) -> Error {
        eventually(&format!("{what:?} on {name}"), async || {
            let mut all = self.problems.list().into_iter();
            let found =
                all.find(|(key, error)| key.name() == name && error.to_string().contains(what));
            found.map(|(_, error)| error)
        })
        .await
    }
}

/// Widgets with any spec and status, at one version.
pub(crate) fn crd(group: &str, version: &str) -> Value {
    let mut crd = widget_crd(group, version, &[version]);
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"spec": any, "status": any});
    crd
}

/// The name rule of the stored format.
pub(crate) fn hashed(text: &str) -> String {
    let hex: String = Sha256::digest(text)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("kcp-{}", &hex[..32])
}

pub(crate) async fn until(space: &Space, path: &str, check: impl Fn(&Value) -> bool) -> Value {
    eventually(path, async || space.get(path).await.filter(&check)).await
}

pub(crate) async fn present(space: &Space, path: &str) -> Value {
    until(space, path, |_| true).await
}

pub(crate) async fn gone(space: &Space, path: &str) {
    let what = format!("{path} to go");
    eventually(&what, async || {
        space.get(path).await.is_none().then_some(())
    })
    .await;
}

/// Creates the object that is to lie at `path`.
pub(crate) async fn create(space: &Space, path: &str, mut body: Value) -> Value {
    let (collection, name) = path.rsplit_once('/').unwrap();
    let steps: Vec<_> = collection.split('/').collect();
    body["apiVersion"] = steps[2..3 + usize::from(steps[1] == "apis")]
        .join("/")
        .into();
    body["kind"] = match steps[steps.len() - 1] {
        "secrets" => "Secret",
        "configmaps" => "ConfigMap",
        "deployments" => "Deployment",
        _ => "Widget",
    }
    .into();
    body["metadata"]["name"] = name.into();
    space.create(collection, body).await
}

/// Deletes an object behind its finalizers' back.
pub(crate) async fn force_delete(space: &Space, path: &str) {
    space
        .merge(path, json!({"metadata": {"finalizers": null}}))
        .await;
    space.delete(path).await;
}

pub(crate) fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

impl Rig {
    /// With nothing installed. Beside real workspaces the target is a bare kube-apiserver.
    pub(crate) async fn empty(world: World) -> Self {
        let (target, server) = if world.kcp().is_some() {
            let kcp = Kcp::start_strict().await.unwrap();
            (Space::new(kcp.root().config()), Some(kcp))
        } else {
            (Bare::shared().await.unwrap().space().clone(), None)
        };
        Self {
            tap: Tap::new(target.config()),
            world,
            target,
            _server: server,
        }
    }

    /// With widgets at v1 everywhere.
    pub(crate) async fn new(world: World) -> Self {
        let rig = Self::empty(world).await;
        for space in [rig.upstream(0), rig.upstream(1), &rig.target] {
            space.install(crd(rig.world.group(), "v1")).await;
        }
        rig
    }

    pub(crate) fn upstream(&self, index: usize) -> &Space {
        self.world.workspace(index)
    }

    /// An id that no other test uses.
    pub(crate) fn id(&self) -> &str {
        self.world.namespace()
    }

    pub(crate) fn widgets(&self) -> SyncedResource {
        SyncedResource::new(self.world.widgets())
    }

    pub(crate) fn syncer_with(&self, id: &str, resource: SyncedResource) -> Syncer {
        let client = |config| Client::from_config(config).unwrap();
        Syncer::new(id, &client(self.world.config()), &client(self.tap.config())).resource(resource)
    }

    pub(crate) fn syncer(&self) -> Syncer {
        self.syncer_with(self.id(), self.widgets())
    }

    pub(crate) fn downstream_namespace(&self, index: usize) -> String {
        let cluster = self.upstream(index).cluster();
        hashed(&format!(
            "{}/{cluster}/{}",
            self.id(),
            self.world.namespace()
        ))
    }

    /// The path of a widget.
    pub(crate) fn path(&self, version: &str, namespace: Option<&str>, name: &str) -> String {
        let scope = namespace.map_or(String::new(), |name| format!("namespaces/{name}/"));
        format!(
            "/apis/{}/{version}/{scope}widgets/{name}",
            self.world.group()
        )
    }

    pub(crate) fn source(&self, name: &str) -> String {
        self.path("v1", Some(self.world.namespace()), name)
    }

    pub(crate) fn copy(&self, index: usize, name: &str) -> String {
        self.path("v1", Some(&self.downstream_namespace(index)), name)
    }

    /// The paths of a Secret upstream and downstream.
    pub(crate) fn secret(&self, index: usize, name: &str) -> (String, String) {
        let path = |namespace: &str| format!("/api/v1/namespaces/{namespace}/secrets/{name}");
        (
            path(self.world.namespace()),
            path(&self.downstream_namespace(index)),
        )
    }

    /// Creates a widget and waits until its copy has been applied.
    pub(crate) async fn synced(&self, index: usize, name: &str, spec: Value) -> Value {
        create(
            self.upstream(index),
            &self.source(name),
            json!({"spec": spec}),
        )
        .await;
        self.applied(&self.copy(index, name)).await;
        self.settle().await;
        present(&self.target, &self.copy(index, name)).await
    }

    /// Waits for the apply to `path`, which is the last of the writes that make a copy.
    pub(crate) async fn applied(&self, path: &str) {
        let is_it = |it: &Request| {
            it.path.ends_with(path) && it.query.contains("force=true") && it.status == 200
        };
        eventually(&format!("an apply to {path}"), async || {
            self.tap.requests().iter().any(is_it).then_some(())
        })
        .await;
    }

    pub(crate) async fn copies(&self) -> Vec<Value> {
        let list = self.target.get(&self.path("v1", None, "")).await.unwrap();
        elements(&list["items"]).to_vec()
    }

    fn requests(&self) -> Vec<Request> {
        [self.world.requests(), self.tap.requests()].concat()
    }

    /// Waits until syncers have sent nothing about this world's widgets, and no write, for a while.
    pub(crate) async fn settle(&self) {
        let busy = || {
            let mut requests = self.requests();
            requests.retain(|it| it.method != "GET" || it.path.contains(self.world.group()));
            requests
        };
        eventually("the syncer to rest", async || {
            let before = busy();
            tokio::time::sleep(Duration::from_millis(400)).await;
            (busy() == before && before.iter().all(|it| it.status != 0)).then_some(())
        })
        .await;
    }

    /// Restarts a syncer, waits until it has read each of `paths` again, and checks that it wrote
    /// nothing on either side.
    pub(crate) async fn restart_quietly(
        &self,
        old: Running,
        new: Syncer,
        paths: &[&str],
    ) -> Running {
        self.settle().await;
        drop(old);
        self.world.clear_requests();
        self.tap.clear_requests();
        let running = start(new);
        for path in paths {
            self.answered(path, 200).await;
        }
        self.settle().await;
        let mut writes = self.requests();
        writes.retain(|request| request.method != "GET");
        assert_eq!(writes, []);
        assert!(running.problems.list().is_empty(), "{:?}", running.problems);
        running
    }

    /// Waits until a syncer has had this reply to a request for `path`.
    pub(crate) async fn answered(&self, path: &str, status: u16) {
        let is_it = |request: &Request| request.path.ends_with(path) && request.status == status;
        let what = format!("{status} for {path}");
        eventually(&what, async || {
            self.requests().iter().any(is_it).then_some(())
        })
        .await;
    }
}
