//! Tests of the test servers themselves. The scenarios hold the embedded server, the front and a
//! real kcp to the same behaviour under `/clusters`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::{Bare, Events, Fault, JSON, JSON_PATCH, Space, World};
use crate::support::{elements, eventually, text, widget_crd};
use serde_json::{Value, json};

const LIST: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,\
    application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const JSON_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const ITEM: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const CLUSTER: &str = "kcp.io/cluster";
const ORIGINAL: &str = "kcp.io/original-api-version";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

crate::support::scenarios!(
    wildcards_tell_the_stored_version,
    wildcards_refuse,
    wildcard_lists_page_through_clusters,
    wildcard_watches_follow_selectors,
    wildcard_watches_end_with_the_last_crd,
    built_ins_come_whole,
    objects_name_their_cluster,
    the_tap_logs_and_injects,
);

fn everywhere(world: &World, version: &str) -> String {
    format!("/apis/{}/{version}/widgets", world.group())
}

fn widgets(world: &World, version: &str) -> String {
    let group = world.group();
    format!("/apis/{group}/{version}/namespaces/default/widgets")
}

fn config_maps(world: &World) -> String {
    format!("/api/v1/namespaces/{}/configmaps", world.namespace())
}

async fn create(world: &World, workspace: usize, version: &str, metadata: Value) -> Value {
    let api_version = format!("{}/{version}", world.group());
    let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": metadata});
    let space = world.workspace(workspace);
    space.create(&widgets(world, version), widget).await
}

/// Workspace 0 serves only `v1`, and workspace 1 only `v2`.
async fn install(world: &World) {
    for (index, version) in ["v1", "v2"].into_iter().enumerate() {
        let crd = widget_crd(world.group(), version, &[version]);
        world.workspace(index).install(crd).await;
    }
}

