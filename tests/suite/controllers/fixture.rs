use crate::support::{DEADLINE, eventually};
use kcp_kube::{
    Client, ClusterName, Key, Source,
    controller::{Action, Controller, Failure},
    testing::{Crd, Export, ExportSpec, Kcp, Shard, Workspace},
};
use parking_lot::Mutex;
use serde_json::json;
use std::sync::Arc;

pub(crate) const WIDGETS: &str = "widgets.example.io";

pub(crate) fn crd() -> Crd {
    Crd::new("example.io", "widgets", "Widget")
}

pub(crate) fn key(cluster: &str, name: &str) -> Key {
    Key::new(
        &WIDGETS.parse().unwrap(),
        &cluster.parse().unwrap(),
        Some("default"),
        name,
    )
}

pub(crate) fn name_of(workspace: &Workspace) -> ClusterName {
    workspace.cluster().parse().unwrap()
}

pub(crate) fn add_widget(workspace: &Workspace, name: &str) {
    let metadata = json!({"namespace": "default", "name": name});
    workspace
        .create(json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": metadata}))
        .unwrap();
}

pub(crate) async fn until(what: &str, check: impl Fn() -> bool) {
    eventually(what, async || check().then_some(())).await;
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future)
        .await
        .expect("in time")
}

/// What happened, in order.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    /// Returns how often this line has been noted.
    pub(crate) fn note(&self, line: impl Into<String>) -> usize {
        let line = line.into();
        self.0.lock().push(line.clone());
        self.count(&line)
    }

    pub(crate) fn done(
        &self,
        line: impl Into<String>,
    ) -> std::future::Ready<Result<Action, Failure>> {
        self.note(line);
        std::future::ready(Ok(Action::await_change()))
    }

    pub(crate) fn count(&self, line: &str) -> usize {
        self.0.lock().iter().filter(|other| *other == line).count()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub(crate) async fn sees(&self, line: &str, times: usize) {
        until(line, || self.count(line) >= times).await;
    }
}

/// An export of widgets, and its provider's client.
pub(crate) struct Provider {
    pub(crate) kcp: Kcp,
    pub(crate) export: Export,
    pub(crate) client: Client,
}

impl Provider {
    pub(crate) async fn start() -> Self {
        let kcp = Kcp::start_strict().await.unwrap();
        let home = kcp.create_workspace("provider").unwrap();
        let export = home
            .export(ExportSpec::new("widgets").resource(crd()))
            .unwrap();
        let client = connect(home.provider_config())
            .with_source(Source::endpoint_slice("widgets"))
            .unwrap();
        Self {
            kcp,
            export,
            client,
        }
    }

    /// A bound workspace with one widget of the same name.
    pub(crate) fn consumer(&self, shard: &Shard, name: &str) -> Workspace {
        let workspace = shard.create_workspace(name).unwrap();
        workspace.bind(&self.export).unwrap();
        add_widget(&workspace, name);
        workspace
    }

    pub(crate) fn controller(&self) -> Controller {
        Controller::new(self.client.informer(WIDGETS).start().unwrap())
            .clusters(self.client.clusters().unwrap())
    }
}

pub(crate) fn connect(config: kube::Config) -> Client {
    Client::from_config(config).unwrap()
}
