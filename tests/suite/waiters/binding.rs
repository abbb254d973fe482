//! A binding is `Bound` a moment before its API is served.

use crate::support::{DEADLINE, JSON, World, eventually, kcp_scenarios};
use kcp_kube::Client;
use kcp_kube::testing::{Crd, ExportSpec};
use serde_json::json;

kcp_scenarios!(the_api_can_be_used_when_the_wait_ends);

async fn the_api_can_be_used_when_the_wait_ends(world: World) {
    let (provider, tenant) = tokio::join!(world.new_workspace(), world.new_workspace());
    let client = Client::from_config(world.config()).unwrap();
    let workspace = client.workspace(tenant.cluster()).unwrap();
    // On a real kcp the gap shows about every other time.
    for name in ["a", "b", "c", "d", "e", "f", "g"] {
        let group = format!("{name}.{}", world.group());
        let spec = ExportSpec::new(name).resource(Crd::new(&group, "widgets", "Widget"));
        provider.export(spec).await;
        let binding = json!({
            "apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIBinding", "metadata": {"name": name},
            "spec": {"reference": {"export": {"path": provider.path(), "name": name}}},
        });
        let bindings = "/apis/apis.kcp.io/v1alpha2/apibindings";
        let bind = async || {
            (tenant.raw("POST", bindings, JSON, &binding).await.status == 201).then_some(())
        };
        eventually("the binding to be admitted", bind).await;

        workspace.wait(DEADLINE).binding(name).await.unwrap();
        let metadata = json!({"namespace": "default", "name": "first"});
        let widget =
            json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": metadata});
        workspace
            .create(format!("widgets.{group}"), &widget)
            .await
            .unwrap();
    }
}
