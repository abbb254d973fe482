//! What kcp does to single objects.

use kcp_kube::testing::ExportSpec;
use serde_json::{Value, json};

use super::session::{APIS, CRDS, MAPS, Session, WIDGETS, finalizers, named, widget, widgets};
use crate::fidelity::probe::with;
use crate::support::text;

fn schema(spec: Value) -> Value {
    json!({"type": "object", "properties": {"spec": with(&json!({"type": "object"}), spec)}})
}

pub(super) async fn versions_without_conversion(s: &Session<'_>) {
    s.workspaces(&["provider", "tenant"]).await;
    let (number, name) = (json!({"type": "integer"}), json!({"type": "string"}));
    let crd = (widgets().versions(["v1", "v2"]))
        .schema("v1", schema(json!({"properties": {"size": number, "color": name}})))
        .schema("v2", schema(json!({"properties": {"replicas": number, "color": name}, "required": ["replicas"]})));
    s.export(ExportSpec::new("widgets").resource(crd)).await;
    s.bind("tenant", "widgets", json!([])).await;
    s.get(format!("/clusters/<tenant>/{APIS}/apibindings/widgets"))
        .only("status/boundResources")
        .await;

    let direct = format!("/clusters/<tenant>/{WIDGETS}");
    let through_export = format!("/services/apiexport/<provider>/widgets{direct}");
    s.get(&through_export).setup().await;
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    for (name, widgets) in [("direct", &direct), ("exported", &through_export)] {
        let object = with(&widget("v1", name), json!({"spec": {"color": "red"}}));
        s.post(&direct, object).only("spec").await;
        let at_v1 = format!("{widgets}/{name}");
        let at_v2 = at_v1.replace("/v1/", "/v2/");
        s.get(&at_v2).only("apiVersion spec").await;
        s.merge(&at_v1, json!({"metadata": {"labels": {"at": "v1"}}}))
            .only("spec")
            .await;
        s.merge(&at_v2, label.clone())
            .only("spec metadata/generation")
            .await;
        s.get(&at_v1).only("spec metadata/labels").await;
        s.merge(&at_v2, json!({"spec": {"color": "blue"}})).await;
    }

    let held = format!("{direct}/held");
    s.post(
        &direct,
        with(&widget("v1", "held"), finalizers(&["example.io/hold"])),
    )
    .only("spec")
    .await;
    s.delete(held.replace("/v1/", "/v2/")).only("spec").await;
    s.get(&held).only("spec").await;
    s.merge(&held, finalizers(&[]))
        .only("metadata/finalizers")
        .await;
    s.get(&held).await;
}

pub(super) async fn validation_collection_and_reviews(s: &Session<'_>) {
    s.workspaces(&["team"]).await;
    let color = json!({"type": "string", "pattern": "^[a-z]+$"});
    let size = json!({"type": "integer", "minimum": 1, "maximum": 9});
    let side = json!({"type": "string", "enum": ["left", "right"]});
    let spec = schema(json!({"properties": {"size": size, "color": color, "side": side}}));
    let mut crd = widgets()
        .versions(["v1", "v2"])
        .schema("v1", spec)
        .to_json();
    crd["spec"]["versions"][1]["deprecated"] = true.into();
    s.post(format!("/clusters/<team>/{CRDS}"), crd)
        .only("metadata/name")
        .await;
    let (widgets, maps) = (
        format!("/clusters/<team>/{WIDGETS}"),
        format!("/clusters/<team>/{MAPS}"),
    );
    s.get(&widgets).code(200).await;
    s.get(widgets.replace("/v1/", "/v2/")).await;
    for spec in [
        json!({"color": "Red"}),
        json!({"side": "top"}),
        json!({"size": 0}),
        json!({"size": 10}),
        json!({"size": "big"}),
    ] {
        s.post(&widgets, with(&widget("v1", "a"), json!({"spec": spec})))
            .await;
    }
    s.post(
        &widgets,
        with(&widget("v1", "odd"), json!({"spec": {"shape": "round"}})),
    )
    .only("spec")
    .await;
    s.post(&widgets, widget("v1", "Not_DNS")).await;
    s.post(widgets.replace("default", "missing"), widget("v1", "a"))
        .await;
    let misspelt = json!({"metadata": {"name": "a"}, "stringDatta": {"a": "b"}});
    s.post(
        "/clusters/<team>/api/v1/namespaces/default/secrets?fieldValidation=Strict",
        misspelt,
    )
    .await;

    // Only the first write that changes nothing makes a new resourceVersion.
    for (collection, object) in [(&widgets, widget("v1", "a")), (&maps, named("a"))] {
        let mut last = s.post(collection, object.clone()).await;
        for _ in 0..2 {
            last = s
                .merge(format!("{collection}/a"), json!({}))
                .names()
                .since(&last)
                .await;
        }
        s.post(collection, object).await;
    }

    for policy in ["Background", "Foreground", "Orphan"] {
        let name = policy.to_lowercase();
        let (owner, dependent) = (format!("{maps}/{name}"), format!("{maps}/{name}-dependent"));
        let created = s.post(&maps, named(&name)).setup().await;
        s.alias(&name, text(&created["metadata"]["uid"]));
        let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": format!("<{name}>"), "blockOwnerDeletion": true});
        let metadata = json!({"name": format!("{name}-dependent"), "ownerReferences": [reference]});
        s.post(&maps, json!({"metadata": metadata})).names().await;
        // A streaming list takes two seconds, in which kcp's collector learns of the dependent.
        s.stream(&maps, "").unrecorded().await;
        s.delete(format!("{owner}?propagationPolicy={policy}"))
            .only("metadata/finalizers")
            .await;
        s.get(&owner).code(404).await;
        let code = if policy == "Orphan" { 200 } else { 404 };
        s.get(&dependent)
            .only("metadata/name metadata/ownerReferences")
            .code(code)
            .await;
    }

    let (authentication, authorization) = (
        "/clusters/<team>/apis/authentication.k8s.io/v1",
        "/clusters/<team>/apis/authorization.k8s.io/v1",
    );
    let attributes = json!({"verb": "get", "resource": "secrets"});
    for group in [authentication, authorization] {
        s.get(group).only("name kind namespaced verbs").await;
    }
    s.post(
        format!("{authentication}/tokenreviews"),
        json!({"spec": {"token": "unknown"}}),
    )
    .only("kind metadata/name status/authenticated status/user")
    .await;
    s.get(format!("{authentication}/tokenreviews")).await;
    for (plural, spec) in [
        (
            "selfsubjectaccessreviews",
            json!({"resourceAttributes": attributes}),
        ),
        (
            "subjectaccessreviews",
            json!({"resourceAttributes": attributes, "user": "nobody"}),
        ),
    ] {
        s.post(format!("{authorization}/{plural}"), json!({"spec": spec}))
            .only("kind metadata/name spec status/allowed")
            .await;
    }
}
