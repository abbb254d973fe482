//! What a census and a migration must not be fooled by.

use crate::versions::fixture::{run, v1, v2, widget};
use kcp_kube::testing::{Export, ExportSpec, Fault, Kcp, Verb, Workspace};
use kcp_kube::versions::{BlockerKind, Versions};
use kcp_kube::{ErrorKind, Source};
use serde_json::json;
use std::time::Duration;

const GROUP: &str = "example.io";
const WIDGETS: &str = "widgets.example.io";

/// A consumer with the widgets `a` and `b` at v1.
async fn at_v1() -> (Kcp, Export, Workspace, Versions) {
    let kcp = Kcp::start_strict().await.unwrap();
    let provider = kcp.create_workspace("provider").unwrap();
    let export = provider
        .export(ExportSpec::new("widgets").resource(v1(GROUP)))
        .unwrap();
    let tenant = kcp.create_workspace("tenant").unwrap();
    tenant.bind(&export).unwrap();
    for name in ["a", "b"] {
        tenant.create(widget(GROUP, name)).unwrap();
    }
    let versions = Versions::new(&kcp.client().unwrap(), WIDGETS).unwrap();
    (kcp, export, tenant, versions)
}

fn switch(export: &Export, fields: &[&str]) {
    export
        .workspace()
        .export(ExportSpec::new("widgets").resource(v2(GROUP, fields)))
        .unwrap();
}

fn patches(kcp: &Kcp) -> usize {
    kcp.requests()
        .iter()
        .filter(|it| it.method == "PATCH")
        .count()
}

#[tokio::test]
async fn only_what_needs_it_is_written_and_a_terminating_object_too() {
    let (kcp, export, tenant, widgets) = at_v1().await;
    tenant
        .patch(
            WIDGETS,
            "b",
            json!({"metadata": {"finalizers": ["example.io/hold"]}}),
        )
        .unwrap();
    tenant.delete(WIDGETS, "b").unwrap();
    switch(&export, &["size"]);
    tenant.create(widget(GROUP, "new")).unwrap();
    assert_eq!(
        run(widgets.migration()).await.1,
        ["a migrated", "b migrated", "new current"]
    );
    assert_eq!(patches(&kcp), 2);
}

#[tokio::test]
async fn a_persisted_annotation_is_unknown_and_is_removed() {
    let (_kcp, export, tenant, widgets) = at_v1().await;
    let forged =
        json!({"metadata": {"annotations": {"kcp.io/original-api-version": "example.io/v2"}}});
    tenant.patch(WIDGETS, "a", forged).unwrap();
    switch(&export, &["size"]);
    let census = widgets.census().await.unwrap();
    assert_eq!(Vec::from_iter(census.stored()), [("v1", 1)]);
    assert_eq!(census.workspaces()[0].unknown(), Some(1));
    assert!(run(widgets.migration()).await.0.is_verified());
    assert_eq!(
        Vec::from_iter(widgets.census().await.unwrap().stored()),
        [("v2", 2)]
    );
}

#[tokio::test]
async fn a_binding_that_lags_is_named_and_nothing_is_trimmed() {
    let (kcp, export, _, widgets) = at_v1().await;
    kcp.hold_bindings();
    switch(&export, &["size"]);
    let (report, lines) = run(widgets.migration().patience(Duration::ZERO).trim()).await;
    assert!(
        lines.len() == 2 && lines[0].contains("still has the schema"),
        "{lines:?}"
    );
    assert_eq!(
        (report.is_verified(), report.trimmed(), patches(&kcp)),
        (false, 0, 0)
    );
    kcp.release_bindings();
    assert!(run(widgets.migration()).await.0.is_verified());
}

#[tokio::test]
async fn a_404_or_a_refusal_is_never_success() {
    let (kcp, export, _, widgets) = at_v1().await;
    switch(&export, &["size"]);
    let details = json!({"name": "a", "group": GROUP, "kind": "widgets"});
    let missing = json!({"kind": "Status", "code": 404, "reason": "NotFound", "details": details});
    kcp.inject(
        Fault::raw(404, missing.to_string())
            .on_verb(Verb::Patch)
            .on_path("/widgets/a"),
    );
    let (report, lines) = run(widgets.migration().patience(Duration::ZERO)).await;
    assert!(
        lines[0].starts_with("a failed") && lines[1] == "b migrated",
        "{lines:?}"
    );
    assert!(!report.is_verified());

    // As from an admission webhook that is not up yet.
    kcp.clear_faults();
    let refused = kcp.inject(Fault::status(403).on_verb(Verb::Patch).times(2));
    assert_eq!(
        run(widgets.migration()).await.1,
        ["a migrated", "b current"]
    );
    assert_eq!(refused.fired(), 2);
}

#[tokio::test]
async fn a_field_is_pruned_only_with_leave() {
    let (kcp, export, _, widgets) = at_v1().await;
    switch(&export, &["replicas"]);
    assert_eq!(
        (run(widgets.migration()).await.0.failed(), patches(&kcp)),
        (2, 0)
    );
    assert_eq!(
        run(widgets.migration().allow_loss()).await.1,
        ["a migrated", "b migrated"]
    );
}

#[tokio::test]
async fn several_apis_of_one_name_are_kept_apart() {
    let (kcp, export, tenant, widgets) = at_v1().await;
    let own = kcp.create_workspace("own").unwrap();
    own.install(v1(GROUP)).unwrap();
    own.create(widget(GROUP, "c")).unwrap();
    let refusal = widgets.migration().run(|_| {}).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    assert_eq!(run(widgets.migration().all()).await.0.current(), 3);
    let client = kcp.client().unwrap();
    let pinned = format!("widgets:{}.{GROUP}", export.identity());
    let single = client
        .with_source(Source::workspace(tenant.path()))
        .unwrap();
    for versions in [
        Versions::new(&client, pinned),
        Versions::new(&single, WIDGETS),
    ] {
        let census = versions.unwrap().census().await.unwrap();
        assert_eq!(Vec::from_iter(census.stored()), [("v1", 2)]);
    }
}

#[tokio::test]
async fn a_shard_that_was_not_looked_at_keeps_the_version() {
    let (kcp, export, _, widgets) = at_v1().await;
    switch(&export, &["size"]);
    assert!(run(widgets.migration().trim()).await.0.is_verified());
    assert_eq!(widgets.census().await.unwrap().blockers("v1"), []);
    let second = kcp.add_shard("second").await.unwrap();
    second.require_token("other");
    let all = kcp.client().unwrap().with_source(Source::shards()).unwrap();
    for versions in [widgets, Versions::new(&all, WIDGETS).unwrap()] {
        let blockers = versions.census().await.unwrap().blockers("v1");
        assert_eq!(blockers[0].kind(), BlockerKind::Unknown);
    }
}
