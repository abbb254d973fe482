use kcp_kube::testing::{Claim, ClaimLabelForm, Export, ExportSpec, Kcp, NoBinding, Workspace};
use serde_json::{Value, json};

use crate::embedded::raw::*;

const BINDINGS: &str = "apibindings.apis.kcp.io";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn spec() -> ExportSpec {
    ExportSpec::new("e235")
        .resource(crd())
        .claim(Claim::new("", "configmaps"))
}

/// An export in `root`, a consumer that has not bound it, and the provider's client for the virtual workspace.
async fn exported() -> (Kcp, Export, Workspace, Raw) {
    let kcp = Kcp::start().await.unwrap();
    let (export, consumer) = (
        kcp.root().export(spec()).unwrap(),
        kcp.create_workspace("consumer").unwrap(),
    );
    let raw = Raw::over_tcp(export.config(&kcp.root_shard()));
    (kcp, export, consumer, raw)
}

fn map(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}})
}

fn condition(object: &Value, kind: &str) -> Value {
    object["status"]["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|c| c["type"] == kind)
        .unwrap()["status"]
        .clone()
}

#[tokio::test]
async fn a_binding_brings_the_api_and_the_url_and_takes_them_away() {
    let (kcp, export, consumer, provider) = exported().await;
    assert!(export.urls().is_empty());
    assert_eq!(
        provider.get(ALL_WIDGETS).await.expect(404)["kind"],
        "Status"
    );
    let binding = consumer.bind(&export).unwrap();
    assert_eq!(
        (&binding["status"]["phase"], condition(&binding, "Ready")),
        (&json!("Bound"), json!("True"))
    );
    assert_eq!(
        binding["metadata"]["annotations"]["kcp.io/path"],
        "root:consumer"
    );
    assert_eq!(export.urls(), [export.url(&kcp.root_shard())]);
    let (shard, uid) = (
        Raw(kcp.kube_client()),
        binding["status"]["boundResources"][0]["schema"]["UID"]
            .as_str()
            .unwrap(),
    );
    let bound_crd = format!(
        "/clusters/system:bound-crds/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{uid}"
    );
    assert_eq!(
        shard.get(&bound_crd).await.expect(200)["spec"]["names"]["plural"],
        "widgets"
    );
    assert_eq!(consumer.install(crd()).unwrap_err().code(), 403);

    let mut held = widget("a");
    held["metadata"]["finalizers"] = json!(["example.io/hold"]);
    consumer.create(held).unwrap();
    let mut events = provider.watch(ALL_WIDGETS, "").await;
    consumer.unbind(&export).unwrap();
    assert_eq!(consumer.create(widget("b")).unwrap_err().code(), 405);
    assert_eq!(export.urls().len(), 1);
    let path = format!("/clusters/{}{WIDGETS}/a", consumer.cluster());
    provider
        .patch(
            &format!("{path}/status"),
            MERGE,
            json!({"metadata": {"uid": "other"}}),
        )
        .await
        .expect(409);
    provider
        .patch(&path, MERGE, json!({"metadata": {"finalizers": null}}))
        .await
        .expect(200);
    events
        .expect(&["ADDED a", "MODIFIED a", "DELETED a", "end"])
        .await;
    assert!(export.urls().is_empty() && consumer.list(BINDINGS).unwrap().is_empty());
    shard.get(&bound_crd).await.expect(404);
}

#[tokio::test]
async fn an_identity_filters_full_objects_but_not_metadata() {
    let (kcp, export, consumer, provider) = exported().await;
    consumer.bind(&export).unwrap();
    consumer.create(widget("bound")).unwrap();
    let tenant = kcp.create_workspace("tenant").unwrap();
    tenant.install(crd()).unwrap();
    tenant.create(widget("own")).unwrap();
    let (shard, pinned) = (
        Raw(kcp.kube_client()),
        format!("{ALL_WIDGETS}:{}", export.identity()),
    );
    assert_eq!(shard.get(&pinned).await.names(), ["bound"]);
    assert_eq!(shard.get_as(&pinned, METADATA_LIST).await.names().len(), 2);
    shard
        .get_as(&format!("{ALL_WIDGETS}:other"), METADATA_LIST)
        .await
        .expect(404);
    shard
        .get(&format!(
            "/clusters/root:tenant{WIDGETS}:{}",
            export.identity()
        ))
        .await
        .expect(404);

    kcp.root()
        .export(ExportSpec::new(export.name()).resource(crd().versions(["v2", "v1"])))
        .unwrap();
    let list = provider
        .get_as("/clusters/*/apis/example.io/v2/widgets", METADATA_LIST)
        .await;
    assert_eq!(
        list.body["items"][0]["metadata"]["annotations"]["kcp.io/original-api-version"],
        "example.io/v2"
    );
    assert_eq!(list.names(), ["bound"]);

    assert_eq!(tenant.bind(&export).unwrap()["status"]["phase"], "Binding");
    tenant.uninstall(crd()).unwrap();
    assert_eq!(
        tenant.get(BINDINGS, export.name()).unwrap()["status"]["phase"],
        "Bound"
    );
}

#[tokio::test]
async fn the_virtual_workspace_refuses_as_kcp_does() {
    let (kcp, export, consumer, provider) = exported().await;
    consumer
        .bind_with(&export, [Claim::new("", "configmaps").rejected()])
        .unwrap();
    consumer.create(map("m", json!({}))).unwrap();
    let own = format!("/clusters/{}", consumer.cluster());
    for (path, code) in [
        (format!("{own}{WIDGETS}"), 200),
        (format!("{own}{MAPS}"), 403),
        (format!("{own}/api/v1/secrets"), 403),
        ("/clusters/*/api/v1/secrets".into(), 404),
        (format!("/clusters/root{WIDGETS}"), 403),
        ("/clusters/root/apis/example.io/v1".into(), 200),
        ("/clusters/*/apis/example.io/v2".into(), 404),
        (format!("/clusters/root:consumer{WIDGETS}"), 403),
        (format!("/clusters/*{WIDGETS}"), 400),
        (format!("{ALL_WIDGETS}:{}", export.identity()), 404),
    ] {
        assert_eq!(provider.get(&path).await.code, code, "{path}");
    }
    assert!(
        provider
            .get("/clusters/*/api/v1/configmaps")
            .await
            .names()
            .is_empty()
    );
    consumer
        .bind(&kcp.root().export(ExportSpec::new("other")).unwrap())
        .unwrap();
    assert_eq!(
        provider
            .get("/clusters/*/apis/apis.kcp.io/v1alpha1/apibindings")
            .await
            .names(),
        [export.name()]
    );
    provider
        .send(
            "DELETE",
            &format!("{own}/apis/apis.kcp.io/v1alpha2/apibindings/e235"),
            Value::Null,
        )
        .await
        .expect(403);

    let mut config = kcp.root().provider_config();
    config.cluster_url = kcp.config().cluster_url;
    let on_shard = Raw::over_tcp(config);
    on_shard
        .get("/clusters/*/api/v1/configmaps")
        .await
        .expect(403);
    on_shard.get(&format!("{own}{MAPS}")).await.expect(403);
    on_shard
        .get(&format!("/clusters/root{MAPS}"))
        .await
        .expect(200);
    on_shard
        .get(&format!("/services/apiexport/root/missing{ALL_WIDGETS}"))
        .await
        .expect(500);
}

#[tokio::test(start_paused = true)]
async fn newer_servers_answer_an_unbound_export_with_nothing() {
    let (kcp, export, consumer, _) = exported().await;
    kcp.set_no_binding(NoBinding::Empty);
    let (shard, path) = (
        Raw(kcp.kube_client()),
        format!("/services/apiexport/root/e235{ALL_WIDGETS}"),
    );
    assert_eq!(shard.get(&path).await.expect(200)["metadata"], json!({}));
    let mut events = shard.watch(&path, "allowWatchBookmarks=true").await;
    consumer.bind(&export).unwrap();
    consumer.create(widget("a")).unwrap();
    events.expect(&["silence"]).await;
    assert_eq!(shard.get(&path).await.names(), ["a"]);
}

#[tokio::test]
async fn admission_has_the_last_word_on_claim_labels() {
    const KEY: &str = "claimed.internal.apis.kcp.io/nivGvpADVOkiy8byOFiWNJtFS83Q2BZ7MJRW";
    let (kcp, export, consumer, _) = exported().await;
    let labels = |patch: Value| {
        consumer
            .patch("configmaps", "m", json!({"metadata": {"labels": patch}}))
            .unwrap()["metadata"]["labels"]
            .take()
    };
    consumer.create(map("m", json!({KEY: "forged"}))).unwrap();
    let binding = consumer.bind(&export).unwrap();
    assert_eq!(
        binding["metadata"]["labels"][KEY],
        "LstvmbbzVDDOn90ZbhzSQO5U3DMCf88h1pZ"
    );
    assert_eq!(
        consumer.get("configmaps", "m").unwrap()["metadata"]["labels"],
        Value::Null
    );
    assert_eq!(
        labels(json!({KEY: "forged"})),
        json!({KEY: "3QVjs6pfBjMpLEVYYhysJnroYGsQGlWm05E4qe"})
    );
    kcp.set_claim_label_form(ClaimLabelForm::V1alpha1);
    assert_eq!(
        labels(json!({}))[KEY],
        "b4Kg2cKyX1dvWWHXUOcqu8F80KpNo21FI5jWLW"
    );
    let claim = json!({"resource": "configmaps", "resourceSelector": [{"name": "a", "namespace": "b"}], "state": "Accepted"});
    consumer
        .patch(
            "apibindings.v1alpha1.apis.kcp.io",
            "e235",
            json!({"spec": {"permissionClaims": [claim]}}),
        )
        .unwrap();
    assert_eq!(
        labels(json!({}))[KEY],
        "8g0Uv952X6gx9R3sIFwne8XbaM2ZSS5A13hD25"
    );
    consumer.unbind(&export).unwrap();
    assert_eq!(labels(json!({})), Value::Null);
    kcp.set_claim_admission(false);
    assert_eq!(labels(json!({KEY: "forged"}))[KEY], "forged");
}

#[tokio::test]
async fn a_claim_selector_hides_and_guards_objects() {
    let (_kcp, export, consumer, provider) = exported().await;
    let claim = Claim::new("", "configmaps").selector(json!({"matchLabels": {"shared": "yes"}}));
    let binding = consumer.bind_with(&export, [claim]).unwrap();
    consumer.create(map("private", json!({}))).unwrap();
    let maps = format!("/clusters/{}{MAPS}", consumer.cluster());
    let private = format!("{maps}/private");
    provider
        .send("POST", &maps, map("made", json!({})))
        .await
        .expect(201);
    provider
        .send("POST", &maps, map("outside", json!({"shared": "no"})))
        .await
        .expect(403);
    assert_eq!(
        provider.get("/clusters/*/api/v1/configmaps").await.names(),
        ["made"]
    );
    assert_eq!(
        provider.get(&private).await.expect(404)["details"]["name"],
        "private"
    );
    provider
        .send("PUT", &private, map("private", json!({})))
        .await
        .expect(404);
    provider
        .send("DELETE", &private, Value::Null)
        .await
        .expect(403);

    let old = consumer
        .get("apibindings.v1alpha1.apis.kcp.io", "e235")
        .unwrap();
    assert_eq!(
        old["spec"]["permissionClaims"][0],
        json!({"group": "", "resource": "configmaps", "all": true, "state": "Accepted"})
    );
    consumer.update(old).unwrap();
    assert_eq!(consumer.get(BINDINGS, "e235").unwrap(), binding);
}

#[tokio::test]
async fn a_binding_waits_for_an_export_made_of_raw_v1alpha1_objects() {
    let kcp = Kcp::start().await.unwrap();
    kcp.set_legacy_export_urls(true);
    let (root, consumer) = (kcp.root(), kcp.create_workspace("consumer").unwrap());
    let object = |kind, spec| json!({"apiVersion": "apis.kcp.io/v1alpha1", "kind": kind, "metadata": {"name": "e"}, "spec": spec});
    let ready = || condition(&consumer.get(BINDINGS, "e").unwrap(), "Ready");
    consumer
        .create(object(
            "APIBinding",
            json!({"reference": {"export": {"path": "root", "name": "e"}}}),
        ))
        .unwrap();
    let schema = spec().to_json().remove(0);
    // kcp refuses a schema of several versions without it.
    assert_eq!(schema["spec"]["conversion"]["strategy"], "None");
    root.create(object(
        "APIExport",
        json!({"latestResourceSchemas": [schema["metadata"]["name"]]}),
    ))
    .unwrap();
    assert_eq!(ready(), "False");
    root.create(schema).unwrap();
    assert_eq!(ready(), "True");
    consumer.create(widget("a")).unwrap();

    kcp.add_shard("second").await.unwrap();
    let export = root.get("apiexports.apis.kcp.io", "e").unwrap();
    assert_eq!(export["spec"]["resources"][0]["group"], "example.io");
    assert_eq!(
        export["status"]["virtualWorkspaces"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert!(
        root.list("apiexportendpointslices.apis.kcp.io")
            .unwrap()
            .is_empty()
    );
    root.delete("apiexports.apis.kcp.io", "e").unwrap();
    assert_eq!(
        [
            ready(),
            condition(&consumer.get(BINDINGS, "e").unwrap(), "APIExportValid")
        ],
        ["True", "False"]
    );
}
