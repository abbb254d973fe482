//! Runs the shell blocks of the tutorial and of the pages that go on from it, as a reader does in one shell.

use crate::support::{Bare, example, kcp_program, program};
use kcp_kube::testing::process::{free_port, scratch};
use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};
use tokio::process::Command;

const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");
const VERSIONS: &str = include_str!("../../../docs/versions.md");
const PROVIDERS: &str = include_str!("../../../docs/providers.md");
const PATIENCE: Duration = Duration::from_secs(900);

fn shell_blocks(page: &str) -> String {
    let blocks = page.split("```sh\n").skip(1);
    String::from_iter(blocks.map(|rest| rest.split_once("```").unwrap().0))
}

/// Ends the shell and its background jobs, also after a panic.
struct ProcessGroup(u32);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let script = format!("kill -KILL -- -{}", self.0);
        drop(
            std::process::Command::new("bash")
                .args(["-c", &script])
                .output(),
        );
    }
}

/// Puts the programs where the tutorial's `cargo build` would.
fn install(home: &Path, kubectl: &Path) {
    let folder = home.join("target/debug");
    fs::create_dir_all(&folder).unwrap();
    symlink(kubectl, folder.join("kubectl")).unwrap();
    symlink(env!("CARGO_BIN_EXE_kcp-kube"), folder.join("kcp-kube")).unwrap();
    for name in ["database", "database-v2"] {
        symlink(example(name), folder.join(name)).unwrap();
    }
}

#[tokio::test]
async fn kcp() {
    let Some(kcp) = kcp_program() else { return };
    let (Some(kubectl), Some(host)) = (program("kubectl"), Bare::private(&[]).await) else {
        return;
    };
    let home = scratch().unwrap();
    install(home.path(), &kubectl);
    let port = || free_port().unwrap().to_string();
    let script = [
        include_str!("before.sh"),
        &shell_blocks(TUTORIAL).replace("127.0.0.1:8080", "127.0.0.1:$PROBES_PORT"),
        include_str!("pod.sh"),
        &shell_blocks(VERSIONS),
        &shell_blocks(PROVIDERS),
        "kubectl --kubeconfig own.kubeconfig get apiexport databases\n",
    ];
    let log = home.path().join("log");
    let output = fs::File::create(&log).unwrap();
    let mut shell = Command::new("bash")
        .args(["-c", &script.concat()])
        .current_dir(home.path())
        .envs([("HOME", home.path()), ("TMPDIR", home.path())])
        .envs([("KCP_BIN", kcp), ("HOST_KUBECONFIG", host.kubeconfig())])
        .envs(["KCP_PORT", "ETCD_PORT", "PEER_PORT", "PROBES_PORT"].map(|name| (name, port())))
        .env("no_proxy", "127.0.0.1")
        .stdout(output.try_clone().unwrap())
        .stderr(output)
        .process_group(0)
        .spawn()
        .unwrap();
    let _group = ProcessGroup(shell.id().unwrap());
    let ended = tokio::time::timeout(PATIENCE, shell.wait()).await;

    let log = fs::read_to_string(log).unwrap();
    println!("{log}");
    assert!(ended.expect("the commands end").unwrap().success());
    let mut rest = log.as_str();
    for promised in [
        "waiting: ",
        "\n1Gi\n",
        "the definition is safe",
        "ON RECORD",
        "v1 may be unserved and dropped",
    ] {
        rest = rest.split_once(promised).expect(promised).1;
    }
}
