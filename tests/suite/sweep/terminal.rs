//! The program at an operator's terminal, in a shell and under kubectl.

use crate::support::{World, example, program, skip};
use crate::sweep::program::{Ran, command, command_of, sweep};
use kcp_kube::testing::{Crd, Fault, Verb, process::on_path};
use serde_json::json;
use std::{path::Path, process::Stdio};
use tokio::io::AsyncWriteExt;

const PROGRAM: &str = env!("CARGO_BIN_EXE_kcp-kube");

#[tokio::test]
async fn a_write_asks_on_a_terminal() {
    let Some(script) = on_path("script").filter(|_| cfg!(target_os = "linux")) else {
        return skip("util-linux's script, which provides the terminal, is missing");
    };
    let world = World::embedded().await;
    let (kcp, widgets) = (world.kcp().unwrap(), "widgets.example.io");
    let crd = Crd::new("example.io", "widgets", "Widget");
    let [one, two] = ["root:one", "root:two"].map(|path| kcp.workspace(path).unwrap());
    for (workspace, names) in [(&one, &["a", "b"][..]), (&two, &["a"])] {
        workspace.install(&crd).unwrap();
        for name in names {
            let widget = json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": name}});
            workspace.create(widget).unwrap();
        }
    }
    let typed = async |program: &Path, line: &str, answer: &str| {
        let mut terminal = command_of(&script, &world.kubeconfig(), "/dev/null -qec");
        terminal.arg(format!("'{}' {line}", program.display()));
        let mut child = terminal.stdin(Stdio::piped()).spawn().unwrap();
        let mut keyboard = child.stdin.take().unwrap();
        keyboard.write_all(answer.as_bytes()).await.unwrap();
        Ran::of(child).await
    };
    let label = || one.get(widgets, "default/a").unwrap()["metadata"]["labels"]["a"].clone();

    for answer in ["n\n", "\n", "yesterday\n"] {
        let ran = typed(PROGRAM.as_ref(), &format!("delete {widgets} --all"), answer).await;
        ran.says(
            1,
            &[
                "Delete 3 objects in 2 workspaces? [y/N]",
                "nothing was written",
            ],
        );
    }
    let ran = typed(PROGRAM.as_ref(), &format!("migrate {widgets}"), "n\n").await;
    ran.says(1, &["Migrate about 0 objects", "nothing was written"]);
    let ran = typed(PROGRAM.as_ref(), &format!("label {widgets} a=asked"), "y\n").await;
    ran.says(0, &["3 objects in 2 workspaces"]);
    assert_eq!(label(), "asked");

    for (program, flags, value) in [
        (PROGRAM.into(), "a=dry --dry-run", "asked"),
        (PROGRAM.into(), "a=yes --yes", "yes"),
        (example("sweep"), "a=released", "released"),
    ] {
        let ran = typed(&program, &format!("label {widgets} {flags}"), "").await;
        assert!(
            ran.code == Some(0) && !ran.stdout.contains("[y/N]"),
            "{ran:?}"
        );
        assert_eq!(label(), value);
    }
}

#[tokio::test]
async fn tenants_cannot_steer_the_terminal() {
    const HOSTILE: &str = "a\u{1b}[2J\u{9b}31m\u{7f}\u{202e}\rb";
    let world = World::embedded().await;
    let (kcp, roles) = (
        world.kcp().unwrap(),
        "clusterroles.rbac.authorization.k8s.io",
    );
    kcp.set_garbage_collection(false);
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": HOSTILE, "uid": "1"});
    let metadata = json!({"name": HOSTILE, "labels": {"a": "b"}, "ownerReferences": [owner]});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata});
    kcp.workspace("root:one").unwrap().create(role).unwrap();
    let listed = sweep(&world.kubeconfig(), &format!("list {roles} -l a")).await;
    assert_eq!(listed.rows()[0]["name"], HOSTILE);

    // A tenant's webhook or conversion chooses the message of a refusal.
    let refusal = Fault::status(403).message(HOSTILE);
    kcp.inject(refusal.clone().on_verb(Verb::Patch));
    kcp.inject(refusal.on_resource("secrets"));
    for line in [
        format!("list {roles} -l a"),
        format!("list {roles} -l a -o json"),
        format!("label {roles} -l a c=d"),
        format!("label {roles} -l a c=d -o json"),
        "gc --dry-run".to_owned(),
        "gc --dry-run --graphviz --log-format json".to_owned(),
    ] {
        let mut command = command(&world.kubeconfig(), &line);
        let ran = Ran::of(command.env("RUST_LOG", "kcp_kube=debug").spawn().unwrap()).await;
        let steers = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(ran.stdout.contains("[2J"), "{line}: {ran:?}");
        assert!(
            !ran.stdout.contains(steers) && !ran.stderr.contains(steers),
            "{line}: {ran:?}"
        );
    }
}

#[tokio::test]
async fn bash_completes_subcommands_and_flags() {
    for shell in ["zsh", "fish"] {
        let mut completions = command("none".as_ref(), &format!("completions {shell}"));
        (Ran::of(completions.spawn().unwrap()).await).says(0, &["shard-kubeconfig"]);
    }
    let script = format!(
        r#"eval "$('{PROGRAM}' completions bash)"
        complete=$(complete -p kcp-kube | sed 's/.*-F \([^ ]*\).*/\1/')
        try() {{ COMP_WORDS=(kcp-kube "$@"); COMP_CWORD=$#; $complete kcp-kube "${{!#}}" ""; echo "${{COMPREPLY[@]}}"; }}
        try fin; try finalizer remove --include-l; try gc --lead"#
    );
    let mut bash = tokio::process::Command::new("bash");
    let output = bash.args(["-c", &script]).output().await.unwrap();
    let expected = "finalizer\n--include-live\n--leader-elect\n";
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        expected,
        "{output:?}"
    );
}

#[tokio::test]
async fn kubectl_runs_it_as_a_plugin() {
    let Some(kubectl) = program("kubectl") else {
        return;
    };
    let (world, dir) = (World::embedded().await, tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(PROGRAM, dir.path().join("kubectl-kcp_kube")).unwrap();
    let run = async |line: &str| {
        let mut kubectl = command_of(&kubectl, &world.kubeconfig(), line);
        Ran::of(kubectl.env("PATH", dir.path()).spawn().unwrap()).await
    };
    let listed = run("kcp-kube list namespaces --context test").await;
    listed.says(0, &["root:one", "root:two"]);
    (run("kcp-kube list --help").await).says(0, &["Usage: kubectl kcp-kube list"]);
}
