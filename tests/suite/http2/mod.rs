//! Many requests on few sockets, and HTTP/1.1 where HTTP/2 is not to be had.

#[cfg(unix)]
mod open_files;

use futures_util::future::try_join_all;
use kcp_kube::testing::{Crd, Kcp, Workspace};
use kcp_kube::{Client, Informer, Outcome};
use serde_json::{Value, json};

use crate::support::{Bare, Protocol, TlsFront, World, eventually, unique, widget_crd};

const WIDGETS: &str = "widgets.example.io";

fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": name}})
}

async fn serve(protocol: Protocol) -> (Kcp, Workspace, TlsFront) {
    let kcp = Kcp::start_strict().await.unwrap();
    let workspace = kcp.create_workspace("one").unwrap();
    let crd = Crd::new("example.io", "widgets", "Widget");
    workspace.install(crd).unwrap();
    workspace.create(widget("a")).unwrap();
    let front = TlsFront::new(kcp.config(), protocol);
    (kcp, workspace, front)
}

/// Informers that differ, so that each has a watch of its own.
async fn watch(client: &Client, resource: &str, count: usize) -> Vec<Informer> {
    let start = |number| {
        let informer = client.informer(resource);
        informer.labels(&*format!("!l{number}")).start().unwrap()
    };
    let informers = Vec::from_iter((0..count).map(start));
    try_join_all(informers.iter().map(Informer::synced))
        .await
        .unwrap();
    informers
}

/// Writes to the one widget, and waits until all have seen that.
async fn write_is_seen(client: &Client, informers: &[Informer]) {
    let (widget, value) = (informers[0].store().list().remove(0), unique("v"));
    let written = client.edit_metadata(&widget).label("turn", &value).await;
    assert_eq!(written.unwrap().outcome(), Outcome::Updated);
    let has_seen = |informer: &Informer| informer.store().list()[0].label("turn") == Some(&value);
    eventually("all to see the write", async || {
        informers.iter().all(has_seen).then_some(())
    })
    .await;
}

#[tokio::test]
async fn another_connection_opens_at_the_servers_limit_and_all_close_with_the_client() {
    let (_kcp, _, front) = serve(Protocol::Http2(10)).await;
    let client = Client::from_config(front.config()).unwrap();
    let informers = watch(&client, WIDGETS, 40).await;
    write_is_seen(&client, &informers).await;
    // Some more streams go to discovery and to the definitions.
    assert!((5..=7).contains(&front.accepted()), "{}", front.accepted());
    drop((client, informers));
    eventually("the sockets to close", async || {
        (front.open() == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn http1_is_the_fallback_and_an_option() {
    for (protocol, http2) in [(Protocol::Http1, true), (Protocol::Http2(100), false)] {
        let (_kcp, _, front) = serve(protocol).await;
        let client = Client::builder().http2(http2).config(front.config());
        let client = client.unwrap();
        let informers = watch(&client, WIDGETS, 20).await;
        write_is_seen(&client, &informers).await;
        assert!(front.open() > 20, "{protocol:?}: {}", front.open());
    }
}

#[tokio::test]
async fn a_watch_that_nobody_reads_stalls_no_other() {
    let (_kcp, workspace, front) = serve(Protocol::Http2(100)).await;
    let client = Client::from_config(front.config()).unwrap();
    let informers = watch(&client, WIDGETS, 1).await;
    let plain = client.workspace(workspace.cluster()).unwrap();
    let plain = plain.kube_client().unwrap();
    let mut unread = Vec::new();
    for _ in 0..3 {
        let request = http::Request::get("/api/v1/configmaps?watch=true");
        let request = request.body(kube::client::Body::empty()).unwrap();
        unread.push(plain.send(request).await.unwrap());
    }
    // Twice what a stream may hold.
    for number in 0..8 {
        let (metadata, text) = (json!({"name": format!("m{number}")}), "x".repeat(512 << 10));
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"x": text}});
        workspace.create(map).unwrap();
        write_is_seen(&client, &informers).await;
    }
    assert_eq!(front.accepted(), 1);
    // Nothing was lost meanwhile.
    let mut events = crate::support::Events::new(unread.remove(0).into_body());
    while events.next().await.unwrap()["object"]["metadata"]["name"] != "m7" {}
}

#[tokio::test]
async fn pings_find_a_dead_connection_long_before_its_watch_times_out() {
    let (_kcp, workspace, front) = serve(Protocol::Http2(100)).await;
    let day = kcp_kube::WatchOptions::default().timeout(std::time::Duration::from_secs(86_400));
    let client = Client::builder().watch_options(day).config(front.config());
    let informers = watch(&client.unwrap(), WIDGETS, 1).await;
    front.freeze();
    workspace.create(widget("b")).unwrap();
    eventually("the informer to connect anew", async || {
        (informers[0].store().len() == 2).then_some(())
    })
    .await;
    assert_eq!(front.accepted(), 2);
}

#[tokio::test]
async fn creates_that_race_with_a_goaway_succeed_once() {
    let (_kcp, workspace, front) = serve(Protocol::Http2(100)).await;
    let client = Client::from_config(front.config()).unwrap();
    let informers = watch(&client, WIDGETS, 1).await;
    let there = client.workspace(workspace.cluster()).unwrap();
    let create = async |number: usize| {
        if number.is_multiple_of(10) {
            front.go_away();
        }
        let mut widget = widget(&format!("w{number}"));
        widget["metadata"]["namespace"] = "default".into();
        there.create("widgets.v1.example.io", &widget).await
    };
    for first in (0..100).step_by(5) {
        try_join_all((first..first + 5).map(create)).await.unwrap();
    }
    assert!(front.accepted() > 1);
    eventually("the watch to go on", async || {
        (informers[0].store().len() == 101).then_some(())
    })
    .await;
}

#[tokio::test]
async fn impersonation_is_sent() {
    let Some(server) = Bare::shared().await else {
        return;
    };
    let mut config = server.config();
    config.auth_info.impersonate = Some("somebody".into());
    let client = Client::from_config(config).unwrap();
    let client = client.with_source(kcp_kube::Source::single()).unwrap();
    let informer = client.informer("secrets").start().unwrap();
    let error = informer.synced().await.unwrap_err();
    assert!(error.to_string().contains("somebody"), "{error}");
}

/// More watches than one connection takes, straight to a real server.
mod many_watches {
    use super::*;

    async fn on(space: &crate::support::Space, config: kube::Config) {
        let group = format!("{}.example.io", unique("g"));
        space.install(widget_crd(&group, "v1", &["v1"])).await;
        let mut widget = widget("a");
        widget["apiVersion"] = format!("{group}/v1").into();
        let path = format!("/apis/{group}/v1/namespaces/default/widgets");
        space.create(&path, widget).await;
        let client = Client::from_config(config).unwrap();
        let client = client.with_source(kcp_kube::Source::single()).unwrap();
        let informers = watch(&client, &format!("widgets.{group}"), 300).await;
        write_is_seen(&client, &informers).await;

        let plain = client.own_workspace().unwrap().kube_client().unwrap();
        let request = http::Request::get("/api").body(kube::client::Body::empty());
        let reply = plain.send(request.unwrap()).await.unwrap();
        assert_eq!(reply.version(), http::Version::HTTP_2);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn bare() {
        if let Some(server) = Bare::shared().await {
            on(&server, server.config()).await;
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn kcp() {
        if let Some(world) = World::on_kcp().await {
            on(world.workspace(0), world.workspace(0).config()).await;
        }
    }
}
