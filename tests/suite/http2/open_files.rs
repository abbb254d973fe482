//! A factory over more CRDs than its process may have open files. Each test runs itself again as
//! that process.

use kcp_kube::testing::{Crd, Kcp};
use kcp_kube::{Client, Factory, Outcome, State};
use serde_json::json;

use crate::support::{Protocol, Space, TlsFront, eventually};

const KUBECONFIG: &str = "KCP_KUBE_TEST_LIMITED_KUBECONFIG";
const OPEN_FILES: u64 = 256;
const CRDS: usize = 300;

/// The factory, if this is the limited process.
async fn limited() -> Option<(Client, Factory)> {
    let kubeconfig = std::env::var_os(KUBECONFIG)?;
    rlimit::Resource::NOFILE
        .set(OPEN_FILES, OPEN_FILES)
        .unwrap();
    let client = Client::from_kubeconfig(kubeconfig).await.unwrap();
    let factory = client.factory().include("*.example.io").start().unwrap();
    Some((client, factory))
}

/// Returns how many connections the limited process has opened.
async fn run_limited(protocol: Protocol) -> usize {
    let kcp = Kcp::start().await.unwrap();
    let workspace = kcp.create_workspace("one").unwrap();
    for number in 0..CRDS {
        let kind = format!("W{number}");
        let crd = Crd::new("example.io", &format!("w{number}s"), &kind);
        workspace.install(crd).unwrap();
        let object =
            json!({"apiVersion": "example.io/v1", "kind": kind, "metadata": {"name": "a"}});
        workspace.create(object).unwrap();
    }
    let front = TlsFront::new(kcp.config(), protocol);
    let space = Space::new(front.config());
    let test = std::thread::current().name().unwrap().to_owned();
    let output = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &test])
        .env(KUBECONFIG, space.kubeconfig())
        .output();
    let report = String::from_utf8(output.await.unwrap().stdout).unwrap();
    assert!(report.contains("1 passed"), "{report}");
    front.accepted()
}

fn synced(factory: &Factory) -> usize {
    let status = factory.status();
    let states = status.informers().map(|(_, status)| status.state());
    states.filter(|state| state.is_synced()).count()
}

async fn writes_go_out(client: &Client, factory: &Factory) {
    let informers = factory.informers();
    let objects = informers.iter().flat_map(|it| it.store().list());
    let write = async |object| client.edit_metadata(&object).label("a", "b").await;
    let written = futures_util::future::join_all(objects.take(16).map(write)).await;
    let outcomes = Vec::from_iter(written.into_iter().map(|it| it.unwrap().outcome()));
    assert_eq!(outcomes, [Outcome::Updated; 16]);
}

#[tokio::test]
async fn over_http2_all_is_watched_on_a_few_sockets() {
    let Some((client, factory)) = limited().await else {
        let connections = run_limited(Protocol::Http2(100)).await;
        return assert!((4..=5).contains(&connections), "{connections}");
    };
    eventually("all to sync", async || {
        (synced(&factory) == CRDS).then_some(())
    })
    .await;
    writes_go_out(&client, &factory).await;
}

#[tokio::test]
async fn over_http1_the_limit_is_named_and_writes_go_out() {
    let Some((client, factory)) = limited().await else {
        return assert!(run_limited(Protocol::Http1).await > 150);
    };
    eventually("each informer to work or to name the limit", async || {
        let names_it = |state: &State| state.to_string().contains("256 open files");
        let status = factory.status();
        let limited = status.informers().filter(|(_, it)| names_it(it.state()));
        let limited = limited.count();
        (limited > 100 && limited + synced(&factory) == CRDS).then_some(())
    })
    .await;
    writes_go_out(&client, &factory).await;
}
