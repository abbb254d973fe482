//! Objects with owners, and a collector to run on them.

use crate::support::{JSON, Space, World, eventually, only, unique, widget_crd};
use kcp_kube::{
    Client, ClientBuilder, Source,
    gc::{Collector, Hold, HoldKind, Holds},
};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

/// A finalizer that only the test takes off.
pub(crate) const PIN: &str = "example.io/pin";

/// A collector acts on all of a shard, so the scenarios take turns on the shared one.
pub(crate) static SHARED_SHARD: Mutex<()> = Mutex::const_new(());
pub(crate) static SHARED_KCP: Mutex<()> = Mutex::const_new(());

/// For each `async fn name(stage: Stage)`, makes the tests `name::embedded`, `name::real` and
/// `name::kcp`. On none of these does another collector do the work.
macro_rules! on_all {
    ($($name:ident),* $(,)?) => {$(
        $crate::gc::fixture::on_real_servers!(
            $name,
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn embedded() {
                super::$name(Stage::new(World::embedded().await).await).await;
            }
        );
    )*};
}

/// As [`on_all`], without the embedded server.
macro_rules! on_real_servers {
    ($name:ident $(, $more:item)?) => {
        mod $name {
            use $crate::{gc::fixture::{SHARED_KCP, SHARED_SHARD, Stage}, support::World};

            $($more)?

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn real() {
                let _turn = SHARED_SHARD.lock().await;
                if let Some(world) = World::real().await {
                    super::$name(Stage::new(world).await).await;
                }
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn kcp() {
                let _turn = SHARED_KCP.lock().await;
                if let Some(world) = World::on_kcp_without_collector().await {
                    super::$name(Stage::new(world).await).await;
                }
            }
        }
    };
}
pub(crate) use {on_all, on_real_servers};

/// Two workspaces that serve widgets, one at `v1` and the other at `v2`. On a real kcp with two
/// shards, each has its own.
pub(crate) struct Stage {
    pub(crate) world: World,
    pub(crate) one: Site,
    pub(crate) two: Site,
}

impl Stage {
    pub(crate) async fn new(world: World) -> Self {
        if let Some(kcp) = world.kcp() {
            kcp.set_garbage_collection(false);
        }
        let site = |index, version| {
            let space = world.workspace(index);
            Site::new(space, world.group(), version, world.namespace())
        };
        let (one, two) = tokio::join!(site(0, "v1"), site(1, "v2"));
        Self { world, one, two }
    }

    /// Both sites are the same, on the last shard.
    pub(crate) async fn in_one_new_workspace(world: World) -> Self {
        let space = world.new_workspace_on(1).await;
        let one = Site::new(&space, world.group(), "v1", world.namespace()).await;
        let two = one.clone();
        Self { world, one, two }
    }

    pub(crate) fn client(&self, builder: ClientBuilder) -> Client {
        let mut client = builder.config(self.world.config()).unwrap();
        if self.world.real_kcp().is_some() && self.world.shard_count() == 2 {
            client = client.with_source(Source::shards()).unwrap();
        }
        client.with_cluster_filter(only([&self.one.space, &self.two.space]))
    }

    pub(crate) fn collector(&self) -> Collector {
        collector(&self.client(Client::builder()))
    }

    pub(crate) fn start(&self) -> Running {
        Running::new(self.collector())
    }
}

pub(crate) fn collector(client: &Client) -> Collector {
    Collector::new(client).recheck_interval(Duration::from_secs(2))
}

/// Dropping it stops the collector wherever it is.
pub(crate) struct Running {
    pub(crate) holds: Holds,
    _task: AbortOnDropHandle<()>,
}

impl Running {
    pub(crate) fn new(collector: Collector) -> Self {
        let holds = collector.holds();
        let task = tokio::spawn(async { collector.run().await.unwrap() });
        Self {
            holds,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Waits for a hold whose reason has `words`, and checks that the object is still there.
    pub(crate) async fn holds(&self, thing: &Thing, kind: HoldKind, words: &str) -> Hold {
        let what = format!("{kind:?} with {words:?} on {}", thing.path);
        let hold = eventually(&what, async || {
            self.holds.list().into_iter().find(|hold| {
                thing.has_key(hold.key()) && hold.kind() == kind && hold.reason().contains(words)
            })
        })
        .await;
        thing.exists().await;
        hold
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Widget,
    ConfigMap,
    Secret,
    ClusterRole,
}

/// One namespace of one cluster.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) space: Space,
    pub(crate) group: String,
    pub(crate) version: &'static str,
    pub(crate) namespace: String,
}

impl Site {
    pub(crate) async fn new(space: &Space, group: &str, version: &'static str, ns: &str) -> Self {
        space.install(widget_crd(group, version, &[version])).await;
        Self {
            space: space.clone(),
            group: group.to_owned(),
            version,
            namespace: ns.to_owned(),
        }
    }

    /// A new namespace of the same cluster.
    pub(crate) async fn next_door(&self) -> Self {
        let namespace = format!("{}-b", self.namespace);
        self.space.create_namespace(&namespace).await;
        Self {
            namespace,
            ..self.clone()
        }
    }

    /// The `apiVersion` and the path of the collection.
    pub(crate) fn collection(&self, kind: Kind) -> (String, String) {
        let (widgets, rbac) = (
            format!("{}/{}", self.group, self.version),
            "rbac.authorization.k8s.io/v1",
        );
        let within = format!("namespaces/{}", self.namespace);
        match kind {
            Kind::Widget => (widgets.clone(), format!("/apis/{widgets}/{within}/widgets")),
            Kind::ConfigMap => ("v1".into(), format!("/api/v1/{within}/configmaps")),
            Kind::Secret => ("v1".into(), format!("/api/v1/{within}/secrets")),
            Kind::ClusterRole => (rbac.into(), format!("/apis/{rbac}/clusterroles")),
        }
    }

    pub(crate) async fn make(&self, kind: Kind, name: &str, mut metadata: Value) -> Thing {
        metadata["name"] = match kind {
            Kind::ClusterRole => format!("{}-{name}", self.namespace).into(),
            _ => name.into(),
        };
        let (api_version, path) = self.collection(kind);
        let kind = format!("{kind:?}");
        let body = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        Thing::create(&self.space, &path, body).await
    }

    pub(crate) async fn widget(&self, name: &str, owners: &[Value]) -> Thing {
        let metadata = json!({"ownerReferences": owners});
        self.make(Kind::Widget, name, metadata).await
    }

    pub(crate) async fn map(&self, name: &str, owners: &[Value]) -> Thing {
        let metadata = json!({"ownerReferences": owners});
        self.make(Kind::ConfigMap, name, metadata).await
    }

    pub(crate) async fn pinned(&self, name: &str, owners: &[Value]) -> Thing {
        let metadata = json!({"ownerReferences": owners, "finalizers": [PIN]});
        self.make(Kind::Widget, name, metadata).await
    }

    /// Waits until the collector has dealt with garbage that is newer than everything so far.
    pub(crate) async fn barrier(&self) {
        for kind in [Kind::Widget, Kind::ConfigMap] {
            let metadata = json!({"ownerReferences": [dangling()]});
            self.make(kind, &unique("m"), metadata).await.goes().await;
        }
    }
}

/// A reference to an owner that never was.
pub(crate) fn dangling() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "never", "uid": "never"})
}