/// A wildcard list. A real kcp refuses the first one while its cache starts.
async fn list(world: &World, path: &str) -> Value {
    eventually(path, async || {
        let reply = world.wildcard().read(path, JSON_LIST).await;
        (reply.status != 429).then(|| reply.ok())
    })
    .await
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

fn version_of(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}

async fn watch_from(world: &World, list: &Value, query: &str) -> Events {
    let (path, version) = (everywhere(world, "v1"), version_of(list));
    let path = format!("{path}?watch=true&resourceVersion={version}&{query}");
    world.wildcard().watch(&path, ITEM).await
}

async fn wildcards_tell_the_stored_version(world: World) {
    install(&world).await;
    let forged = json!({"name": "b", "annotations": {ORIGINAL: "forged"}});
    create(&world, 0, "v1", json!({"name": "a"})).await;
    create(&world, 0, "v1", forged).await;
    create(&world, 1, "v2", json!({"name": "a"})).await;
    // What counts is the storage version at the last write, not the writer's version.
    let mut moved = widget_crd(world.group(), "v3", &["v1", "v3"]);
    world.workspace(0).install(&moved).await;
    create(&world, 0, "v1", json!({"name": "c"})).await;
    moved["spec"]["versions"][0]["served"] = false.into();
    world.workspace(0).install(moved).await;
    assert_eq!(world.workspace(0).get(&widgets(&world, "v1")).await, None);

    // A forged value survives where nothing is converted. kcp converts once, into a cache at the
    // version that was asked for first.
    let later = if world.real_kcp().is_some() {
        "forged"
    } else {
        "v1"
    };
    for (asked, b) in [("v1", "forged"), ("v2", later), ("v9", later)] {
        let list = list(&world, &everywhere(&world, asked)).await;
        assert_eq!(list["kind"], "PartialObjectMetadataList");
        let mut seen = Vec::new();
        for item in elements(&list["items"]) {
            assert_eq!(item["kind"], "PartialObjectMetadata");
            let second = annotation(item, CLUSTER) == Some(world.workspace(1).cluster());
            let stored = annotation(item, ORIGINAL).unwrap();
            let stored = stored.trim_start_matches(&format!("{}/", world.group()));
            seen.push((u8::from(second), text(&item["metadata"]["name"]), stored));
        }
        seen.sort();
        let expected = [(0, "a", "v1"), (0, "b", b), (0, "c", "v3"), (1, "a", "v2")];
        assert_eq!(seen, expected, "asked for {asked}");
    }
}

async fn wildcards_refuse(world: World) {
    let (all, path) = (world.wildcard(), everywhere(&world, "v1"));
    assert_eq!(all.read(&path, JSON_LIST).await.status, 404, "no CRD yet");
    install(&world).await;
    create(&world, 0, "v1", json!({"name": "a"})).await;
    let by_name = list(&world, &format!("{path}?fieldSelector=metadata.name%3Da")).await;
    assert_eq!(elements(&by_name["items"]).len(), 1);

    assert_eq!(all.read(&path, JSON).await.status, 404, "full objects");
    assert_eq!(all.read(&path, ITEM).await.status, 406);
    let in_default = widgets(&world, "v1");
    assert_eq!(all.read(&format!("{in_default}/a"), ITEM).await.status, 405);
    assert_eq!(all.raw("POST", &in_default, JSON, "{}").await.status, 405);
    let by_namespace = format!("{path}?fieldSelector=metadata.namespace%3Ddefault");
    for blind in [in_default, by_namespace] {
        let list = list(&world, &blind).await;
        assert!(elements(&list["items"]).is_empty(), "{blind}");
    }

    let groups = all.get("/apis").await.unwrap().to_string();
    assert!(groups.contains("coordination.k8s.io") && !groups.contains(world.group()));
    let core = all.get("/api/v1").await.unwrap().to_string();
    assert!(core.contains("\"configmaps\"") && !core.contains("\"pods\""));
    let unserved = format!("/apis/{}/v2", world.group());
    for space in [all, world.workspace(0)] {
        let resources = space.get(&unserved).await.unwrap();
        assert!(elements(&resources["resources"]).is_empty());
    }
}

async fn wildcard_lists_page_through_clusters(world: World) {
    install(&world).await;
    for (workspace, version) in [(0, "v1"), (1, "v2")] {
        for (name, pick) in [("a", "yes"), ("b", "no"), ("c", "yes"), ("d", "too")] {
            let metadata = json!({"name": name, "labels": {"pick": pick}});
            create(&world, workspace, version, metadata).await;
        }
    }
    let path = everywhere(&world, "v1") + "?limit=2&labelSelector=pick+in+(yes,too),!other";
    let first = list(&world, &path).await;
    for (workspace, version) in [(0, "v1"), (1, "v2")] {
        let late = json!({"name": "late", "labels": {"pick": "yes"}});
        create(&world, workspace, version, late).await;
    }

    let (mut page, mut names) = (first.clone(), String::new());
    loop {
        assert_eq!(version_of(&page), version_of(&first));
        let items = elements(&page["items"]);
        assert!(items.len() <= 2);
        names.extend(items.iter().map(|item| text(&item["metadata"]["name"])));
        match text(&page["metadata"]["continue"]) {
            "" => break,
            token => page = list(&world, &format!("{path}&continue={token}")).await,
        }
    }
    assert_eq!(names, "acdacd");
}

async fn wildcard_watches_follow_selectors(world: World) {
    install(&world).await;
    let start = list(&world, &everywhere(&world, "v1")).await;
    let label = |value: &str| json!({"metadata": {"labels": {"pick": value}}});
    let (space, a) = (world.workspace(1), widgets(&world, "v2") + "/a");
    create(&world, 1, "v2", json!({"name": "a"})).await;
    let entered = space.merge(&a, label("yes")).await;

    let mut events = watch_from(&world, &start, "labelSelector=pick%3Dyes").await;
    let other = json!({"name": "a", "labels": {"pick": "yes"}});
    let other = create(&world, 0, "v1", other).await;
    let changed = space.merge(&a, json!({"spec": {"size": 2}})).await;
    let left = space.merge(&a, label("no")).await;
    for (kind, object) in [
        ("ADDED", entered),
        ("ADDED", other),
        ("MODIFIED", changed),
        ("DELETED", left),
    ] {
        let event = events.next().await.unwrap();
        let seen = &event["object"];
        assert_eq!(event["type"], kind);
        assert_eq!(version_of(seen), version_of(&object));
        assert_eq!(annotation(seen, CLUSTER), annotation(&object, CLUSTER));
        assert_eq!(annotation(seen, ORIGINAL), object["apiVersion"].as_str());
        assert_eq!(seen["metadata"]["labels"]["pick"], "yes");
    }
}

async fn wildcard_watches_end_with_the_last_crd(world: World) {
    install(&world).await;
    let path = everywhere(&world, "v1");
    let mut events = watch_from(&world, &list(&world, &path).await, "").await;
    world.workspace(0).uninstall(&world.widgets()).await;
    create(&world, 1, "v2", json!({"name": "a"})).await;
    world.workspace(1).uninstall(&world.widgets()).await;

    assert_eq!(events.next().await.unwrap()["type"], "ADDED");
    assert_eq!(events.next().await.unwrap()["type"], "DELETED");
    assert_eq!(events.next().await, None);
    assert_eq!(world.wildcard().read(&path, JSON_LIST).await.status, 404);
}

async fn built_ins_come_whole(world: World) {
    let (space, all) = (world.workspace(1), world.wildcard());
    let map = json!({"metadata": {"name": "a", "labels": world.labels()}, "data": {"k": "v"}});
    space.create(&config_maps(&world), map).await;
    let mine = format!("?labelSelector={}", world.label());
    let maps = format!("/api/v1/configmaps{mine}");
    let whole = all.get(&maps).await.unwrap()["items"][0].take();
    assert_eq!(whole["data"]["k"], "v");
    assert_eq!(annotation(&whole, CLUSTER), Some(space.cluster()));
    assert_eq!(annotation(&whole, ORIGINAL), None);
    let partial = list(&world, &maps).await;
    assert_eq!(annotation(&partial["items"][0], ORIGINAL), Some(""));

    let mut crd = widget_crd(world.group(), "v1", &["v1", "v2"]);
    crd["metadata"]["labels"] = world.labels();
    for _ in ["created", "replaced"] {
        space.install(&crd).await;
        let direct = space.get(&format!("{CRDS}{mine}")).await.unwrap();
        let wildcard = all.get(&format!("{CRDS}{mine}")).await.unwrap();
        assert_eq!(direct["items"][0]["spec"]["group"], world.group());
        assert_eq!(wildcard["items"][0]["spec"], direct["items"][0]["spec"]);
    }
}

async fn objects_name_their_cluster(world: World) {
    let (space, maps) = (world.workspace(0), config_maps(&world));
    let (cluster, a) = (Some(space.cluster()), format!("{maps}/a"));
    let created = space
        .create(&maps, json!({"metadata": {"name": "a"}}))
        .await;
    assert_eq!(annotation(&created, CLUSTER), cluster);
    let listed = space.read(&maps, JSON_LIST).await.ok();
    let same = |item: &&Value| item["metadata"]["name"] == "a";
    let item = elements(&listed["items"]).iter().find(same).unwrap();
    assert_eq!(annotation(item, CLUSTER), cluster);
    assert_eq!(annotation(item, ORIGINAL), None);
    let mut events = space
        .watch(&format!("{maps}?watch=true&resourceVersion=0"), "")
        .await;
    let event = events.next().await.unwrap();
    assert_eq!(annotation(&event["object"], CLUSTER), cluster);

    // On kcp the first write after a create always counts as a change. Later ones do not.
    let settled = space.raw("PUT", &a, JSON, &created).await.ok();
    let rewritten = space.raw("PUT", &a, JSON, &settled).await.ok();
    assert_eq!(version_of(&rewritten), version_of(&settled));
    for key in ["x", "y"] {
        let add =
            json!([{"op": "add", "path": format!("/metadata/annotations/{key}"), "value": "1"}]);
        space.raw("PATCH", &a, JSON_PATCH, add).await.ok();
    }
    let annotations = &space.get(&a).await.unwrap()["metadata"]["annotations"];
    assert_eq!(annotations, &json!({CLUSTER: cluster, "x": "1", "y": "1"}));
}

async fn the_tap_logs_and_injects(world: World) {
    let (direct, maps) = (world.workspace(0), config_maps(&world));
    let file = kube::config::Kubeconfig::read_from(world.kubeconfig()).unwrap();
    let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await;
    let tapped = Space::within(&config.unwrap(), direct.cluster());
    let mut faults = [
        Fault::status(429).retry_after(1),
        Fault::disconnect(),
        Fault::lost_reply(),
    ]
    .into_iter();
    world.tap().inject(move |_| faults.next());

    let post = async || {
        let body = json!({"metadata": {"name": "a"}}).to_string();
        let reply = tapped.try_send("POST", &maps, &[("content-type", JSON)], body);
        let status = reply.await.ok().map(|reply| reply.status);
        (status, direct.get(&format!("{maps}/a")).await.is_some())
    };
    assert_eq!(post().await, (Some(429), false));
    assert_eq!(post().await, (None, false));
    assert_eq!(post().await, (None, true));
    assert_eq!(post().await, (Some(409), true));
    let log = world.requests();
    let statuses: Vec<_> = log.iter().map(|request| request.status).collect();
    assert_eq!(statuses, [429, 0, 0, 409]);
    assert_eq!(log[0].path, format!("/clusters/{}{maps}", direct.cluster()));

    let watch = format!("{maps}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Db");
    let mut silenced = tapped.watch(&watch, "").await;
    world.tap().silence_watches();
    let mut later = tapped.watch(&watch, "").await;
    direct
        .create(&maps, json!({"metadata": {"name": "b"}}))
        .await;
    assert_eq!(later.next().await.unwrap()["type"], "ADDED");
    world.tap().cut_watches();
    assert!(silenced.try_next().await.is_err());
    assert!(later.try_next().await.is_err());
}

#[tokio::test]
async fn the_front_negotiates_json_and_sends_bookmarks() {
    let Some(world) = World::real().await else {
        return;
    };
    install(&world).await;
    let path = everywhere(&world, "v1");
    for space in [world.wildcard(), world.workspace(0)] {
        let reply = space.read(&path, LIST).await;
        assert_eq!(reply.ok()["kind"], "PartialObjectMetadataList");
    }
    let start = list(&world, &path).await;
    let mut events = watch_from(&world, &start, "allowWatchBookmarks=true").await;
    let (maps, map) = (config_maps(&world), json!({"metadata": {"name": "a"}}));
    let unrelated = world.workspace(0).create(&maps, map).await;
    let revision = |object: &Value| version_of(object).parse::<u64>().unwrap();
    eventually("a bookmark past an unrelated write", async || {
        let event = events.next().await.unwrap();
        assert_eq!(event["type"], "BOOKMARK");
        (revision(&event["object"]) >= revision(&unrelated)).then_some(())
    })
    .await;
    let mut brief = watch_from(&world, &start, "timeoutSeconds=1").await;
    assert_eq!(brief.try_next().await.unwrap(), None);
}

#[tokio::test]
async fn a_private_shard_is_killed_compacted_and_restarted() {
    let Some(world) = World::private(2).await else {
        return;
    };
    install(&world).await;
    create(&world, 0, "v1", json!({"name": "a"})).await;
    create(&world, 1, "v2", json!({"name": "a"})).await;
    let (all, path) = (world.wildcard(), everywhere(&world, "v1"));
    let nobody = Space::within(&world.shard().unprivileged(), "*");
    assert_eq!(nobody.read(&path, LIST).await.status, 403);
    let page = list(&world, &format!("{path}?limit=1")).await;
    let mut events = watch_from(&world, &page, "").await;

    world.shard().kill();
    assert!(events.try_next().await.is_err());
    assert!(all.try_send("GET", &path, &[], "".into()).await.is_err());
    world.shard().compact().await;
    world.shard().restart().await;

    let event = watch_from(&world, &page, "").await.next().await.unwrap();
    assert_eq!(event["type"], "ERROR");
    assert_eq!(event["object"]["code"], 410);
    let next = format!("{path}?continue={}", text(&page["metadata"]["continue"]));
    assert_eq!(all.read(&next, LIST).await.status, 410);
    let fresh = list(&world, &path).await;
    assert_eq!(elements(&fresh["items"]).len(), 2);
    let mut events = watch_from(&world, &fresh, "").await;
    create(&world, 0, "v1", json!({"name": "b"})).await;
    assert_eq!(events.next().await.unwrap()["type"], "ADDED");

    // With kcp's own CRDs, full objects need no identity.
    let mut crd = widget_crd("apis.kcp.io", "v1alpha2", &["v1alpha1", "v1alpha2"]);
    crd["metadata"]["name"] = "apibindings.apis.kcp.io".into();
    crd["spec"]["names"] = json!({"plural": "apibindings", "kind": "APIBinding"});
    crd["spec"]["scope"] = "Cluster".into();
    world.workspace(0).install(crd).await;
    let bindings = "/apis/apis.kcp.io/v1alpha1/apibindings";
    let binding = json!({
        "apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIBinding",
        "metadata": {"name": "a"}, "spec": {"size": 1},
    });
    let created = world.workspace(0).create(bindings, binding).await;
    assert_eq!(all.get(bindings).await.unwrap()["items"], json!([created]));
}

#[tokio::test]
async fn a_private_bare_server_restarts_and_collects_garbage() {
    let Some(bare) = Bare::private(&["--watch-cache=false"]).await else {
        return;
    };
    let maps = "/api/v1/namespaces/default/configmaps";
    assert_eq!(bare.unprivileged().read(maps, JSON).await.status, 403);
    let owner = bare.create(maps, json!({"metadata": {"name": "a"}})).await;
    bare.kill();
    assert!(bare.try_send("GET", maps, &[], "".into()).await.is_err());
    bare.compact().await;
    bare.restart().await;
    let watch = format!("{maps}?watch=true&resourceVersion={}", version_of(&owner));
    let event = bare.watch(&watch, "").await.next().await.unwrap();
    assert_eq!(event["object"]["code"], 410);

    let Some(_collector) = bare.garbage_collector().await else {
        return;
    };
    let uid = &owner["metadata"]["uid"];
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": uid}]);
    let dependent = json!({"metadata": {"name": "b", "ownerReferences": owners}});
    bare.create(maps, dependent).await;
    bare.delete(&format!("{maps}/a")).await;
    eventually("the dependent to go", async || {
        bare.get(&format!("{maps}/b")).await.is_none().then_some(())
    })
    .await;
}

/// Runs the current test again in a process of its own, where [`is_child`] is true.
fn child() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact"]);
    command.env("HARNESS_CHILD", "1");
    command
}

