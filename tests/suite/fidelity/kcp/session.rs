//! Sends a script's requests and writes them down with their answers.
//!
//! A script spells what differs from run to run as placeholders: `<group>`, `<top>` for the path of the workspace
//! that holds its own, and `<name>` for the logical cluster of its workspace `name`.

use std::cell::RefCell;
use std::fmt::Write;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use kcp_kube::testing::{Crd, ExportSpec, Kcp, RealKcp};
use serde_json::{Value, json};

use super::normalize::{Aliases, answer};
use crate::fidelity::probe::{ITEM, LIST};
use crate::support::{APPLY, JSON, MERGE_PATCH, Reply, Space, elements, eventually, text, unique};

pub(super) const WORKSPACES: &str = "apis/tenancy.kcp.io/v1alpha1/workspaces";
pub(super) const APIS: &str = "apis/apis.kcp.io/v1alpha2";
pub(super) const OLD_APIS: &str = "apis/apis.kcp.io/v1alpha1";
pub(super) const CRDS: &str = "apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(super) const MAPS: &str = "api/v1/namespaces/default/configmaps";
pub(super) const WIDGETS: &str = "apis/<group>/v1/namespaces/default/widgets";

pub(super) struct Server {
    shard_admin: Space,
    workspace_admin: Space,
    /// The embedded server needs no time, only a few requests.
    attempts: usize,
}

impl Server {
    pub(super) fn embedded(kcp: &Kcp) -> Self {
        Self {
            shard_admin: Space::new(kcp.config()),
            workspace_admin: Space::new(kcp.workspace_admin_config()),
            attempts: 5,
        }
    }

    pub(super) fn real(kcp: &RealKcp) -> Self {
        Self {
            shard_admin: Space::new(kcp.config()),
            workspace_admin: Space::new(kcp.workspace_admin_config()),
            attempts: usize::MAX,
        }
    }

    pub(super) async fn version(&self) -> Value {
        self.shard_admin.read("/version", JSON).await.ok()
    }
}

pub(super) struct Session<'a> {
    server: &'a Server,
    top: String,
    aliases: RefCell<Aliases>,
    lines: RefCell<String>,
}

pub(super) fn widgets() -> Crd {
    Crd::new("<group>", "widgets", "Widget").status()
}

pub(super) fn widget(version: &str, name: &str) -> Value {
    json!({"apiVersion": format!("<group>/{version}"), "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 1}})
}

pub(super) fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub(super) fn finalizers(names: &[&str]) -> Value {
    json!({"metadata": {"finalizers": names}})
}

pub(super) fn binding(export: &str, claims: Value) -> Value {
    let reference = json!({"export": {"path": "<top>:provider", "name": export}});
    json!({
        "apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIBinding", "metadata": {"name": export},
        "spec": {"reference": reference, "permissionClaims": claims},
    })
}

pub(super) fn workspace(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "Workspace", "metadata": {"name": name}, "spec": spec})
}

impl<'a> Session<'a> {
    pub(super) async fn open(server: &'a Server) -> Self {
        let session = Self {
            server,
            top: unique("fidelity-"),
            aliases: RefCell::default(),
            lines: RefCell::default(),
        };
        let url = server.shard_admin.config().cluster_url.to_string();
        session.alias("url", url.trim_end_matches('/'));
        session.alias("top", &format!("root:{}", session.top));
        session.alias("group", &(unique("g") + ".example.io"));
        session.create_in("root", &session.top, "parent").await;
        session
    }

    pub(super) async fn close(self) -> String {
        let top = format!("/clusters/root/{WORKSPACES}/{}", self.top);
        self.delete(top).unrecorded().await;
        self.lines.take()
    }

    pub(super) fn alias(&self, name: &str, value: &str) {
        self.aliases.borrow_mut().add(name, value);
    }

    async fn create_in(&self, parent: &str, name: &str, alias: &str) {
        let workspaces = format!("/clusters/{parent}/{WORKSPACES}");
        let spec = json!({"type": {"name": "universal", "path": "root"}});
        self.post(&workspaces, workspace(name, spec)).setup().await;
        let ready = self
            .get(format!("{workspaces}/{name}"))
            .phase("Ready")
            .unrecorded()
            .await;
        self.alias(alias, text(&ready["spec"]["cluster"]));
        self.get(format!("/clusters/<{alias}>/{MAPS}/kube-root-ca.crt"))
            .setup()
            .await;
    }

