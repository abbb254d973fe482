//! From v1 to v2, as a shard's admin and as a provider.

use crate::support::{APPLY, World, kcp_scenarios};
use crate::versions::fixture::{await_switch, bound, path, publish, run, schema, v1, v2, widget};
use kcp_kube::testing::Crd;
use kcp_kube::versions::{BlockerKind, Census, Definition, Versions};
use kcp_kube::{Client, Source};
use serde_json::{Value, json};

kcp_scenarios!(
    an_admin_retires_v1,
    a_provider_rewrites_and_keeps_serving,
    the_program_on_a_plain_crd
);

async fn as_admin(world: &World) -> Versions {
    let builder = Client::builder().endpoint_config(world.shard_config(1).await);
    let client = builder.config(world.shard_config(0).await).unwrap();
    Versions::new(
        &client.with_source(Source::shards()).unwrap(),
        world.widgets(),
    )
    .unwrap()
}

fn blockers(census: &Census) -> Vec<BlockerKind> {
    census.blockers("v1").iter().map(|it| it.kind()).collect()
}

async fn an_admin_retires_v1(world: World) {
    use BlockerKind::{ManagedFields, OnRecord, Stored};
    let (group, (export, tenant)) = (world.group(), bound(&world).await);
    let apply = async |version, body: Value| {
        let path = format!("{}/c?fieldManager=tenant", path(group, version));
        tenant.raw("PATCH", &path, APPLY, body).await.ok()
    };
    apply("v1", widget(group, "c")).await;
    let widgets = as_admin(&world).await;
    let check = async |crd: Crd| {
        widgets
            .check(&Definition::new(&crd.to_json()).unwrap())
            .await
            .unwrap()
    };
    let renamed = check(v2(group, &["replicas"])).await;
    let field = &renamed.pruned()[0];
    assert_eq!(
        (renamed.is_safe(), field.path(), field.objects()),
        (false, "spec.size", Some(3))
    );
    let both = v2(group, &["size", "replicas"]);
    assert!(check(both.clone()).await.is_safe());
    let only_v2 = Crd::new(group, "widgets", "Widget")
        .versions(["v2"])
        .schema("v2", schema(&["size", "replicas"]));
    assert!(!check(only_v2.clone()).await.is_safe());

    publish(&export, &tenant, both).await;
    await_switch(&tenant, group).await;
    let census = widgets.census().await.unwrap();
    assert_eq!(Vec::from_iter(census.stored()), [("v1", 3)]);
    assert_eq!(blockers(&census), [Stored, OnRecord, ManagedFields]);
    let (_, lines) = run(widgets.migration().dry_run()).await;
    assert_eq!(lines, ["a migrated", "b migrated", "c migrated"]);
    assert_eq!(widgets.census().await.unwrap().stored()["v1"], 3);

    let (report, lines) = run(widgets.migration().trim()).await;
    assert_eq!(lines, ["a migrated", "b migrated", "c migrated"]);
    assert!(report.is_verified() && report.trimmed() == 1, "{report:?}");
    assert_eq!(
        run(widgets.migration()).await.1,
        ["a current", "b current", "c current"]
    );
    assert_eq!(blockers(&widgets.census().await.unwrap()), []);
    assert!(check(only_v2.clone()).await.is_safe());

    publish(&export, &tenant, only_v2).await;
    let mut body = widget(group, "c");
    (body["apiVersion"], body["spec"]["replicas"]) = (format!("{group}/v2").into(), 2.into());
    assert_eq!(
        apply("v2", body).await["spec"],
        json!({"size": 3, "replicas": 2})
    );
    world.delete_workspace(&tenant).await;
}

async fn a_provider_rewrites_and_keeps_serving(world: World) {
    let (group, (export, tenant)) = (world.group(), bound(&world).await);
    publish(&export, &tenant, v2(group, &["replicas"])).await;
    await_switch(&tenant, group).await;
    let client = Client::from_config(world.provider_config(export.workspace()).await).unwrap();
    let client = client
        .with_source(Source::endpoint_slice("widgets"))
        .unwrap();
    let widgets = Versions::new(&client, world.widgets()).unwrap();
    let census = widgets.census().await.unwrap();
    assert!(census.stored().is_empty() && census.workspaces()[0].unknown() == Some(2));

    let (report, lines) = run(widgets.migration()).await;
    assert!(
        report.failed() == 2 && lines[0].contains("would prune spec.size"),
        "{lines:?}"
    );
    let rename = |mut widget: Value, _: &str| {
        widget["spec"]["replicas"] = widget["spec"]["size"].take();
        Ok(widget)
    };
    assert_eq!(
        run(widgets.migration().convert(rename)).await.1,
        ["a migrated", "b migrated"]
    );
    // A second run must not convert what has been converted.
    let (report, lines) = run(widgets.migration().convert(rename).trim()).await;
    assert_eq!(lines, ["a current", "b current"]);
    assert!(
        report.problems()[0].to_string().contains("keep serving"),
        "{report:?}"
    );
    let stored = tenant
        .get(&format!("{}/a", path(group, "v2")))
        .await
        .unwrap();
    assert_eq!(stored["spec"], json!({"replicas": 3}));
    assert_eq!(
        Vec::from_iter(as_admin(&world).await.census().await.unwrap().stored()),
        [("v2", 2)]
    );
    let blockers = widgets.census().await.unwrap().blockers("v1");
    assert!(
        blockers[0].reason().ends_with("keep serving v1"),
        "{blockers:?}"
    );
}

async fn the_program_on_a_plain_crd(world: World) {
    let (group, space) = (world.group(), world.new_workspace().await);
    space.install(v1(group).to_json()).await;
    space.create(&path(group, "v1"), widget(group, "a")).await;
    let program = async |verb: &str, rest: &[&str]| {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_kcp-kube"));
        command
            .args([verb, &world.widgets()])
            .args(rest)
            .env("KUBECONFIG", world.kubeconfig());
        let output = command.output().await.unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, v2(group, &["replicas"]).to_json().to_string()).unwrap();
    let (code, text) = program("versions", &["--check", file.path().to_str().unwrap()]).await;
    assert!(
        code == 1 && text.contains("spec.size of v1 would be pruned"),
        "{text}"
    );

    space
        .install(v2(group, &["size", "replicas"]).to_json())
        .await;
    let (code, text) = program("versions", &["-ojson", "--retire", "v1"]).await;
    let line: Value = serde_json::from_str(&text).unwrap();
    let fields = ["cluster", "storage", "stored", "unknown"].map(|field| line[field].clone());
    assert_eq!(
        (code, json!(fields)),
        (1, json!([space.cluster(), "v2", {"v1": 1}, 0]))
    );
    assert!(
        program("versions", &[])
            .await
            .1
            .contains("Next: run `migrate`")
    );

    let (code, text) = program("migrate", &["-ojson", "--trim"]).await;
    let line: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        (code, &line["name"], &line["result"]),
        (0, &json!("a"), &json!("migrated"))
    );
    assert_eq!(program("versions", &["--retire", "v1"]).await.0, 0);
}