fn is_child() -> bool {
    std::env::var_os("HARNESS_CHILD").is_some()
}

#[tokio::test]
async fn servers_and_files_go_with_a_killed_test_process() {
    let Some(_) =
        crate::support::program("etcd").and_then(|_| crate::support::program("kube-apiserver"))
    else {
        return;
    };
    if is_child() {
        let bare = Bare::shared().await.unwrap();
        let (url, file) = (bare.config().cluster_url, bare.kubeconfig());
        eprintln!("{} {}", url.authority().unwrap(), file.display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut command = child();
    command.arg("--nocapture").stdout(Stdio::null());
    command.stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let line = lines.next().unwrap().unwrap();
    let (address, file) = line.split_once(' ').unwrap();
    let listens = || std::net::TcpListener::bind(address).is_err();
    let exists = || std::path::Path::new(file).exists();
    assert!(listens() && exists(), "{line}");

    child.kill().unwrap();
    child.wait().unwrap();
    eventually("the clean-up", async || {
        (!listens() && !exists()).then_some(())
    })
    .await;
}

#[test]
fn a_skip_is_loud_and_fails_under_ci() {
    if is_child() {
        return crate::support::skip("for a reason");
    }
    let output = child().env_remove("CI").output().unwrap();
    assert!(output.status.success());
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("SKIPPED harness::a_skip_is_loud_and_fails_under_ci: for a reason")
    );
    let output = child().env("CI", "true").output().unwrap();
    assert!(!output.status.success());
}

#[tokio::test]
#[should_panic(expected = "a tap ignores a fault's conditions")]
async fn a_tap_refuses_a_fault_with_conditions() {
    let kcp = kcp_kube::testing::Kcp::start_strict().await.unwrap();
    let tap = crate::support::Tap::new(kcp.root().config());
    tap.inject(|_| Some(Fault::status(403).times(1)));
    Space::new(tap.config()).read("/api", JSON).await;
}
