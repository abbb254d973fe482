//! Widgets whose v1 has `spec.size`, on their way to a v2.

use crate::support::{Export, Space, World, eventually, unique};
use kcp_kube::testing::{Crd, ExportSpec};
use kcp_kube::versions::{Migration, MigrationEvent, MigrationReport, MigrationResult};
use serde_json::{Value, json};

pub(crate) fn schema(fields: &[&str]) -> Value {
    let fields = fields
        .iter()
        .map(|field| (*field, json!({"type": "integer"})));
    let spec = json!({"type": "object", "properties": Value::from_iter(fields)});
    json!({"type": "object", "properties": {"spec": spec}})
}

pub(crate) fn v1(group: &str) -> Crd {
    Crd::new(group, "widgets", "Widget").schema("v1", schema(&["size"]))
}

/// Both versions, of which v2 has these fields and is stored.
pub(crate) fn v2(group: &str, fields: &[&str]) -> Crd {
    v1(group)
        .versions(["v1", "v2"])
        .storage("v2")
        .schema("v2", schema(fields))
}

pub(crate) fn widget(group: &str, name: &str) -> Value {
    json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 3}})
}

pub(crate) fn path(group: &str, version: &str) -> String {
    format!("/apis/{group}/{version}/namespaces/default/widgets")
}

/// An export at v1, and a consumer with the widgets `a` and `b`.
pub(crate) async fn bound(world: &World) -> (Export, Space) {
    let (provider, tenant) = tokio::join!(world.new_workspace(), world.new_workspace_on(1));
    let export = provider
        .export(ExportSpec::new("widgets").resource(v1(world.group())))
        .await;
    tenant.bind(&export).await;
    for name in ["a", "b"] {
        tenant
            .create(&path(world.group(), "v1"), widget(world.group(), name))
            .await;
    }
    (export, tenant)
}

pub(crate) async fn publish(export: &Export, tenant: &Space, crd: Crd) {
    tenant
        .bind(
            &export
                .workspace()
                .export(ExportSpec::new("widgets").resource(crd))
                .await,
        )
        .await;
}

/// Waits until a write stores v2, which has `replicas`.
pub(crate) async fn await_switch(space: &Space, group: &str) {
    eventually("v2 to be stored", async || {
        let name = unique("probe");
        let probe = json!({"apiVersion": format!("{group}/v2"), "kind": "Widget", "metadata": {"name": name}, "spec": {"replicas": 1}});
        let stored = space.create(&path(group, "v2"), probe).await;
        space.delete(&format!("{}/{name}", path(group, "v2"))).await;
        (stored["spec"]["replicas"] == 1).then_some(())
    })
    .await;
}

/// The report, and `a migrated` or `a failed: why` for each object, in order.
pub(crate) async fn run(migration: Migration) -> (MigrationReport, Vec<String>) {
    let mut lines = Vec::new();
    let report = migration.run(|event| {
        if let MigrationEvent::Finished(object, _, result) = event {
            lines.push(match result {
                MigrationResult::Failed(error) => format!("{} failed: {error}", object.name()),
                result => format!("{} {result:?}", object.name()).to_lowercase(),
            });
        }
    });
    let report = report.await.unwrap();
    lines.sort();
    (report, lines)
}
