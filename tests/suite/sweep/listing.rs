use crate::support::{Bare, Space, World, kcp_scenarios, scenarios, unique, widget_crd};
use crate::sweep::program::{Ran, Watching, Widgets, command, sweep};
use kcp_kube::testing::{Crd, ExportSpec};
use serde_json::json;

scenarios!(list, watch);

async fn list(world: World) {
    let widgets = Widgets::arrange(&world).await;
    let all = ["a v1 added", "a v2 added", "b v1 added"];
    widgets.sweep("list", "").await.shows(0, &all);
    widgets
        .sweep("list", "-n default -l expired")
        .await
        .shows(0, &all[..2]);
    widgets.sweep("list", "-n other").await.shows(0, &[]);

    // The flag wins over KUBECONFIG, and logs stay off stdout.
    let own = world.workspace(1).kubeconfig();
    let line = format!("list widgets.v1.{} --single -o json", world.group());
    let mut single = command(&world.kubeconfig(), &line);
    single.arg("--kubeconfig").arg(own).env("RUST_LOG", "debug");
    let ran = Ran::of(single.spawn().unwrap()).await;
    let expected = json!({
        "cluster": world.workspace(1).cluster(), "namespace": "default", "name": "a",
        "uid": widgets.uid(1, "a").await, "resource": world.widgets(),
        "apiVersion": format!("{}/v2", world.group()), "event": "added",
    });
    let mut rows = ran.rows();
    let path = rows[0].as_object_mut().unwrap().remove("path").unwrap();
    // The kube-apiservers behind the front have no LogicalClusters.
    let is_kcp = world.kcp().is_some() || world.real_kcp().is_some();
    assert_eq!(
        path.as_str().is_some_and(|it| it.starts_with("root:")),
        is_kcp
    );
    assert_eq!(rows, [expected]);
    assert!(ran.stderr.contains("DEBUG"));

    let line = format!("list {}", world.widgets());
    let table = Ran::of(command(&world.kubeconfig(), &line).spawn().unwrap()).await;
    let lines = Vec::from_iter(table.stdout.lines());
    let column = lines[0].find("APIVERSION").unwrap();
    assert_eq!((lines.len(), &*table.notes()), (4, ""));
    assert!(
        lines[1..]
            .iter()
            .all(|line| line[column..].starts_with(world.group()))
    );
}

async fn watch(world: World) {
    let (widgets, space) = (Widgets(&world), world.workspace(0));
    let line = format!("list {} -l expired", world.widgets());
    let mut watching = Watching::start(&world.kubeconfig(), &line);
    let waiting = watching.line().await;
    assert_eq!(waiting["event"], "waiting");
    assert!(
        waiting["reason"]
            .as_str()
            .unwrap()
            .contains(&world.widgets())
    );

    space
        .install(widget_crd(world.group(), "v1", &["v1"]))
        .await;
    assert_eq!(watching.line().await, json!({"event": "synced"}));
    widgets.add(0, "a", json!({"expired": "true"})).await;
    assert_eq!(watching.next().await, "a v1 added");

    for ending in ["INT", "TERM", "a closed pipe"] {
        let mut late = Watching::start(&world.kubeconfig(), &line);
        assert_eq!(
            [late.next().await, late.next().await],
            ["a v1 added", "synced"]
        );
        let ran = match ending {
            "a closed pipe" => late.stop_reading().await,
            signal => late.signal(signal).await,
        };
        assert_eq!((ran.code, &*ran.notes()), (Some(0), ""), "{ending}");
    }

    world.tap().cut_watches();
    space
        .merge(&widgets.path(0, "a"), json!({"spec": {"size": 2}}))
        .await;
    assert_eq!(watching.next().await, "a v1 modified");
    space.delete(&widgets.path(0, "a")).await;
    assert_eq!(watching.next().await, "a v1 deleted");
}

#[tokio::test]
async fn all_resources_on_a_bare_server() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let (space, name) = (bare.space(), unique("n"));
    space.create_namespace(&name).await;
    let event = json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e", "labels": {&name: "1"}}, "involvedObject": {"namespace": name}});
    space
        .create(&format!("/api/v1/namespaces/{name}/events"), event)
        .await;
    space
        .merge(
            &format!("/api/v1/namespaces/{name}"),
            json!({"metadata": {"labels": {&name: "1"}}}),
        )
        .await;
    let run =
        async |verb: &str| sweep(&space.kubeconfig(), &format!("{verb} --single -l {name}")).await;

    let (added, updated) = (format!("{name} v1 added"), format!("{name} v1 updated"));
    run("list *")
        .await
        .shows(0, &["e v1 added", "e v1 added", &added]);
    run("label * a=b")
        .await
        .shows(0, &["e v1 updated", &updated]);
    run("delete *")
        .await
        .shows(0, &["e v1 deleted", &format!("{name} v1 deleting")]);
}