    pub(super) async fn workspaces(&self, names: &[&str]) {
        let each = names
            .iter()
            .map(|name| self.create_in("<parent>", name, name));
        futures_util::future::join_all(each).await;
    }

    pub(super) async fn install(&self, cluster: &str, crd: Crd) {
        let crd = crd.to_json();
        let plural = text(&crd["spec"]["names"]["plural"]);
        self.post(format!("/clusters/<{cluster}>/{CRDS}"), crd.clone())
            .setup()
            .await;
        self.get(format!("/clusters/<{cluster}>/apis/<group>/v1/{plural}"))
            .setup()
            .await;
    }

    /// Exports from the workspace `provider`. The identity hash becomes `<name-identity>`.
    pub(super) async fn export(&self, spec: ExportSpec) {
        let mut objects = spec.to_json();
        let export = objects.pop().unwrap();
        let name = text(&export["metadata"]["name"]).to_owned();
        for schema in objects {
            self.post(
                format!("/clusters/<provider>/{OLD_APIS}/apiresourceschemas"),
                schema,
            )
            .setup()
            .await;
        }
        let exports = format!("/clusters/<provider>/{APIS}/apiexports");
        self.post(&exports, export).setup().await;
        let export = self.get(format!("{exports}/{name}"));
        let export = export
            .until(|_, export| export["status"]["identityHash"].is_string())
            .unrecorded()
            .await;
        self.alias(
            &format!("{name}-identity"),
            text(&export["status"]["identityHash"]),
        );
    }

    /// Binds an export of the workspace `provider`, and waits until the resource of the same name is served.
    pub(super) async fn bind(&self, cluster: &str, export: &str, claims: Value) {
        let bindings = format!("/clusters/<{cluster}>/{APIS}/apibindings");
        self.post(bindings, binding(export, claims)).setup().await;
        self.get(format!("/clusters/<{cluster}>/apis/<group>/v1/{export}"))
            .setup()
            .await;
    }

    fn ask(
        &self,
        method: &'static str,
        path: impl Into<String>,
        media: &'static str,
        body: Value,
    ) -> Ask<'_> {
        Ask {
            session: self,
            method,
            path: path.into(),
            media,
            body,
            shard_admin: false,
            fields: "",
            recorded: true,
            before: None,
            until: None,
        }
    }

    pub(super) fn get(&self, path: impl Into<String>) -> Ask<'_> {
        self.ask("GET", path, JSON, Value::Null)
    }

    /// A streaming list that ends after two seconds.
    pub(super) fn stream(&self, path: impl Into<String>, selector: &str) -> Ask<'_> {
        let query = "watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
        self.get(format!(
            "{}?{query}&timeoutSeconds=2{selector}",
            path.into()
        ))
    }

    pub(super) fn post(&self, path: impl Into<String>, body: Value) -> Ask<'_> {
        self.ask("POST", path, JSON, body)
    }

    pub(super) fn put(&self, path: impl Into<String>, body: Value) -> Ask<'_> {
        self.ask("PUT", path, JSON, body)
    }

    pub(super) fn merge(&self, path: impl Into<String>, body: Value) -> Ask<'_> {
        self.ask("PATCH", path, MERGE_PATCH, body)
    }

    pub(super) fn apply(&self, path: impl Into<String>, body: Value) -> Ask<'_> {
        self.ask("PATCH", path, APPLY, body)
    }

    pub(super) fn delete(&self, path: impl Into<String>) -> Ask<'_> {
        self.ask("DELETE", path, JSON, Value::Null)
    }
}

type Condition<'a> = Box<dyn Fn(u16, &Value) -> bool + 'a>;

/// A request, sent as the admin of all workspaces when it is awaited. It gives the reply's JSON.
#[must_use]
pub(super) struct Ask<'a> {
    session: &'a Session<'a>,
    method: &'static str,
    path: String,
    /// What a GET accepts, or else the body's type.
    media: &'static str,
    body: Value,
    shard_admin: bool,
    fields: &'static str,
    recorded: bool,
    before: Option<Value>,
    until: Option<Condition<'a>>,
}

