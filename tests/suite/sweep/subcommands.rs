//! The reconcilers as subcommands. The suites of the reconcilers test their examples in depth.

use crate::support::{eventually, example};
use crate::sweep::program::{Ran, command, command_of};
use kcp_kube::testing::{Claim, Crd, ExportSpec, Fault, InjectedFault, Kcp, Verb, Workspace};
use serde_json::{Value, json};
use std::{path::PathBuf, time::Duration};
use tempfile::TempDir;
use tokio::process::Child;

const WIDGETS: &str = "widgets.example.io";

struct Stage {
    kcp: Kcp,
    team: Workspace,
    dir: TempDir,
}

impl Stage {
    async fn new() -> Self {
        let kcp = Kcp::start_strict().await.unwrap();
        let (team, dir) = (
            kcp.create_workspace("team").unwrap(),
            TempDir::new().unwrap(),
        );
        let stage = Self { kcp, team, dir };
        stage.kcp.write_kubeconfig(stage.kubeconfig()).unwrap();
        stage
    }

    fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kcp")
    }

    fn start(&self, line: &str) -> Child {
        command(&self.kubeconfig(), line).spawn().unwrap()
    }

    async fn run(&self, line: &str) -> Ran {
        Ran::of(self.start(line)).await
    }

    /// Leaves the ConfigMap `default/a` of an owner that is gone.
    fn leave_garbage(&self) {
        self.kcp.set_garbage_collection(false);
        let mut map = config_map();
        map["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"}]);
        self.team.create(map).unwrap();
    }
}

fn config_map() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
}

/// Holds writes back for much less than the time that a drain may take.
fn slow_down(kcp: &Kcp, verbs: impl IntoIterator<Item = Verb>, resource: &str) -> InjectedFault {
    let delay = Fault::delay(Duration::from_millis(300));
    kcp.inject(delay.on_verbs(verbs).on_resource(resource))
}

/// Sends SIGTERM once `fault` holds a request, and expects a clean end.
async fn terminate_during(fault: &InjectedFault, child: Child) {
    eventually("a write", async || (fault.fired() > 0).then_some(())).await;
    let ran = Ran::after_signal(child, "TERM").await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

#[tokio::test]
async fn gc_plans_and_finishes_its_delete_on_sigterm() {
    let stage = Stage::new().await;
    stage.leave_garbage();
    let plan = stage.run("gc --dry-run").await;
    assert!(
        plan.code == Some(0) && plan.stdout.contains("default/a: its owner"),
        "{plan:?}"
    );
    assert!(stage.team.get("configmaps", "default/a").is_ok());

    let slow = slow_down(&stage.kcp, [Verb::Delete], "configmaps");
    terminate_during(&slow, stage.start("gc")).await;
    assert!(
        stage
            .team
            .get("configmaps", "default/a")
            .unwrap_err()
            .is_not_found()
    );
}

#[tokio::test]
async fn a_write_that_hangs_does_not_hold_up_the_end() {
    let stage = Stage::new().await;
    stage.leave_garbage();
    let hang = stage.kcp.inject(Fault::hang().on_verb(Verb::Delete));
    terminate_during(&hang, stage.start("gc")).await;
}

#[tokio::test]
async fn claims_audits_and_finishes_its_repair_on_sigterm() {
    let stage = Stage::new().await;
    let export = ExportSpec::new("backup").claim(Claim::new("", "configmaps"));
    let export = stage.kcp.root().export(export).unwrap();
    stage.team.bind(&export).unwrap();
    stage.kcp.set_claim_admission(false);
    stage.team.create(config_map()).unwrap();
    stage.kcp.set_claim_admission(true);
    let audit = stage.run("claims --audit").await;
    assert!(
        audit.code == Some(1) && audit.stdout.contains("default/a lacks"),
        "{audit:?}"
    );

    let slow = slow_down(&stage.kcp, [Verb::Patch], "configmaps");
    terminate_during(&slow, stage.start("claims")).await;
    let audit = stage.run("claims --audit").await;
    assert_eq!((audit.code, &*audit.stdout), (Some(0), ""), "{audit:?}");
}

#[tokio::test]
async fn sync_finishes_its_copy_on_sigterm() {
    let (stage, target) = (Stage::new().await, Kcp::start_strict().await.unwrap());
    let crd = Crd::new("example.io", "widgets", "Widget");
    stage.team.install(&crd).unwrap();
    target.root().install(&crd).unwrap();
    let widget =
        json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}});
    stage.team.create(widget).unwrap();
    let path = stage.dir.path().join("target");
    target.root().write_kubeconfig(&path).unwrap();

    let slow = slow_down(&target, [Verb::Create, Verb::Patch], WIDGETS);
    let mut sync = command(
        &stage.kubeconfig(),
        "sync widgets.example.io --target-kubeconfig",
    );
    terminate_during(&slow, sync.arg(path).spawn().unwrap()).await;
    assert_eq!(target.root().list(WIDGETS).unwrap().len(), 1);
}

