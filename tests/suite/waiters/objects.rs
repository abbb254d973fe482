use crate::support::{
    Bare, DEADLINE, Fault, Tap, World, eventually, scenarios, unique, widget_crd,
};
use crate::waiters::common::{BRIEF, answered, own, times_out_with, watches, workspace};
use k8s_openapi::api::core::v1::ConfigMap;
use kcp_kube::ErrorKind;
use serde_json::{Value, json};

scenarios!(
    every_state_is_checked_across_a_broken_watch,
    incurable_errors_fail_at_once,
    a_deletion_outlasts_finalizers_and_ignores_a_namesake,
    a_late_api_is_waited_for,
);

fn map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"n": "0"}})
}

fn maps(world: &World) -> String {
    format!("/api/v1/namespaces/{}/configmaps", world.namespace())
}

async fn every_state_is_checked_across_a_broken_watch(world: World) {
    let (space, mut seen) = (world.workspace(0), Vec::new());
    let wait = workspace(&world).wait(DEADLINE);
    let object = || wait.object("configmaps", Some(world.namespace()), "a");
    let waiting = object().typed::<ConfigMap>().until(|map| {
        seen.push(map.data.as_ref().unwrap()["n"].clone());
        seen.last().unwrap() == "2"
    });
    let (found, ()) = tokio::join!(waiting, async {
        watches(world.tap(), 1).await;
        world.tap().silence_watches();
        space.create(&maps(&world), map("other")).await;
        space.create(&maps(&world), map("a")).await;
        for n in ["1", "2", "3"] {
            let path = format!("{}/a", maps(&world));
            space.merge(&path, json!({"data": {"n": n}})).await;
        }
        world.tap().cut_watches();
    });
    assert_eq!(found.unwrap().object().name(), "a");
    assert_eq!(seen, ["0", "1", "2"]);

    world
        .tap()
        .inject(|r| r.is_watch().then_some(Fault::hang()));
    let found = object().dynamic().exists().await.unwrap();
    assert_eq!(found.data["data"]["n"], "3");
}