/// An object as it was created.
#[derive(Clone)]
pub(crate) struct Thing {
    pub(crate) space: Space,
    pub(crate) path: String,
    pub(crate) json: Value,
}

impl Thing {
    pub(crate) async fn create(space: &Space, collection: &str, body: Value) -> Self {
        let json = space.create(collection, body).await;
        let name = json["metadata"]["name"].as_str().unwrap();
        let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        Self {
            path: format!("{collection}/{name}").replace("%2D", "-"),
            space: space.clone(),
            json,
        }
    }

    pub(crate) fn uid(&self) -> &str {
        self.json["metadata"]["uid"].as_str().unwrap()
    }

    pub(crate) fn has_key(&self, key: &kcp_kube::Key) -> bool {
        let metadata = &self.json["metadata"];
        (key.cluster().is_implicit() || *key.cluster() == self.space.cluster())
            && metadata["name"] == key.name()
            && metadata["namespace"].as_str() == key.namespace()
    }

    pub(crate) fn reference(&self) -> Value {
        json!({
            "apiVersion": self.json["apiVersion"], "kind": self.json["kind"],
            "name": self.json["metadata"]["name"], "uid": self.uid(),
        })
    }

    pub(crate) fn blocking(&self) -> Value {
        let mut reference = self.reference();
        reference["blockOwnerDeletion"] = true.into();
        reference
    }

    pub(crate) async fn edit(&self, metadata: Value) {
        let patch = json!({"metadata": metadata});
        self.space.merge(&self.path, patch).await;
    }

    pub(crate) async fn set_owners(&self, owners: &[Value]) {
        self.edit(json!({"ownerReferences": owners})).await;
    }

    pub(crate) async fn unpin(&self) {
        self.edit(json!({"finalizers": null})).await;
    }

    /// `policy` is `Background`, `Foreground` or `Orphan`.
    pub(crate) async fn delete(&self, policy: &str) {
        let options =
            json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": policy});
        let reply = self.space.raw("DELETE", &self.path, JSON, options).await;
        assert!(reply.status < 300 || reply.status == 404, "{reply:?}");
    }

    pub(crate) async fn metadata(&self) -> Option<Value> {
        Some(self.space.get(&self.path).await?["metadata"].take())
    }

    pub(crate) async fn exists(&self) -> Value {
        let metadata = self.metadata().await;
        metadata.unwrap_or_else(|| panic!("{} was deleted", self.path))
    }

    pub(crate) async fn is_untouched(&self) {
        assert_eq!(self.exists().await, self.json["metadata"]);
    }

    pub(crate) async fn goes(&self) {
        let what = format!("{} to go", self.path);
        eventually(&what, async || {
            self.metadata().await.is_none().then_some(())
        })
        .await;
    }

    pub(crate) async fn comes_to(&self, what: &str, check: impl Fn(&Value) -> bool) {
        let what = format!("{}: {what}", self.path);
        eventually(&what, async || check(&self.exists().await).then_some(())).await;
    }

    /// Waits until it has just these references, and is not being deleted.
    pub(crate) async fn is_left_with(&self, owners: &[Value]) {
        self.comes_to(&format!("the owners {owners:?}"), |metadata| {
            assert!(metadata["deletionTimestamp"].is_null(), "{metadata}");
            crate::support::elements(&metadata["ownerReferences"]) == owners
        })
        .await;
    }
}