#[tokio::test]
async fn all_take_the_same_connection_flags() {
    let stage = Stage::new().await;
    for verb in [
        "list secrets",
        "gc",
        "claims",
        "sync secrets --target-kubeconfig x",
    ] {
        let ran = stage
            .run(&format!("{verb} --single --kubeconfig missing"))
            .await;
        let names_the_file = ran.stderr.starts_with("kcp-kube: ") && ran.stderr.contains("missing");
        assert!(ran.code == Some(1) && names_the_file, "{verb}: {ran:?}");
        for flags in [
            "--single --endpoint-slice a",
            "--endpoint-slice a/b",
            "--demo",
        ] {
            let ran = stage.run(&format!("{verb} {flags}")).await;
            assert_eq!(ran.code, Some(2), "{verb} {flags}: {ran:?}");
        }
    }
    let ran = stage.run("claims --audit --endpoint-slice a").await;
    assert!(
        ran.code == Some(2) && ran.stderr.contains("hides"),
        "{ran:?}"
    );
    assert!(stage.kcp.requests().is_empty());
    let ran = stage.run("gc --dry-run --include a/b").await;
    assert!(ran.code == Some(2) && ran.stderr.contains("a/b"), "{ran:?}");
}

#[tokio::test]
async fn the_sweep_example_is_the_same_but_for_paths() {
    let stage = Stage::new().await;
    stage.team.create(config_map()).unwrap();
    for (line, code) in [
        ("list configmaps", 0),
        ("label configmaps a=b --dry-run -l !a -o json -n nowhere", 0),
        (
            "set configmaps /data/a=\"1\" --dry-run --single -n default",
            0,
        ),
        ("list configmaps --kubeconfig missing", 1),
        ("delete configmaps", 2),
    ] {
        let sweep = command_of(&example("sweep"), &stage.kubeconfig(), line).spawn();
        let (sweep, program) = (Ran::of(sweep.unwrap()).await, stage.run(line).await);
        assert_eq!(
            (sweep.code, program.code),
            (Some(code), Some(code)),
            "{line}: {sweep:?}"
        );
        // The examples keep their released columns.
        let words = |line: &str| Vec::from_iter(line.split_whitespace().map(str::to_owned));
        let mut expected = Vec::from_iter(program.stdout.lines().map(words));
        expected.iter_mut().for_each(|row| drop(row.remove(1)));
        assert_eq!(
            Vec::from_iter(sweep.stdout.lines().map(words)),
            expected,
            "{line}"
        );
        assert_eq!(
            sweep.stderr,
            program.stderr.replace("kcp-kube", "sweep"),
            "{line}"
        );
    }

    stage.kcp.add_shard("second").await.unwrap();
    stage.kcp.clear_requests();
    let mut sweep = command_of(
        &example("sweep"),
        &stage.kubeconfig(),
        "list configmaps -o json",
    );
    let ran = Ran::of(sweep.spawn().unwrap()).await;
    assert_eq!((ran.rows()[0].get("path"), &*ran.stderr), (None, ""));
    let is_new = |path: &str| path.ends_with("/shards") || path.ends_with("/logicalclusters");
    assert!(!stage.kcp.requests().iter().any(|it| is_new(&it.path)));
}
