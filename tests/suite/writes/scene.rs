//! A world with widgets in it, and a client.

use crate::support::{Fault, Request, World, eventually, widget_crd};
use kcp_kube::{Client, Error, Object, Outcome, Result, RouteReason, Written};
use serde_json::{Value, json};
use std::{borrow::Cow, fmt::Debug, ops::Deref};

pub(crate) const ANNOTATION: &str = "kcp.io/original-api-version";

pub(crate) struct Scene {
    world: World,
    pub(crate) client: Client,
}

impl Deref for Scene {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Scene {
    pub(crate) fn new(world: World) -> Self {
        let client = Client::from_config(world.config()).unwrap();
        Self { world, client }
    }

    /// Workspace 0 serves widgets at `v1` and holds the one returned, `a`.
    pub(crate) async fn with_widget(world: World) -> (Self, Object) {
        let scene = Self::new(world);
        scene.serve(0, "v1", &["v1"]).await;
        let widget = scene.add(0, "v1", "a").await;
        scene.client.route(&widget).await.unwrap();
        scene.clear_requests();
        (scene, widget)
    }

    pub(crate) async fn serve(&self, workspace: usize, storage: &str, served: &[&str]) {
        let crd = widget_crd(self.group(), storage, served);
        self.workspace(workspace).install(crd).await;
    }

    pub(crate) fn api_version(&self, version: &str) -> String {
        format!("{}/{version}", self.group())
    }

    pub(crate) fn collection(&self, version: &str) -> String {
        format!(
            "/apis/{}/{version}/namespaces/default/widgets",
            self.group()
        )
    }

    pub(crate) fn path(&self, version: &str, name: &str) -> String {
        format!("{}/{name}", self.collection(version))
    }

    pub(crate) fn widget(&self, version: &str, name: &str) -> Value {
        json!({
            "apiVersion": self.api_version(version), "kind": "Widget",
            "metadata": {"namespace": "default", "name": name, "labels": {"expired": "true"}},
            "spec": {"size": 1, "color": "red"},
        })
    }

    /// Creates a widget, and returns it as a wildcard informer shows it.
    pub(crate) async fn add(&self, workspace: usize, version: &str, name: &str) -> Object {
        let (space, widget) = (self.workspace(workspace), self.widget(version, name));
        space.create(&self.collection(version), widget).await;
        // On kcp the first write after a create counts as a change, even if it is none.
        let stored = space.merge(&self.path(version, name), json!({})).await;
        self.observe(&self.widgets(), &stored).await
    }

    /// The object `stored` as a wildcard informer on `resource` shows it.
    pub(crate) async fn observe(&self, resource: &str, stored: &Value) -> Object {
        let client = Client::from_config(self.config()).unwrap();
        observe(&client, resource, stored).await
    }

    /// The widget `a` of workspace 0, at `v1`.
    pub(crate) async fn stored(&self) -> Option<Value> {
        self.workspace(0).get(&self.path("v1", "a")).await
    }

    /// Somebody else changes that widget.
    pub(crate) async fn meddle(&self, patch: Value) -> Value {
        self.workspace(0).merge(&self.path("v1", "a"), patch).await
    }

    /// As [`World::requests`], without those of informers.
    pub(crate) fn requests(&self) -> Vec<Request> {
        let mut requests = self.world.requests();
        requests.retain(|request| !is_from_informer(request));
        requests
    }

    /// Each request about widgets themselves since the log was cleared: `GET v1 200`.
    pub(crate) fn calls(&self) -> Vec<String> {
        let call = |request: &Request| {
            let (_, rest) = request
                .path
                .split_once(&format!("/apis/{}/", self.group()))?;
            let (version, _) = rest.split_once('/')?;
            Some(format!("{} {version} {}", request.method, request.status))
        };
        self.requests().iter().filter_map(call).collect()
    }

    /// How often a workspace has been asked for the group's versions.
    pub(crate) fn discoveries(&self) -> usize {
        let suffix = format!("/apis/{}", self.group());
        let is_one = |r: &&Request| r.path.ends_with(&suffix);
        self.requests().iter().filter(is_one).count()
    }

    pub(crate) fn break_discovery(&self, fault: Fault) {
        let is_discovery = |request: &Request| !request.path.contains("/widgets");
        self.tap()
            .inject(move |request| is_discovery(request).then(|| fault.clone()));
    }

    /// The next `times` requests with this method meet `fault`, unless an informer sent them.
    pub(crate) fn strike(&self, method: &'static str, fault: Fault, mut times: usize) {
        self.clear_requests();
        self.tap().inject(move |request| {
            (request.method == method && !is_from_informer(request)).then_some(())?;
            times = times.checked_sub(1)?;
            Some(fault.clone())
        });
    }

    pub(crate) async fn route(&self, object: &Object) -> (String, RouteReason) {
        let route = self.client.route(object).await.unwrap();
        (route.version().to_owned(), route.reason())
    }

    /// Adds one to `spec.size`, which shows how often an update was applied.
    pub(crate) fn grow(&self, widget: &Object) -> kcp_kube::Update<'static> {
        self.client.update(widget, |json, _| {
            json["spec"]["size"] = (json["spec"]["size"].as_i64().unwrap() + 1).into();
            Ok(())
        })
    }
}

/// A dropped informer's requests may still arrive: its watch, and on a wildcard also its reads of
/// the shard's CRDs.
fn is_from_informer(request: &Request) -> bool {
    request.is_watch() || request.path.contains("/clusters/*")
}

/// To count or fail requests after this, use a [`Scene`]: it leaves the informer's out.
pub(crate) async fn observe(client: &Client, resource: &str, stored: &Value) -> Object {
    let informer = client.informer(resource).start().unwrap();
    let metadata = &stored["metadata"];
    let is_it = |o: &Object| {
        metadata["uid"] == o.uid() && metadata["resourceVersion"] == o.resource_version()
    };
    let find = async || informer.store().list().into_iter().find(is_it);
    eventually("the informer to show the object", find).await
}

pub(crate) async fn outcome(write: impl IntoFuture<Output = Result<Written>>) -> Outcome {
    write.await.unwrap().outcome()
}

pub(crate) async fn failure<T: Debug>(call: impl IntoFuture<Output = Result<T>>) -> Error {
    call.await.unwrap_err()
}

/// Runs another's write from within an edit, so between the GET and the PUT.
pub(crate) fn meanwhile<T>(step: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(step))
}

/// A user's type for `widgets.v1.typed.example.io` that knows only `spec.size`.
#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub(crate) struct Narrow {
    pub(crate) metadata: kube::core::ObjectMeta,
    pub(crate) spec: NarrowSpec,
}

#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub(crate) struct NarrowSpec {
    pub(crate) size: i64,
}

impl kube::Resource for Narrow {
    type DynamicType = ();
    type Scope = kube::core::NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Widget".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "typed.example.io".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "widgets".into()
    }

    fn meta(&self) -> &kube::core::ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
        &mut self.metadata
    }
}
