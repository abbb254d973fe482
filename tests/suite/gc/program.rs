//! The example program.

use crate::gc::fixture::{Site, Stage, dangling};
use crate::support::{Bare, DEADLINE, Fault, World, example};
use std::{path::Path, process::Stdio};
use tokio::process::{Child, Command};

fn spawn(flags: &[&str], kubeconfig: Option<&Path>) -> Child {
    let mut command = Command::new(example("gc"));
    command.args(flags).env_remove("RUST_LOG");
    if let Some(path) = kubeconfig {
        command.arg("--kubeconfig").arg(path);
    }
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().unwrap()
}

/// The exit code, stdout and stderr.
async fn end(child: Child) -> (Option<i32>, String, String) {
    let output = tokio::time::timeout(DEADLINE, child.wait_with_output()).await;
    let output = output.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code(),
        text(output.stdout),
        text(output.stderr),
    )
}

#[tokio::test]
async fn the_demo_prints_its_plan() {
    let (code, plan, errors) = end(spawn(&["--demo", "--dry-run"], None)).await;
    assert_eq!(code, Some(0), "{errors}");
    let lines = Vec::from_iter(plan.lines());
    assert_eq!(lines.len(), 2, "{plan}");
    assert!(lines[0].ends_with("default/settings: its owner Widget.example.io shop is gone"));
    assert!(lines[1].starts_with("delete  secrets "));
    let (code, graph, _) = end(spawn(
        &["--demo", "--dry-run", "--graphviz", "--single"],
        None,
    ))
    .await;
    assert_eq!(
        (code, graph.matches(" -> ").count()),
        (Some(0), 2),
        "{graph}"
    );
}

#[tokio::test]
async fn flags_choose_the_resources() {
    for filter in [["--include", "configmaps"], ["--exclude", "secrets"]] {
        let flags = [["--demo", "--dry-run"], filter].concat();
        let (code, plan, errors) = end(spawn(&flags, None)).await;
        assert_eq!((code, plan.lines().count()), (Some(0), 1), "{plan}{errors}");
        assert!(plan.starts_with("delete  configmaps "), "{plan}");
    }
}

#[tokio::test]
async fn wrong_usage_is_status_2() {
    for flags in [
        &["--demo", "--graphviz"][..],
        &["--demo", "--allow", "one"],
        &["--demo", "--allow", "root:a=b"],
        &["--demo", "--kubeconfig", "file"],
    ] {
        assert_eq!(end(spawn(flags, None)).await.0, Some(2), "{flags:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn refusals_are_status_1() {
    let stage = Stage::new(World::embedded().await).await;
    for (status, words) in [(401, "credentials"), (403, "admin kubeconfig")] {
        (stage.world.tap()).inject(move |_| Some(Fault::status(status)));
        for flags in [&[][..], &["--dry-run"]] {
            let (code, _, errors) = end(spawn(flags, Some(&stage.world.kubeconfig()))).await;
            let last = errors.lines().last().unwrap_or_default();
            assert!(code == Some(1) && last.contains(words), "{code:?} {errors}");
        }
    }
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_a_plain_cluster_until_sigterm() {
    let Some(bare) = Bare::private(&[]).await else {
        return;
    };
    let (code, _, errors) = end(spawn(&[], Some(&bare.kubeconfig()))).await;
    assert!(
        code == Some(1) && errors.contains("kcp"),
        "{code:?} {errors}"
    );
    let nobody = bare.unprivileged();
    let (code, _, errors) = end(spawn(&["--single"], Some(&nobody.kubeconfig()))).await;
    assert!(
        code == Some(1) && errors.contains("403"),
        "{code:?} {errors}"
    );

    let site = Site::new(&bare, "example.io", "v1", "default").await;
    let child = spawn(&["--single"], Some(&bare.kubeconfig()));
    site.map("garbage", &[dangling()]).await.goes().await;
    let owner = site.widget("owner", &[]).await;
    let spared = site.map("spared", &[owner.reference()]).await;
    owner.delete("Orphan").await;
    owner.goes().await;
    spared.is_left_with(&[]).await;

    let terminate = format!("kill -TERM {}", child.id().unwrap());
    let sent = Command::new("sh").args(["-c", &terminate]).status().await;
    assert!(sent.unwrap().success());
    let (code, _, log) = end(child).await;
    assert!(
        code == Some(0) && log.contains("default/garbage: deleted"),
        "{code:?} {log}"
    );
}
