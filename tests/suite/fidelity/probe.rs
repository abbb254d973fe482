//! Records what two servers answer, and compares them.

use std::cell::RefCell;
use std::fmt::Display;

use kcp_kube::testing::Kcp;
use serde_json::{Value, json};

use crate::support::{Bare, JSON, MERGE_PATCH, Reply, Space, World, elements, text, widget_crd};

pub(crate) const LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
pub(crate) const ITEM: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// One server, with the widgets installed at `v1` and `v2`, and a record of what it answered.
pub(crate) struct Probe {
    pub(crate) space: Space,
    pub(crate) group: String,
    pub(crate) namespace: String,
    /// The collections in the namespace.
    pub(crate) widgets: String,
    pub(crate) maps: String,
    replies: RefCell<Vec<(String, Value)>>,
    surprises: RefCell<Vec<String>>,
}

impl Probe {
    async fn new(space: &Space, world: &World) -> Self {
        let (group, namespace) = (world.group(), world.namespace());
        space.install(widget_crd(group, "v1", &["v1", "v2"])).await;
        Self {
            space: space.clone(),
            group: group.to_owned(),
            namespace: namespace.to_owned(),
            widgets: format!("/apis/{group}/v1/namespaces/{namespace}/widgets"),
            maps: format!("/api/v1/namespaces/{namespace}/configmaps"),
            replies: RefCell::default(),
            surprises: RefCell::default(),
        }
    }

    #[track_caller]
    pub(crate) fn fact(&self, actual: impl serde::Serialize, expected: impl serde::Serialize) {
        let (actual, expected) = (json!(actual), json!(expected));
        if actual != expected {
            let place = std::panic::Location::caller();
            let surprise = format!("{place}: expected {expected}, got {actual}");
            self.surprises.borrow_mut().push(surprise);
        }
    }

    fn record(&self, expected: u16, request: String, reply: Reply) -> Reply {
        if reply.status != expected {
            let Reply { status, body, .. } = &reply;
            let surprise = format!("{request}: expected {expected}, got {status} {body}");
            self.surprises.borrow_mut().push(surprise);
        }
        self.replies.borrow_mut().push((request, summary(&reply)));
        reply
    }

    pub(crate) async fn send(
        &self,
        status: u16,
        method: &str,
        path: &str,
        kind: &str,
        body: impl Display,
    ) -> Reply {
        let request = format!("{method} {path} {body}");
        self.record(
            status,
            request,
            self.space.raw(method, path, kind, body).await,
        )
    }

    pub(crate) async fn read(&self, status: u16, path: &str, accept: &str) -> Reply {
        let request = format!("GET {path} ({accept})");
        self.record(status, request, self.space.read(path, accept).await)
    }

    pub(crate) async fn get(&self, status: u16, path: &str) -> Value {
        self.read(status, path, JSON).await.json()
    }

    pub(crate) async fn post(&self, status: u16, path: &str, body: &Value) -> Value {
        self.send(status, "POST", path, JSON, body).await.json()
    }

    pub(crate) async fn put(&self, status: u16, path: &str, body: &Value) -> Value {
        self.send(status, "PUT", path, JSON, body).await.json()
    }

    pub(crate) async fn patch(&self, status: u16, path: &str, kind: &str, body: Value) -> Value {
        self.send(status, "PATCH", path, kind, body).await.json()
    }

    pub(crate) async fn merge(&self, status: u16, path: &str, body: Value) -> Value {
        self.patch(status, path, MERGE_PATCH, body).await
    }

    pub(crate) async fn delete(&self, status: u16, path: &str, options: Value) -> Value {
        self.send(status, "DELETE", path, JSON, options)
            .await
            .json()
    }

    /// The names in a list.
    pub(crate) async fn names(&self, path: &str) -> Vec<Value> {
        each(&self.get(200, path).await["items"], "/metadata/name")
    }

    pub(crate) fn widget(&self, name: &str, fields: Value) -> Value {
        let api_version = format!("{}/v1", self.group);
        let widget =
            json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}});
        with(&widget, fields)
    }

    /// Creates a widget of size 1, and returns its path and itself.
    pub(crate) async fn create(&self, name: &str, metadata: Value) -> (String, Value) {
        let widget = self.widget(name, json!({"spec": {"size": 1}}));
        let widget = with(&widget, json!({"metadata": metadata}));
        let created = self.post(201, &self.widgets, &widget).await;
        (format!("{}/{name}", self.widgets), created)
    }
}

/// What both servers have to agree on. Messages and UIDs may differ.
fn summary(reply: &Reply) -> Value {
    let body = reply.json();
    let mut summary = json!({
        "status": reply.status,
        "media": reply.header("content-type").split(';').next(),
        "kind": body["kind"],
    });
    if body["kind"] == "Status" {
        let details = &body["details"];
        let cause = |cause: &Value| format!("{} {}", text(&cause["reason"]), text(&cause["field"]));
        let mut causes: Vec<_> = elements(&details["causes"]).iter().map(cause).collect();
        // A real server validates metadata twice, and so gives each such cause twice.
        causes.dedup();
        summary["reason"] = body["reason"].clone();
        summary["details"] = json!({
            "name": details["name"], "group": details["group"], "kind": details["kind"],
            "has uid": details["uid"].is_string(),
            "causes": causes,
        });
    }
    summary
}

pub(crate) fn with(object: &Value, patch: Value) -> Value {
    let mut object = object.clone();
    json_patch::merge(&mut object, &patch);
    object
}

pub(crate) fn each(array: &Value, pointer: &str) -> Vec<Value> {
    let pick = |item: &Value| item.pointer(pointer).cloned().unwrap_or_default();
    elements(array).iter().map(pick).collect()
}

pub(crate) fn version(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}

/// Makes the requests to both servers, and fails with every surprise and every difference.
pub(crate) async fn compare(requests: impl AsyncFn(&Probe)) {
    // The lenient server is the one that is like a bare kube-apiserver. The world only lends its names.
    let (world, kcp) = (World::empty_embedded().await, Kcp::start().await.unwrap());
    let team = kcp.create_workspace("team").unwrap();
    team.create_namespace(world.namespace()).unwrap();
    let embedded = Probe::new(&Space::new(team.config()), &world).await;
    let mut problems = Vec::new();
    let mut real_replies = Vec::new();
    if let Some(bare) = Bare::shared().await {
        bare.create_namespace(world.namespace()).await;
        let real = Probe::new(&bare, &world).await;
        requests(&real).await;
        problems.extend(real.surprises.take().iter().map(|s| format!("real: {s}")));
        real_replies = real.replies.take();
    }
    requests(&embedded).await;
    problems.extend(
        embedded
            .surprises
            .take()
            .iter()
            .map(|s| format!("embedded: {s}")),
    );
    for ((request, real), (_, embedded)) in real_replies.iter().zip(embedded.replies.take()) {
        if *real != embedded {
            problems.push(format!(
                "{request}\n  real:     {real}\n  embedded: {embedded}"
            ));
        }
    }
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}
