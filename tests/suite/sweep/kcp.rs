//! What only kcp does to a sweep.

use crate::support::{Space, World, eventually, kcp_scenarios, widget_crd};
use crate::sweep::program::{Ran, command, sweep};
use futures_util::{StreamExt, stream};
use kcp_kube::testing::{Crd, ExportSpec};
use serde_json::json;

kcp_scenarios!(
    system_clusters_are_left_alone,
    objects_that_kcp_hides_are_a_failure
);

async fn system_clusters_are_left_alone(world: World) {
    let (space, namespace) = (world.new_workspace().await, world.namespace());
    let system = Space::within(&world.shard_config(0).await, "system:shard");
    system.create_namespace(namespace).await;
    let (path, labels) = (format!("/api/v1/namespaces/{namespace}"), world.labels());
    for space in [&space, &system] {
        space
            .merge(&path, json!({"metadata": {"labels": labels}}))
            .await;
    }
    let label = format!("label namespaces -l {} seen=yes", world.label());
    let is_seen = async |space: &Space| {
        space.get(&path).await.unwrap()["metadata"]["labels"]["seen"] == "yes"
    };

    let ran = sweep(&world.kubeconfig(), &label).await;
    ran.shows(0, &[&format!("{namespace} v1 updated")]);
    assert!(ran.stderr.contains("--include-system"), "{}", ran.stderr);
    assert!(is_seen(&space).await && !is_seen(&system).await);

    sweep(&world.kubeconfig(), &format!("{label} --include-system")).await;
    assert!(is_seen(&system).await);
    system.delete(&path).await;
}

async fn objects_that_kcp_hides_are_a_failure(world: World) {
    let (first, second) = tokio::join!(world.new_workspace(), world.new_workspace());
    let path = format!("/apis/{}/v1/namespaces/default/widgets", world.group());
    let list = format!("list {}", world.widgets());
    for (space, kind) in [(&first, "Widget"), (&second, "Gadget")] {
        let mut crd = widget_crd(world.group(), "v1", &["v1"]);
        crd["spec"]["names"]["kind"] = kind.into();
        crd["spec"]["names"]["listKind"] = format!("{kind}List").into();
        space.install(crd).await;
        let (api_version, name) = (format!("{}/v1", world.group()), kind.to_lowercase());
        space
            .create(
                &path,
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}),
            )
            .await;
        // The first list decides which kind the shard's cache holds.
        let ran = sweep(&world.kubeconfig(), &list).await;
        ran.shows(i32::from(kind == "Gadget"), &["widget v1 added"]);
    }
    let ran = sweep(
        &world.kubeconfig(),
        &format!("delete {} --all", world.widgets()),
    )
    .await;
    ran.shows(1, &["widget v1 deleted"]);
    assert!(ran.stderr.contains(second.cluster()), "{}", ran.stderr);
}

#[tokio::test(flavor = "multi_thread")]
async fn kcp_restarts_in_the_middle_of_a_delete() {
    const WIDGETS: usize = 2500;
    let Some(world) = World::private_kcp(1).await else {
        return;
    };
    let (provider, tenant) = tokio::join!(world.new_workspace(), world.new_workspace());
    let crd = Crd::new(world.group(), "widgets", "Widget");
    tenant
        .bind(
            &provider
                .export(ExportSpec::new("widgets").resource(crd))
                .await,
        )
        .await;
    let path = format!("/apis/{}/v1/namespaces/default/widgets", world.group());
    let create = |n| {
        let (api_version, name) = (format!("{}/v1", world.group()), format!("w{n:04}"));
        tenant.create(
            &path,
            json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}}),
        )
    };
    stream::iter(0..WIDGETS)
        .map(create)
        .buffer_unordered(8)
        .count()
        .await;

    let kubeconfig = tenant.at(&world.real_kcp().unwrap().root_shard().url());
    let line = format!("delete {} --all -o json", world.widgets());
    let child = command(&kubeconfig.kubeconfig(), &line).spawn().unwrap();
    let restart = async {
        let early = format!("{path}/w0100");
        eventually("the first deletes", async || {
            tenant.get(&early).await.is_none().then_some(())
        })
        .await;
        let shard = world.real_kcp().unwrap().root_shard();
        shard.kill().unwrap();
        shard.restart().await.unwrap();
    };
    let (output, ()) = tokio::join!(child.wait_with_output(), restart);
    let output = output.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let code = output.status.code();
    let ran = Ran {
        code,
        stdout,
        stderr,
    };
    assert_eq!(
        (ran.code, ran.rows().len()),
        (Some(0), WIDGETS),
        "{}",
        ran.stderr
    );
    assert_eq!(tenant.get(&path).await.unwrap()["items"], json!([]));
}
