//! Runs the README's program against two workspaces that serve widgets at different versions.

use kcp_kube::testing::{Crd, Kcp};
use serde_json::json;
use std::{process::Command, time::Duration};

#[tokio::test]
async fn deletes_the_expired_widgets_and_no_others() {
    let kcp = Kcp::start().await.unwrap();
    let workspaces = ["v1", "v2"].map(|version| {
        let workspace = kcp.create_workspace(version).unwrap();
        let crd = Crd::new("example.io", "widgets", "Widget").versions([version]);
        workspace.install(crd).unwrap();
        for (name, expired) in [("old", "true"), ("new", "false")] {
            let widget = json!({
                "apiVersion": format!("example.io/{version}"), "kind": "Widget",
                "metadata": {"name": name, "labels": {"expired": expired}},
            });
            workspace.create(widget).unwrap();
        }
        workspace
    });
    kcp.write_kubeconfig("kubeconfig").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_consumer"));
    let mut program = command.env("KUBECONFIG", "kubeconfig").spawn().unwrap();

    let names = || {
        let lists = workspaces.iter().map(|workspace| workspace.list("widgets.example.io"));
        let widgets = lists.flat_map(Result::unwrap);
        Vec::from_iter(widgets.map(|widget| widget["metadata"]["name"].clone()))
    };
    let swept = tokio::time::timeout(Duration::from_secs(60), async {
        while names().len() > 2 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    let swept = swept.await;
    program.kill().unwrap();
    program.wait().unwrap();
    swept.expect("the program deletes two widgets");
    assert_eq!(names(), ["new", "new"]);
}
