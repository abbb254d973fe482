//! The everyday chores of `docs/cli.md`, each as one command over all shards.

use crate::support::{Space, World, kcp_scenarios, text};
use crate::sweep::program::{Ran, Watching, command, sweep};
use kcp_kube::testing::{Crd, ExportSpec};
use serde_json::{Value, json};

kcp_scenarios!(
    find_what_is_stuck_free_it_and_count,
    one_shard_of_several_says_so
);

const CLEANUP: &str = "example.io/cleanup";
const BACKUP: &str = "example.io/backup";

/// The `path`, `name` and `result` or `event` of each row.
fn places(ran: &Ran) -> Vec<String> {
    assert_eq!(ran.code, Some(0), "{ran:#?}");
    let place = |row: &Value| {
        let news = row["result"].as_str().or(row["event"].as_str()).unwrap();
        format!("{} {} {news}", text(&row["path"]), text(&row["name"]))
    };
    let mut places = Vec::from_iter(ran.rows().iter().map(place));
    places.sort();
    places
}

async fn find_what_is_stuck_free_it_and_count(world: World) {
    let (org, other) = tokio::join!(world.new_workspace(), world.new_workspace_on(1));
    let (east, west) = tokio::join!(
        world.new_workspace_below(&org, "east", 0),
        world.new_workspace_below(&org, "west", 1)
    );
    let crd = Crd::new(world.group(), "widgets", "Widget");
    let export = org.export(ExportSpec::new("w").resource(crd)).await;
    let (widgets, api_version) = (world.widgets(), format!("{}/v1", world.group()));
    for space in [&east, &west, &other] {
        space.bind(&export).await;
    }
    for (space, name, finalizers) in [
        (&east, "live", &[CLEANUP][..]),
        (&east, "stuck", &[CLEANUP]),
        (&west, "twice", &[BACKUP, CLEANUP]),
        (&other, "stuck", &[CLEANUP]),
    ] {
        let metadata = json!({"name": name, "finalizers": finalizers});
        let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": metadata});
        space.add(widget).await;
        if name != "live" {
            space.remove(&widgets, name).await;
        }
    }
    let admin = Space::new(world.shard_config(0).await);
    let kubeconfig = admin.kubeconfig();
    let run = async |line: &str| sweep(&kubeconfig, &format!("--all-shards {line}")).await;
    let table = async |line: &str| {
        let mut command = command(&kubeconfig, &format!("{line} --all-shards"));
        Ran::of(command.spawn().unwrap()).await
    };
    let (top, below) = (org.path(), format!("--workspace {}:*", org.path()));
    let in_org = |rows: &[&str]| Vec::from_iter(rows.iter().map(|row| format!("{top}:{row}")));

    let found = run(&format!("list {widgets} {below}")).await;
    let all = ["east live added", "east stuck added", "west twice added"];
    assert_eq!((places(&found), &*found.stderr), (in_org(&all), ""));

    let stuck = run(&format!("list {widgets} --deleting")).await;
    assert_eq!(places(&stuck).len(), 3);
    let rows = stuck.rows();
    let row = rows.iter().find(|row| row["name"] == "twice").unwrap();
    let stored = west.object(&widgets, "twice").await.unwrap();
    let since = text(&stored["metadata"]["deletionTimestamp"]);
    assert_eq!(row["deletionTimestamp"], since);
    assert_eq!(row["finalizers"], json!([BACKUP, CLEANUP]));
    let both = format!("{BACKUP},{CLEANUP}");
    (table(&format!("list {widgets} --deleting")).await).says(0, &[since, &both, west.path()]);

    let census = run(&format!("versions {widgets}")).await;
    let counts = |ran: &Ran| {
        ran.says(0, &[]);
        let lines = ran.stdout.lines().map(|line| {
            let line: Value = serde_json::from_str(line).unwrap();
            (text(&line["path"]).to_owned(), line["stored"].clone())
        });
        Value::from_iter(lines)
    };
    let mut expected = json!({east.path(): {"v1": 2}, west.path(): {"v1": 1}});
    let of_org = run(&format!("versions {widgets} {below}")).await;
    assert_eq!(counts(&of_org), expected);
    expected[other.path()] = json!({"v1": 1});
    assert_eq!(counts(&census), expected);

    // A provider sees no LogicalClusters, and gets the same paths.
    let provider = Space::new(world.provider_config(&org).await);
    let line = format!("list {widgets} --endpoint-slice w {below}");
    let through_slice = sweep(&provider.kubeconfig(), &line).await;
    assert_eq!(places(&through_slice), in_org(&all));

    let remove = format!("finalizer remove {CLEANUP} {widgets} {below}");
    let tried = run(&format!("{remove} --dry-run")).await;
    assert_eq!(places(&tried).len(), 2);
    let removed = run(&remove).await;
    let freed = ["east stuck deleted", "west twice updated"];
    assert_eq!(places(&removed), in_org(&freed));
    removed.says(0, &["1 object not being deleted; --include-live"]);
    let finalizers = async |space: &Space, name| {
        let object = space.object(&widgets, name).await?;
        Some(object["metadata"]["finalizers"].clone())
    };
    assert_eq!(finalizers(&east, "stuck").await, None);
    assert_eq!(finalizers(&east, "live").await, Some(json!([CLEANUP])));
    assert_eq!(finalizers(&west, "twice").await, Some(json!([BACKUP])));
    assert_eq!(finalizers(&other, "stuck").await, Some(json!([CLEANUP])));

    let anything = run(&format!("list --deleting {below}")).await;
    assert!(
        anything.stdout.contains(r#""name":"twice""#),
        "{anything:?}"
    );
    let live = run(&format!("{remove} --include-live")).await;
    assert_eq!(places(&live), in_org(&["east live updated"]));
    for name in [CLEANUP, BACKUP] {
        let rest = run(&format!("finalizer remove {name} {widgets}")).await;
        assert_eq!(places(&rest).len(), 1);
    }
}

async fn one_shard_of_several_says_so(world: World) {
    let is_sharded = world.shard_count() > 1;
    let shards = [world.shard_config(0).await, world.shard_config(1).await].map(Space::new);
    for (shard, hint) in shards
        .iter()
        .zip(["shard root of 2", "one shard of several"])
    {
        let ran = sweep(&shard.kubeconfig(), "list secrets -l nothing").await;
        ran.shows(0, &[]);
        let has_hint = ran.stderr.contains(hint) && ran.stderr.contains("--all-shards");
        assert_eq!(has_hint, is_sharded, "{ran:?}");
    }
    if is_sharded {
        let ran = sweep(&shards[1].kubeconfig(), "list secrets --all-shards").await;
        ran.fails_with("needs a kubeconfig for the root shard");
    }

    // kcp's own file, whose current context may not use wildcards.
    let file = tempfile::NamedTempFile::new().unwrap();
    match (world.real_kcp(), world.kcp()) {
        (Some(kcp), _) => kcp.write_kubeconfig(&file).unwrap(),
        (_, kcp) => {
            let text =
                admin_kubeconfig(&kcp.unwrap().workspace_admin_config(), &shards[0].config());
            std::fs::write(&file, text).unwrap();
        }
    }
    for line in ["list namespaces", "list namespaces --all-shards"] {
        let refused = sweep(file.path(), line).await;
        refused.fails_with("--context shard-base");
        let ran = sweep(file.path(), &format!("--context shard-base {line}")).await;
        ran.says(0, &[r#""path":"root""#]);
        assert!(
            !ran.stdout
                .contains(r#""cluster":"system:shard","path":null"#)
        );
    }
}

/// A file like kcp's `admin.kubeconfig`.
fn admin_kubeconfig(user: &kube::Config, admin: &kube::Config) -> String {
    let context = |name| json!({"name": name, "context": {"cluster": "base", "user": name}});
    let file = json!({
        "current-context": "base",
        "clusters": [{"name": "base", "cluster": {"server": admin.cluster_url.to_string()}}],
        "users": [{"name": "base", "user": user.auth_info}, {"name": "shard-base", "user": admin.auth_info}],
        "contexts": [context("base"), context("shard-base")],
    });
    file.to_string()
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"a": "b"}}})
}