async fn incurable_errors_fail_at_once(world: World) {
    world.workspace(0).create(&maps(&world), map("a")).await;
    let (wait, namespace) = (workspace(&world).wait(DEADLINE), Some(world.namespace()));
    for (resource, namespace, name) in [
        ("configmaps", namespace, ""),
        ("configmaps", None, "a"),
        ("configmaps", None, "missing"),
        ("namespaces", namespace, "default"),
    ] {
        let error = wait.object(resource, namespace, name).deleted().await;
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
    let object = || wait.object("configmaps", namespace, "a");
    let error = object().try_until(|_| Err("no".into())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Callback);
    for (code, kind) in [
        (400, ErrorKind::Rejected),
        (401, ErrorKind::Unauthorized),
        (403, ErrorKind::Forbidden),
    ] {
        world.tap().inject(move |_| Some(Fault::status(code)));
        assert_eq!(object().exists().await.unwrap_err().kind(), kind);
    }
}

async fn a_deletion_outlasts_finalizers_and_ignores_a_namesake(world: World) {
    let (space, path) = (world.workspace(0), format!("{}/a", maps(&world)));
    let mut held = map("a");
    held["metadata"]["finalizers"] = json!(["example.io/hold"]);
    space.create(&maps(&world), held).await;
    space.delete(&path).await;
    let namespace = Some(world.namespace());
    // Not through the tap, where its watch could pass for that of the next wait.
    let brief = own(space.config()).wait(BRIEF);
    let object = || brief.object("configmaps", namespace, "a");
    let in_vain = async || object().deleted().await.unwrap_err();
    times_out_with("example.io/hold", in_vain).await;

    let wait = workspace(&world).wait(DEADLINE);
    let object = wait.object("configmaps", namespace, "a");
    let (deleted, ()) = tokio::join!(object.deleted(), async {
        watches(world.tap(), 1).await;
        world.tap().silence_watches();
        let free = json!({"metadata": {"finalizers": null}});
        space.merge(&path, free).await;
        space.create(&maps(&world), map("a")).await;
        world.tap().cut_watches();
    });
    deleted.unwrap();
}

async fn a_late_api_is_waited_for(world: World) {
    let (space, group, widgets) = (world.workspace(0), world.group(), world.widgets());
    let wait = workspace(&world).wait(DEADLINE);
    let object = wait.object(&*widgets, Some(world.namespace()), "a");
    let (api, widget, ()) = tokio::join!(wait.api(&*widgets), object.exists(), async {
        answered(world.tap(), 404).await;
        space.install(widget_crd(group, "v2", &["v2"])).await;
        let path = format!("/apis/{group}/v2/namespaces/{}/widgets", world.namespace());
        let version = format!("{group}/v2");
        let widget = json!({"apiVersion": version, "kind": "Widget", "metadata": {"name": "a"}});
        space.create(&path, widget).await;
    });
    assert_eq!(api.unwrap().version(), "v2");
    assert_eq!(widget.unwrap()["kind"], "Widget");
    let (wait, other) = (workspace(&world).wait(BRIEF), format!("widgets.v1.{group}"));
    let in_vain = async || wait.api(&*other).await.unwrap_err();
    times_out_with("served only at v2", in_vain).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_late_workspace_an_undecodable_object_and_a_dropped_wait() {
    let kcp = kcp_kube::testing::Kcp::start_strict().await.unwrap();
    let late = kcp.client().unwrap().workspace("root:late").unwrap();
    let object = || {
        late.wait(DEADLINE)
            .object("configmaps", Some("default"), "a")
    };
    let (found, space) = tokio::join!(object().exists(), async {
        let refused = || kcp.requests().iter().any(|request| request.status == 404);
        eventually("a 404", async || refused().then_some(())).await;
        let (space, mut map) = (kcp.create_workspace("late").unwrap(), map("a"));
        map["metadata"]["namespace"] = "default".into();
        space.create(map).unwrap();
        space
    });
    found.unwrap();

    let open = async |count| (kcp.open_watches() == count).then_some(());
    eventually("no watch", async || open(0).await).await;
    tokio::select! {
        ended = object().until(|_| false) => panic!("{ended:?}"),
        () = eventually("a watch", async || open(1).await) => {}
    }
    eventually("no watch", async || open(0).await).await;

    space.corrupt("configmaps", "default/a").unwrap();
    let error = object().exists().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Decode);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_real_compaction_is_followed_by_a_new_list() {
    let Some(bare) = Bare::private(&["--watch-cache=false"]).await else {
        return;
    };
    let (tap, path) = (
        Tap::new(bare.config()),
        "/api/v1/namespaces/default/configmaps",
    );
    let wait = own(tap.config()).wait(DEADLINE);
    let object = wait.object("configmaps", Some("default"), "a");
    let (found, ()) = tokio::join!(object.exists(), async {
        watches(&tap, 1).await;
        tap.silence_watches();
        for name in ["a", "b", "c"] {
            bare.create(path, map(name)).await;
        }
        bare.compact().await;
        tap.cut_watches();
    });
    found.unwrap();
    let requests = tap.requests().into_iter();
    let lists = requests.filter(|r| r.path == path && !r.is_watch());
    assert_eq!(lists.count(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_real_403_can_mean_not_yet() {
    // On the shared server, other tests need `nobody` to have no rights.
    let Some(bare) = Bare::private(&[]).await else {
        return;
    };
    let (tap, name) = (Tap::new(bare.unprivileged().config()), unique("late-"));
    let wait = own(tap.config()).wait(DEADLINE);
    let error = wait.object("namespaces", None, "default").exists().await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Forbidden);

    tap.clear_requests();
    let object = wait
        .tolerate_forbidden()
        .object("namespaces", None, "default");
    let (found, ()) = tokio::join!(object.exists(), async {
        answered(&tap, 403).await;
        let grant = json!({
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": "nobody"}],
        });
        let grants = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
        bare.create(grants, grant).await;
    });
    found.unwrap();
}
