//! One informer over three workspaces that serve `widgets` at different versions, and an update
//! and a delete of each widget. It runs on the embedded kcp: `cargo run -p quickstart`.

use kcp_kube::{
    BoxError,
    testing::{Crd, Kcp},
};
use serde_json::json;
use std::collections::HashMap;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let kcp = Kcp::start_strict().await?;
    let mut paths = HashMap::new();
    for (team, version) in [("red", "v1"), ("green", "v2"), ("blue", "v3beta1")] {
        let workspace = kcp.create_workspace(team)?;
        workspace.install(Crd::new("example.io", "widgets", "Widget").versions([version]))?;
        workspace.create(json!({
            "apiVersion": format!("example.io/{version}"), "kind": "Widget",
            "metadata": {"namespace": "default", "name": "a"}, "spec": {"size": 1},
        }))?;
        println!(
            "{} serves widgets at {version}, and holds default/a",
            workspace.path()
        );
        paths.insert(workspace.cluster().to_owned(), workspace.path().to_owned());
    }

    // Against a real kcp, this line is `Client::infer().await?`.
    let client = kcp.client()?;
    let informer = client.informer("widgets.example.io").start()?;
    informer.synced().await?;
    let mut widgets = informer.store().list();
    widgets.sort_by_key(|widget| paths.get(widget.cluster().as_str()));
    println!(
        "\nOne informer on /clusters/* sees {} widgets.\n",
        widgets.len()
    );

    println!(
        "{:12}{:9}{:8}WHERE THE REQUEST WENT",
        "WORKSPACE", "OUTCOME", "METHOD"
    );
    for widget in &widgets {
        // Neither call names a workspace, a version or a UID.
        let updated = client.update(widget, |json, _version| {
            json["spec"]["size"] = 2.into();
            Ok(())
        });
        let (updated, deleted) = (updated.await?, client.delete(widget).await?);

        // The server's own log of what it received.
        let log = kcp.requests();
        let workspace = &paths[widget.cluster().as_str()];
        for (method, outcome) in [("PUT", updated.outcome()), ("DELETE", deleted.outcome())] {
            let request = log.iter().rfind(|request| request.method == method);
            let path = &request.ok_or("the server saw no such request")?.path;
            println!("{workspace:12}{outcome:9}{method:8}{path}");
        }
    }
    Ok(())
}
