//! How the environment chooses a `TestKcp`. Each choice is made in a process of its own.

use crate::support::{DEADLINE, real_test_kcp};
use kcp_kube::{
    Client,
    provider::locate,
    testing::{RealKcp, TestKcp},
};
use tokio::process::Command;

const SERVER: &str = "KCP_KUBE_TEST_SERVER";
const KUBECONFIG: &str = "KCP_KUBE_TEST_KUBECONFIG";

#[tokio::test]
async fn a_users_test() {
    let kcp = TestKcp::start().await.unwrap();
    let team = kcp.create_workspace_on(1).await.unwrap();
    let from_file = Client::from_kubeconfig(team.kubeconfig()).await.unwrap();
    let from_config = Client::from_config(team.config()).unwrap();
    for client in [team.client(), &from_file, &from_config] {
        let found = locate(&client.own_workspace().unwrap()).await.unwrap();
        assert_eq!(found.path(), team.path());
        assert_eq!(found.cluster(), team.cluster());
        assert_eq!(found.shard(), kcp.shards().last().map(String::as_str));
    }
    let is_embedded = kcp.as_embedded().is_some();
    println!("embedded: {is_embedded}, in {} ", team.path());
}

/// What [`a_users_test`] prints, as an error if it fails.
async fn run_with(variables: &[(&str, &str)]) -> Result<String, String> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "real_kcp::choice::a_users_test", "--nocapture"]);
    command.env_remove(SERVER).env_remove(KUBECONFIG);
    command.envs(variables.iter().copied()).kill_on_drop(true);
    let output = command.output().await.unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    output.status.success().then(|| said.clone()).ok_or(said)
}

#[tokio::test]
async fn a_real_kcp_that_was_asked_for_is_never_replaced() {
    let dir = tempfile::tempdir().unwrap();
    let missing = dir.path().join("missing");
    let missing = missing.to_str().unwrap();
    for variables in [&[][..], &[(SERVER, "embedded"), (KUBECONFIG, missing)]] {
        let said = run_with(variables).await.unwrap();
        assert!(said.contains("embedded: true"), "{said}");
    }
    for (variables, cause) in [
        (&[(SERVER, "real")][..], SERVER),
        (
            &[
                (SERVER, "kcp"),
                ("KCP_BIN", missing),
                ("KCP_KUBE_TEST_SHARDS", ""),
            ],
            "KCP_BIN",
        ),
        (&[(SERVER, "kcp"), ("KCP_KUBE_TEST_SHARDS", "3")], "1 or 2"),
        (&[(KUBECONFIG, missing)], missing),
    ] {
        let said = run_with(variables).await.unwrap_err();
        assert!(said.contains(cause), "{said}");
    }
}

mod a_running_kcp_is_used_and_left_clean {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn kcp() {
        if real_test_kcp().await.is_none() {
            return;
        }
        let (kcp, file) = (
            RealKcp::shared().await.unwrap(),
            tempfile::NamedTempFile::new().unwrap(),
        );
        kcp.write_kubeconfig(&file).unwrap();
        let said = run_with(&[(KUBECONFIG, file.path().to_str().unwrap())]).await;
        let said = said.unwrap();
        let (_, rest) = said.split_once("embedded: false, in root:").expect(&said);
        let (name, _) = rest.split_once(' ').unwrap();

        let root = Client::from_config(kcp.config()).unwrap().workspace("root");
        let wait = root.unwrap().wait(DEADLINE * 2);
        let workspace = wait.object("workspaces.tenancy.kcp.io", None, name);
        workspace.deleted().await.unwrap();
    }
}