#[tokio::test]
async fn all_resources_of_a_shard() {
    let world = World::embedded().await;
    let widgets = Widgets(&world);
    let mut watching = Watching::start(&world.kubeconfig(), "list * -l expired");
    assert_eq!(watching.next().await, "synced");
    let mut crd = widget_crd(world.group(), "v2", &["v2"]);
    crd["metadata"]["labels"] = json!({"expired": "true"});
    world.workspace(1).install(crd).await;
    assert_eq!(
        watching.next().await,
        format!("{} v1 added", world.widgets())
    );
    widgets.add(1, "a", json!({"expired": "true"})).await;
    while watching.next().await != "a v2 added" {}

    // The CRD goes last, or the widget's route would be gone before its turn.
    let ran = sweep(&world.kubeconfig(), "delete * -l expired").await;
    let rows = ran.rows();
    assert_eq!((ran.code, rows.len()), (Some(0), 2), "{ran:?}");
    assert_eq!(
        (&rows[0]["name"], &rows[0]["result"]),
        (&json!("a"), &json!("deleted"))
    );
}

kcp_scenarios!(an_endpoint_slice);

async fn an_endpoint_slice(world: World) {
    let provider = world.new_workspace().await;
    let account = Space::new(world.provider_config(&provider).await);
    let kubeconfig = account.kubeconfig();
    let crd = Crd::new("example.io", "widgets", "Widget").versions(["v2"]);
    let export = provider.export(ExportSpec::new("w").resource(crd)).await;
    let run = async |line: &str| sweep(&kubeconfig, &format!("{line} --endpoint-slice w")).await;
    let mut watches = ["widgets.example.io", "* -n default"]
        .map(|what| Watching::start(&kubeconfig, &format!("list {what} --endpoint-slice w")));
    for watching in &mut watches {
        assert_eq!(watching.next().await, "waiting");
    }
    run("list widgets.example.io")
        .await
        .fails_with("has no URLs yet");

    for (shard, name) in ["a", "b"].into_iter().enumerate() {
        let consumer = world.new_workspace_on(shard).await;
        consumer.bind(&export).await;
        consumer.add(json!({"apiVersion": "example.io/v2", "kind": "Widget", "metadata": {"name": name}})).await;
    }
    for watching in &mut watches {
        let mut lines = Vec::new();
        while lines.len() < 3 {
            // kcp may list a URL before that serves the API, which is a second reason to wait.
            let line = watching.next().await;
            if line != "waiting" {
                lines.push(line);
            }
        }
        lines.sort();
        assert_eq!(lines, ["a v2 added", "b v2 added", "synced"]);
    }
    run("label widgets.example.io x=y")
        .await
        .shows(0, &["a v2 updated", "b v2 updated"]);

    if world.real_kcp().is_some() {
        // The shared kcp may not be killed.
        let ran = run("delete widgets.example.io --all").await;
        return ran.shows(0, &["a v2 deleted", "b v2 deleted"]);
    }
    let east = world.embedded_shard(1).await;
    east.kill();
    let ran = run("delete widgets.example.io --all").await;
    ran.shows(1, &["a v2 deleted"]);
    assert!(ran.stderr.contains(&east.url()), "{ran:?}");
}

#[tokio::test]
async fn synced_comes_right_after_the_list_also_for_a_slow_reader() {
    let world = World::embedded().await;
    let root = world.kcp().unwrap().root();
    // More than a pipe holds, so that sweep is still printing when the change comes.
    let count = 2000;
    for name in 0..count {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("m{name}"), "labels": {"ours": "yes"}}});
        root.create(map).unwrap();
    }
    let mut watching = Watching::start(&world.kubeconfig(), "list configmaps -l ours");
    assert_eq!(watching.line().await["event"], "added");
    root.delete("configmaps", "default/m0").unwrap();
    for _ in 1..count {
        assert_eq!(watching.line().await["event"], "added");
    }
    assert_eq!(
        [watching.next().await, watching.next().await],
        ["synced", "m0 v1 deleted"]
    );
}
