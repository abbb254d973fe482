//! The program, started as a Deployment's pod would be.

use super::manifests::read;
use crate::support::*;
use serde_json::Value;
use std::{fs, path::PathBuf};
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub(super) struct Pod {
    _child: Child,
    files: TempDir,
}

impl Pod {
    /// Runs `cluster/<name>.yaml` with its volumes in a temporary folder, and waits for its probes.
    pub(super) async fn start(
        name: &str,
        kcp: &Space,
        target: Option<&Space>,
        scope: &str,
    ) -> Self {
        let (documents, files) = (
            read(&format!("cluster/{name}.yaml")),
            tempfile::tempdir().unwrap(),
        );
        let of_kind = |kind: &str| documents.iter().find(|it| it["kind"] == kind);
        let pod = &of_kind("Deployment").unwrap()["spec"]["template"]["spec"];
        let (container, root) = (&pod["containers"][0], files.path().to_str().unwrap());
        for mount in elements(&container["volumeMounts"]) {
            let folder = PathBuf::from(format!("{root}{}", text(&mount["mountPath"])));
            fs::create_dir_all(&folder).unwrap();
            let mut volumes = elements(&pod["volumes"]).iter();
            if volumes.find(|it| it["name"] == mount["name"]).unwrap()["secret"].is_object() {
                fs::copy(kcp.kubeconfig(), folder.join("kubeconfig")).unwrap();
                continue;
            }
            for (file, content) in of_kind("ConfigMap").unwrap()["data"].as_object().unwrap() {
                fs::write(folder.join(file), text(content)).unwrap();
            }
            // The manifest's own leads to the cluster around the pod.
            let kubeconfig = folder.join("target.kubeconfig");
            kube::config::Kubeconfig::read_from(&kubeconfig).unwrap();
            fs::copy(target.unwrap().kubeconfig(), kubeconfig).unwrap();
        }

        let (port, declared) = (free_port(), &container["ports"][0]);
        let listen = format!("--listen=:{}", declared["containerPort"]);
        let args = elements(&container["args"])
            .iter()
            .flat_map(|arg| match text(arg) {
                "--all-shards" => scope.split_whitespace(),
                arg => arg.split_whitespace(),
            })
            .map(|arg| match arg {
                arg if arg.starts_with("--listen") => {
                    assert_eq!(arg, listen);
                    format!("--listen=127.0.0.1:{port}")
                }
                arg => arg.replace("=/", &format!("={root}/")),
            });
        let mut command = Command::new(env!("CARGO_BIN_EXE_kcp-kube"));
        command.args(args).arg("--lease-duration=4");
        command.stderr(fs::File::create(files.path().join("log")).unwrap());
        let child = command.env_remove("RUST_LOG").kill_on_drop(true).spawn();
        let pod = Self {
            _child: child.unwrap(),
            files,
        };
        for probe in ["livenessProbe", "readinessProbe"] {
            let get: &Value = &container[probe]["httpGet"];
            assert_eq!(get["port"], declared["name"]);
            until_probe_passes(port, text(&get["path"])).await;
        }
        pod
    }

    pub(super) fn log(&self) -> String {
        fs::read_to_string(self.files.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Pod {
    /// Shows with a failed test.
    fn drop(&mut self) {
        println!("{}", self.log());
    }
}
