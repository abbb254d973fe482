//! The `syncer` program.

use crate::support::*;
use crate::sync::rig::*;
use serde_json::json;
use std::process::{Output, Stdio};
use tokio::process::Command;

scenarios!(
    it_syncs_until_sigterm_and_logs_no_secret,
    it_says_why_it_cannot_run
);

async fn program() -> Command {
    let path = tokio::task::spawn_blocking(|| example("syncer"))
        .await
        .unwrap();
    let mut command = Command::new(path);
    command.kill_on_drop(true).env_remove("RUST_LOG");
    command
}

async fn between(source: &std::path::Path, target: &Space, resource: &str) -> Command {
    let mut command = program().await;
    command.arg(resource).arg("--kubeconfig").arg(source);
    command.arg("--target-kubeconfig").arg(target.kubeconfig());
    command
}

async fn output(command: &mut Command) -> (Option<i32>, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = tokio::time::timeout(DEADLINE, command.output())
        .await
        .unwrap()
        .unwrap();
    (
        status.code(),
        String::from_utf8([stdout, stderr].concat()).unwrap(),
    )
}

async fn it_syncs_until_sigterm_and_logs_no_secret(world: World) {
    let rig = Rig::new(world).await;
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = between(&rig.world.kubeconfig(), &rig.target, &rig.world.widgets()).await;
    command.args(["--id", rig.id(), "--related-down", "secrets=/spec/secret"]);
    command
        .env("RUST_LOG", "debug")
        .stderr(log.reopen().unwrap())
        .stdin(Stdio::null());
    let mut child = command.spawn().unwrap();

    let (upstream, downstream) = rig.secret(0, "s");
    create(
        rig.upstream(0),
        &upstream,
        json!({"data": {"password": "aHVudGVyMg=="}}),
    )
    .await;
    create(
        rig.upstream(0),
        &rig.source("a"),
        json!({"spec": {"secret": "s"}}),
    )
    .await;
    present(&rig.target, &downstream).await;
    let pid = child.id().unwrap().to_string();
    assert!(
        Command::new("sh")
            .args(["-c", "kill -TERM $0", &pid])
            .status()
            .await
            .unwrap()
            .success()
    );
    assert_eq!(child.wait().await.unwrap().code(), Some(0));
    let log = std::fs::read_to_string(log).unwrap();
    assert!(
        log.contains("secrets") && !log.contains("aHVudGVyMg") && !log.contains("hunter2"),
        "{log}"
    );
}

async fn it_says_why_it_cannot_run(world: World) {
    let rig = Rig::new(world).await;
    let (source, widgets) = (rig.world.kubeconfig(), rig.world.widgets());
    let tapped = Space::new(rig.tap.config());
    for (tap, side) in [(rig.world.tap(), "the source"), (&rig.tap, "the target")] {
        for status in [401, 403] {
            tap.inject(move |_| Some(Fault::status(status)));
            let (code, said) = output(&mut between(&source, &tapped, &widgets).await).await;
            assert!(
                code == Some(1) && said.contains(&format!("syncer: watch {side}")),
                "{said}"
            );
        }
        tap.heal();
    }
    if rig.world.kcp().is_none() {
        let (code, said) =
            output(&mut between(&rig.target.kubeconfig(), &rig.target, &widgets).await).await;
        assert!(code == Some(1) && said.contains("kcp"), "{said}");
    }
    for (resource, flag, word) in [
        (&*widgets, "--id=Not.A.Label", "DNS label"),
        (&widgets, "--related-up=secrets", "JSON pointer"),
        (
            "secrets",
            "--related-up=secrets=/a",
            "both synced and related",
        ),
        ("namespaces", "--keep-departed", "makes its own"),
    ] {
        let (code, said) = output(between(&source, &rig.target, resource).await.arg(flag)).await;
        assert!(code == Some(2) && said.contains(word), "{said}");
    }
}

#[tokio::test]
async fn the_demo_needs_nothing() {
    let (code, said) = output(program().await.arg("--demo")).await;
    assert!(
        code == Some(0) && said.ends_with("the target has 0 copies\n"),
        "{said}"
    );
}