impl<'a> Ask<'a> {
    pub(super) fn by_shard_admin(self) -> Self {
        Self {
            shard_admin: true,
            ..self
        }
    }

    pub(super) fn metadata(self) -> Self {
        let is_list = !self.path.contains("watch=true");
        Self {
            media: if is_list { LIST } else { ITEM },
            ..self
        }
    }

    pub(super) fn object_metadata(self) -> Self {
        Self {
            media: ITEM,
            ..self
        }
    }

    /// Keeps only these fields of the object, or of each item, such as `"metadata/name status/phase"`.
    pub(super) fn only(self, fields: &'static str) -> Self {
        Self { fields, ..self }
    }

    pub(super) fn names(self) -> Self {
        self.only("metadata/namespace metadata/name")
    }

    /// Also records whether the resourceVersion is still that of `before`.
    pub(super) fn since(self, before: &Value) -> Self {
        Self {
            before: Some(before["metadata"]["resourceVersion"].clone()),
            ..self
        }
    }

    /// Repeats the request until kcp's controllers have caught up, and records the last answer.
    pub(super) fn until(self, holds: impl Fn(u16, &Value) -> bool + 'a) -> Self {
        Self {
            until: Some(Box::new(holds)),
            ..self
        }
    }

    pub(super) fn code(self, wanted: u16) -> Self {
        self.until(move |code, _| code == wanted)
    }

    pub(super) fn phase(self, phase: &'static str) -> Self {
        self.until(move |_, object| object["status"]["phase"] == phase)
    }

    pub(super) fn count(self, count: usize) -> Self {
        self.until(move |code, list| code == 200 && elements(&list["items"]).len() == count)
    }

    pub(super) fn unrecorded(self) -> Self {
        Self {
            recorded: false,
            ..self
        }
    }

    /// Unrecorded, and repeated until it succeeds.
    pub(super) fn setup(self) -> Self {
        self.until(|code, _| code < 300).unrecorded()
    }

    async fn send(&self) -> kube::Result<Reply> {
        let Session {
            server, aliases, ..
        } = self.session;
        let user = if self.shard_admin {
            &server.shard_admin
        } else {
            &server.workspace_admin
        };
        let header = if self.method == "GET" {
            "accept"
        } else {
            "content-type"
        };
        let headers = [(header, self.media), ("user-agent", "fidelity")];
        let (path, body) = {
            let aliases = aliases.borrow();
            (
                aliases.expand(&self.path),
                aliases.expand(&self.body_text()),
            )
        };
        user.try_send(self.method, &path, &headers, body).await
    }

    fn body_text(&self) -> String {
        if self.body.is_null() {
            String::new()
        } else {
            self.body.to_string()
        }
    }

    async fn run(self) -> Value {
        let (session, mut attempts) = (self.session, self.session.server.attempts);
        let reply = eventually(&format!("{} {}", self.method, self.path), async || {
            // kcp breaks off the requests that are under way in a workspace when its deletion starts.
            let reply = self.send().await.ok()?;
            attempts -= 1;
            let settled = match &self.until {
                Some(holds) => holds(reply.status, &reply.json()),
                // kcp answers 429 while it fills the cache of a new resource, and 504 when it breaks off.
                None => !matches!(reply.status, 429 | 504),
            };
            (settled || attempts == 0).then_some(reply)
        })
        .await;
        if self.recorded {
            let user = if self.shard_admin {
                "shard-admin"
            } else {
                "kcp-admin"
            };
            let note = match self.media {
                LIST | ITEM => " (metadata)",
                APPLY => " (apply)",
                _ => "",
            };
            let request = format!(
                "{user} {} {}{note} {}",
                self.method,
                self.path,
                self.body_text()
            );
            let mut answer = answer(&reply, self.fields, &session.aliases.borrow());
            if let Some(before) = &self.before {
                let same = *before == reply.json()["metadata"]["resourceVersion"];
                answer += if same {
                    " (same resourceVersion)"
                } else {
                    " (new resourceVersion)"
                };
            }
            writeln!(
                session.lines.borrow_mut(),
                "{}\n  {answer}",
                request.trim_end()
            )
            .unwrap();
        }
        reply.json()
    }
}

impl<'a> IntoFuture for Ask<'a> {
    type Output = Value;
    type IntoFuture = LocalBoxFuture<'a, Value>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed_local()
    }
}
