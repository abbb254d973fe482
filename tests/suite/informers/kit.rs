//! What these tests share.

use std::time::Duration;

use kcp_kube::testing::{Crd, Kcp, LoggedRequest, Verb, Workspace};
use kcp_kube::{Client, ClientBuilder, Informer, Item, WatchOptions};
use serde_json::{Value, json};

use crate::informers::replay::{Replay, Snapshot, snapshot, snapshot_of_json};
use crate::support::{DEADLINE, holds_within};

pub(crate) const WIDGETS: &str = "widgets.example.io";
pub(crate) const NOTHING: [&str; 0] = [];

pub(crate) fn widgets() -> Crd {
    Crd::new("example.io", "widgets", "Widget")
}

pub(crate) fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": name}})
}

pub(crate) fn add(workspace: &Workspace, name: &str) -> Value {
    workspace.create(widget(name)).unwrap()
}

pub(crate) fn label(workspace: &Workspace, name: &str, labels: Value) {
    let patch = json!({"metadata": {"labels": labels}});
    workspace.patch(WIDGETS, name, patch).unwrap();
}

/// Changes a widget, differently each time.
pub(crate) fn touch(workspace: &Workspace, name: &str) {
    let seen = workspace.get(WIDGETS, name).unwrap();
    label(
        workspace,
        name,
        json!({"was": seen["metadata"]["resourceVersion"]}),
    );
}

/// What the server holds.
pub(crate) fn truth<'a>(
    workspaces: impl IntoIterator<Item = &'a Workspace>,
    resource: &str,
) -> Snapshot {
    let of = |workspace: &Workspace| {
        let objects = workspace.list(resource).unwrap_or_default();
        snapshot_of_json(resource, workspace.cluster(), &objects)
    };
    workspaces.into_iter().flat_map(of).collect()
}

pub(crate) fn held<T: Item>(informer: &Informer<T>) -> Snapshot {
    snapshot(informer.store().list())
}

pub(crate) fn names<T: Item>(objects: Vec<T>) -> Vec<String> {
    sorted(
        objects
            .iter()
            .map(|item| item.as_ref().name().to_owned())
            .collect(),
    )
}

pub(crate) fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

pub(crate) fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Waits for `holds`. A short limit belongs in a test on paused time only.
pub(crate) async fn within(limit: Duration, what: &str, holds: impl FnMut() -> bool) {
    assert!(
        holds_within(limit, holds).await,
        "not within {limit:?}: {what}"
    );
}

pub(crate) async fn until(what: &str, holds: impl FnMut() -> bool) {
    within(DEADLINE, what, holds).await;
}

/// Waits until the informer is synced and holds exactly `expected`.
pub(crate) async fn converged<T: Item>(informer: &Informer<T>, expected: Snapshot) {
    let is_there = || informer.status().state().is_synced() && held(informer) == expected;
    holds_within(DEADLINE, is_there).await;
    let status = informer.status();
    assert_eq!(held(informer), expected, "{}", status.state());
    assert!(status.state().is_synced(), "{}", status.state());
}

/// For tests on sockets, and so on the real clock.
pub(crate) fn brisk() -> WatchOptions {
    WatchOptions::default().backoff(Duration::from_millis(20), Duration::from_millis(200))
}

pub(crate) fn paged() -> WatchOptions {
    WatchOptions::default().streaming_lists(false)
}

/// An embedded kcp whose two workspaces serve widgets. Its clients use no socket, so that time
/// can be paused.
pub(crate) struct Rig {
    pub(crate) kcp: Kcp,
    pub(crate) one: Workspace,
    pub(crate) two: Workspace,
}

impl Rig {
    pub(crate) async fn without_widgets() -> Self {
        let kcp = Kcp::start_strict().await.unwrap();
        let [one, two] = ["one", "two"].map(|name| kcp.create_workspace(name).unwrap());
        Self { kcp, one, two }
    }

    pub(crate) async fn start() -> Self {
        let rig = Self::without_widgets().await;
        rig.one.install(widgets()).unwrap();
        rig.two.install(widgets()).unwrap();
        rig
    }

    pub(crate) fn client(&self) -> Client {
        self.build(Client::builder())
    }

    pub(crate) fn client_with(&self, options: WatchOptions) -> Client {
        self.build(Client::builder().watch_options(options))
    }

    pub(crate) fn build(&self, builder: ClientBuilder) -> Client {
        builder.kube_client(self.kcp.kube_client()).unwrap()
    }

    /// A synced informer of widgets with an open watch, a subscriber that has caught up, and an
    /// empty request log.
    pub(crate) async fn follow(&self, client: &Client) -> (Informer, Replay) {
        let informer = client.informer(WIDGETS).start().unwrap();
        informer.synced().await.unwrap();
        until("a watch", || self.kcp.open_watches_of(WIDGETS) > 0).await;
        let mut replay = Replay::new(informer.subscribe());
        replay.drain();
        self.kcp.clear_requests();
        (informer, replay)
    }

    pub(crate) async fn converge<T: Item>(&self, informer: &Informer<T>) {
        converged(informer, truth([&self.one, &self.two], WIDGETS)).await;
    }

    /// The requests for widgets with this verb.
    pub(crate) fn requests(&self, verb: Verb) -> Vec<LoggedRequest> {
        let mut requests = self.kcp.requests();
        requests.retain(|request| request.verb == verb && request.path.ends_with("/widgets"));
        requests
    }

    pub(crate) fn streaming_lists(&self) -> usize {
        let watches = self.requests(Verb::Watch).into_iter();
        watches
            .filter(|watch| watch.query.contains("sendInitialEvents"))
            .count()
    }

    /// Pages and streaming lists.
    pub(crate) fn lists(&self) -> usize {
        let lists = self.requests(Verb::List);
        // A probe reads only the resourceVersion.
        let is_probe = |list: &&LoggedRequest| list.query.split('&').any(|pair| pair == "limit=1");
        lists.len() - lists.iter().filter(is_probe).count() + self.streaming_lists()
    }
}