#[tokio::test]
async fn each_shard_gets_its_own_credentials() {
    let world = World::empty_embedded().await;
    let (kcp, second) = (world.kcp().unwrap(), world.embedded_shard(1).await);
    let far = second.create_workspace("far").unwrap();
    far.create(config_map("a")).unwrap();
    second.require_token("only-for-the-second");
    let (root, file) = (
        Space::new(kcp.config()),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let run = async |flags: &str| {
        let line = format!("list configmaps -l a --all-shards {flags}");
        sweep(&root.kubeconfig(), &line).await
    };
    run("").await.fails_with("--shard-kubeconfig shard-1=FILE");

    // The file may know the shard under another address than its Shard object does.
    let mut admin = second.config();
    admin.cluster_url = kcp.front_proxy_config().cluster_url;
    std::fs::write(
        &file,
        admin_kubeconfig(&kcp.workspace_admin_config(), &admin),
    )
    .unwrap();
    let flag = |name| format!("--shard-kubeconfig {name}={} ", file.path().display());
    assert_eq!(places(&run(&flag("shard-1")).await), ["root:far a added"]);
    (run(&flag("shard-2")).await).fails_with("the shards are root, shard-1");
    run(&flag("shard-1").repeat(2)).await.fails_with("twice");
    (run("--shard-kubeconfig shard-1=missing").await).fails_with("missing");

    second.kill();
    (run(&flag("shard-1")).await).fails_with("shard shard-1: ");
}

#[tokio::test]
async fn patterns_choose_workspaces_by_path() {
    let world = World::empty_embedded().await;
    let kcp = world.kcp().unwrap();
    let (org, organic) = (kcp.create_workspace("org"), kcp.create_workspace("organic"));
    let (org, organic) = (org.unwrap(), organic.unwrap());
    let team = org.create_workspace("team").unwrap();
    let dev = team.create_workspace("dev").unwrap();
    for workspace in [&org, &organic, &team, &dev] {
        let name = workspace.path().rsplit(':').next().unwrap();
        workspace.create(config_map(name)).unwrap();
    }
    for (pattern, expected) in [
        ("root:org", "org"),
        ("root:org:*", "dev team"),
        ("root:org --workspace root:org:*", "dev org team"),
        ("root:org*", "dev org organic team"),
        ("*:dev", "dev"),
        ("root:*:team:*v", "dev"),
        ("root:org*org", ""),
        (organic.cluster(), "organic"),
    ] {
        let line = format!("list configmaps -l a --workspace {pattern}");
        let ran = sweep(&world.kubeconfig(), &line).await;
        assert_eq!(
            ran.stderr.contains("no workspace matches"),
            expected.is_empty()
        );
        let rows = ran.rows();
        let mut names = Vec::from_iter(rows.iter().map(|row| text(&row["name"])));
        names.sort_unstable();
        assert_eq!(names.join(" "), expected, "{pattern}");
    }

    let line = "list configmaps -l a --workspace root:org:team:*";
    let mut watching = Watching::start(&world.kubeconfig(), line);
    assert_eq!(watching.next().await, "dev v1 added");
    assert_eq!(watching.next().await, "synced");
    organic.create(config_map("elsewhere")).unwrap();
    let new = team.create_workspace("new").unwrap();
    new.create(config_map("a")).unwrap();
    assert_eq!(watching.line().await["path"], "root:org:team:new");
    kcp.delete_workspace(&new).unwrap();
    let last = watching.line().await;
    assert_eq!(last["path"], "root:org:team:new", "{last}");

    // Without paths, a list goes on, and a write that is narrowed by them touches nothing.
    let fault = kcp_kube::testing::Fault::status(403);
    kcp.inject(fault.on_resource("logicalclusters.core.kcp.io"));
    let listed = sweep(&world.kubeconfig(), "list configmaps -l a").await;
    assert_eq!((listed.code, listed.rows().len()), (Some(0), 5));
    assert_eq!(listed.rows()[0].get("path"), Some(&Value::Null));
    let deleted = sweep(&world.kubeconfig(), "delete configmaps -l a --workspace *").await;
    deleted.fails_with("5 objects whose workspace's path is not known");
}
