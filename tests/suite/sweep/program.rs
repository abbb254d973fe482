//! Runs `kcp-kube`, and sets the stage for it.

use crate::support::{DEADLINE, World, text, widget_crd};
use serde_json::{Value, json};
use std::{path::Path, process::Stdio};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

/// `kcp-kube` with the words of `line`.
pub(crate) fn command(kubeconfig: &Path, line: &str) -> Command {
    command_of(env!("CARGO_BIN_EXE_kcp-kube").as_ref(), kubeconfig, line)
}

/// `program` with the words of `line`, and with nothing of this machine's environment.
pub(crate) fn command_of(program: &Path, kubeconfig: &Path, line: &str) -> Command {
    let mut command = Command::new(program);
    command
        .args(line.split_whitespace())
        .env_clear()
        .env("KUBECONFIG", kubeconfig);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command.kill_on_drop(true);
    command
}

pub(crate) async fn sweep(kubeconfig: &Path, line: &str) -> Ran {
    Ran::of(command(kubeconfig, line).arg("-ojson").spawn().unwrap()).await
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) async fn of(child: Child) -> Self {
        let output = timeout(DEADLINE, child.wait_with_output()).await;
        let output = output.expect("the program to end").unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub(crate) async fn after_signal(child: Child, name: &str) -> Self {
        let kill = format!("kill -{name} {}", child.id().unwrap());
        let sent = Command::new("sh").args(["-c", &kill]).status().await;
        assert!(sent.unwrap().success());
        Self::of(child).await
    }

    /// Checks the exit status, and that the output has each of `parts`.
    #[track_caller]
    pub(crate) fn says(&self, code: i32, parts: &[&str]) {
        let said = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.code, Some(code), "{said}");
        for part in parts {
            assert!(said.contains(part), "{part:?} in:\n{said}");
        }
    }

    /// What is on stderr, but for the hint that a kcp with two shards causes.
    pub(crate) fn notes(&self) -> String {
        let lines = self.stderr.split_inclusive('\n');
        lines
            .filter(|line| !line.contains("--all-shards covers"))
            .collect()
    }

    /// The rows, each checked for the fields that are always there.
    pub(crate) fn rows(&self) -> Vec<Value> {
        let row = |line| {
            let row: Value = serde_json::from_str(line).expect(line);
            for field in [
                "cluster",
                "namespace",
                "name",
                "uid",
                "resource",
                "apiVersion",
            ] {
                assert!(row[field].is_string(), "{field} in {line}");
            }
            assert_ne!(
                row["event"].is_string(),
                row["result"].is_string(),
                "{line}"
            );
            assert_eq!(
                row["error"].is_string(),
                row["result"] == "failed",
                "{line}"
            );
            row
        };
        self.stdout.lines().map(row).collect()
    }

    /// Checks the exit status, and the rows in the form of [`brief`].
    #[track_caller]
    pub(crate) fn shows(&self, code: i32, expected: &[&str]) {
        let mut rows = Vec::from_iter(self.rows().iter().map(brief));
        rows.sort();
        assert_eq!(rows, expected, "{self:#?}");
        assert_eq!(self.code, Some(code), "{self:#?}");
    }

    #[track_caller]
    pub(crate) fn fails_with(&self, cause: &str) {
        self.shows(1, &[]);
        assert!(self.stderr.contains(cause), "{cause} in {}", self.stderr);
    }
}

/// `a v1 deleted`, or just `synced`.
fn brief(row: &Value) -> String {
    let version = row["apiVersion"]
        .as_str()
        .and_then(|text| text.rsplit('/').next());
    let parts = [
        row["name"].as_str(),
        version,
        row["event"].as_str(),
        row["result"].as_str(),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

pub(crate) struct Watching {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Watching {
    pub(crate) fn start(kubeconfig: &Path, line: &str) -> Self {
        let mut child = command(kubeconfig, line)
            .args(["--watch", "-o", "json"])
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines }
    }

    pub(crate) async fn line(&mut self) -> Value {
        let line = timeout(DEADLINE, self.lines.next_line())
            .await
            .expect("a line");
        serde_json::from_str(&line.unwrap().expect("the program to go on")).unwrap()
    }

    pub(crate) async fn next(&mut self) -> String {
        brief(&self.line().await)
    }

    pub(crate) async fn signal(self, name: &str) -> Ran {
        Ran::after_signal(self.child, name).await
    }

    pub(crate) async fn stop_reading(self) -> Ran {
        drop(self.lines);
        Ran::of(self.child).await
    }
}

/// Widgets in `default`: workspace 0 serves them at `v1`, workspace 1 at `v2`.
pub(crate) struct Widgets<'a>(pub(crate) &'a World);

impl<'a> Widgets<'a> {
    /// Both hold an `a` that is labelled `expired=true`, and workspace 0 also a `b` that is not.
    pub(crate) async fn arrange(world: &'a World) -> Self {
        let widgets = Self(world);
        for (index, version) in ["v1", "v2"].into_iter().enumerate() {
            let crd = widget_crd(world.group(), version, &[version]);
            world.workspace(index).install(crd).await;
            widgets.add(index, "a", json!({"expired": "true"})).await;
        }
        widgets.add(0, "b", json!({})).await;
        widgets
    }

    pub(crate) async fn add(&self, index: usize, name: &str, labels: Value) -> Value {
        let body = json!({
            "apiVersion": format!("{}/v{}", self.0.group(), index + 1), "kind": "Widget",
            "metadata": {"name": name, "labels": labels},
        });
        let path = self.path(index, "");
        self.0
            .workspace(index)
            .create(path.trim_end_matches('/'), body)
            .await
    }

    pub(crate) fn path(&self, index: usize, name: &str) -> String {
        format!(
            "/apis/{}/v{}/namespaces/default/widgets/{name}",
            self.0.group(),
            index + 1
        )
    }

    pub(crate) async fn get(&self, index: usize, name: &str) -> Option<Value> {
        self.0.workspace(index).get(&self.path(index, name)).await
    }

    pub(crate) async fn uid(&self, index: usize, name: &str) -> String {
        text(&self.get(index, name).await.unwrap()["metadata"]["uid"]).to_owned()
    }

    /// `kcp-kube VERB widgets.<group> REST -o json`.
    pub(crate) async fn sweep(&self, verb: &str, rest: &str) -> Ran {
        sweep(
            &self.0.kubeconfig(),
            &format!("{verb} {} {rest}", self.0.widgets()),
        )
        .await
    }
}
