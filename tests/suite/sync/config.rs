//! `sync --config` and `sync --dry-run`.

use crate::support::*;
use crate::sync::provider::*;
use kcp_kube::testing::Fault;
use serde_json::{Value, json};
use tokio::process::Command;

kcp_scenarios!(one_process_serves_the_resources_of_a_file);

const CONFIG: &str = r#"# Two resources.
id: id
namespaceTemplate: "t-{cluster}"
brake:
  percent: 50
resources:
  - resource: widgets.example.io
    nameTemplate: "{namespace}-{name}"
    labels: "!legacy"
  - resource: secrets
    labels: sync=yes
"#;

/// The exit code, stdout and stderr.
async fn dry_run(mut command: Command) -> (Option<i32>, String, String) {
    let output = tokio::time::timeout(DEADLINE, command.arg("--dry-run").output());
    let output = output.await.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code(),
        text(output.stdout),
        text(output.stderr),
    )
}

async fn one_process_serves_the_resources_of_a_file(world: World) {
    let provider = Provider::start(world).await;
    let (tenant, root) = (&provider.tenants[0], provider.target.root());
    let legacy = json!({"metadata": {"labels": {"legacy": "yes"}}});
    provider.tenants[1].patch(WIDGETS, "a", legacy).await;
    let mut chosen = secret("default", "chosen");
    chosen["metadata"]["labels"] = json!({"sync": "yes"});
    tenant.add(chosen).await;
    tenant.add(secret("default", "other")).await;

    let (cluster, source) = (tenant.cluster(), tenant.object(WIDGETS, "a").await);
    let mut command = provider.configured(CONFIG);
    command.arg("--leader-elect");
    let (code, plan, errors) = dry_run(command).await;
    let expected = format!(
        "create  namespaces t-{cluster} on the target: for the copies from {cluster}|*\n\
         create  secrets t-{cluster}/chosen on the target: a copy of secrets {cluster}|default/chosen\n\
         create  {WIDGETS} t-{cluster}/default-a on the target: a copy of {WIDGETS} {cluster}|default/a\n\
         update  {WIDGETS} {cluster}|default/a: add the finalizer\n\
         path    {cluster} is {}\n",
        tenant.path()
    );
    assert_eq!((code, plan), (Some(0), expected), "{errors}");
    assert_eq!(tenant.object(WIDGETS, "a").await, source);
    assert!(root.get("namespaces", &format!("t-{cluster}")).is_err());
    let leases = provider
        .export
        .workspace()
        .objects("leases.coordination.k8s.io");
    assert_eq!(leases.await, [Value::Null; 0]);

    let _child = provider.configured(CONFIG).spawn().unwrap();
    for (resource, name) in [(WIDGETS, "default-a"), ("secrets", "chosen")] {
        let key = format!("t-{cluster}/{name}");
        provider.at(resource, &key, Value::is_object).await;
    }
    eventually("nothing to do", async || {
        (dry_run(provider.configured(CONFIG)).await.1 == "nothing to do\n").then_some(())
    })
    .await;
    assert_eq!(root.list(WIDGETS).unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_file_gives_the_same_plan_however_it_is_saved_or_names_its_fault() {
    let provider = Provider::tapped(World::empty_embedded().await).await;
    let clean = dry_run(provider.configured(CONFIG)).await;
    assert!(
        clean.0 == Some(0) && clean.1.contains("default-a"),
        "{clean:?}"
    );
    let utf16 = format!("\u{feff}{CONFIG}");
    for saved in [
        CONFIG.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}---\n{CONFIG}").into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(dry_run(provider.configured(saved)).await, clean);
    }

    for (right, wrong, words) in [
        ("id: id", "id: id\nretian: true", "`retian`"),
        ("percent", "precent", "`precent`"),
        ("nameTemplate", "name", "`name`"),
        ("id: id", "", "`id`"),
        ("id: id", "id: id\nid: other", "duplicate"),
        ("50", "150", "more than 100"),
        ("\"!legacy\"", "!legacy", "legacy"),
        ("sync=yes", "", "has no value"),
        ("sync=yes", "sync yes", "label selector"),
        ("t-{cluster}", "{namespace}", "add {cluster} or {hash}"),
        (
            "resource: secrets",
            "resource: widgets.example.io",
            "synced twice",
        ),
        (
            "  - resource: secrets",
            "---\nresources:\n  - resource: secrets",
            "document",
        ),
    ] {
        let (code, plan, errors) = dry_run(provider.configured(CONFIG.replace(right, wrong))).await;
        assert!(
            code == Some(2) && plan.is_empty() && errors.contains(words),
            "{wrong}: {errors}"
        );
    }
    for flag in ["secrets", "--retain", "--grace-period=1"] {
        let mut command = provider.configured(CONFIG);
        command.arg(flag);
        let (code, _, errors) = dry_run(command).await;
        assert!(
            code == Some(2) && errors.contains("cannot be used with"),
            "{errors}"
        );
    }

    let tap = provider.world.tap();
    tap.inject(|request| {
        request
            .path
            .ends_with("/secrets")
            .then(|| Fault::status(403))
    });
    let (code, plan, errors) = dry_run(provider.configured(CONFIG)).await;
    assert!(
        code == Some(1) && plan.contains("unseen  secrets"),
        "{plan}{errors}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_manuals_file_is_valid() {
    let manual = include_str!("../../../docs/sync.md");
    let (_, rest) = manual.split_once("```yaml\n").unwrap();
    let provider = Provider::start(World::empty_embedded().await).await;
    let (code, plan, errors) =
        dry_run(provider.configured(rest.split("```").next().unwrap())).await;
    assert!(
        code == Some(0) && plan.contains("create  widgets"),
        "{plan}{errors}"
    );
}
