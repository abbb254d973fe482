//! APIExports, their bindings, slices, virtual workspaces and claims.

use kcp_kube::testing::{Claim, Crd, ExportSpec};
use serde_json::{Value, json};

use super::session::{
    APIS, CRDS, MAPS, OLD_APIS, Session, WIDGETS, binding, finalizers, named, widget, widgets,
};
use crate::fidelity::probe::with;
use crate::support::{elements, text};

const VIRTUAL: &str = "/services/apiexport/<provider>/widgets/clusters";
const NEW_EVENTS: &str = "apis/events.k8s.io/v1/namespaces/default/events";
const RESOURCE: &str = "name kind namespaced verbs";
const SLICE: &str = "spec status/endpoints status/conditions";

fn slice(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIExportEndpointSlice", "metadata": {"name": name}, "spec": spec})
}

fn has_urls(count: usize) -> impl Fn(u16, &Value) -> bool {
    move |_, slice| {
        let status = &slice["status"];
        elements(&status["endpoints"]).len() == count && elements(&status["conditions"]).len() >= 2
    }
}

fn fails(_: u16, object: &Value) -> bool {
    let conditions = elements(&object["status"]["conditions"]);
    conditions.iter().any(|c| c["status"] == "False") && object["status"]["endpoints"].is_null()
}

pub(super) async fn exports_bindings_and_slices(s: &Session<'_>) {
    s.workspaces(&["provider", "tenant", "rival"]).await;
    let spec = ExportSpec::new("widgets").resource(widgets());
    let schema = with(
        &spec.to_json()[0],
        json!({"spec": {"names": {"listKind": null}}}),
    );
    s.post(
        format!("/clusters/<provider>/{OLD_APIS}/apiresourceschemas"),
        schema,
    )
    .await;
    s.export(spec).await;
    let export = format!("/clusters/<provider>/{APIS}/apiexports/widgets");
    s.get(&export)
        .only("metadata/annotations spec/resources status/identityHash status/virtualWorkspaces")
        .await;
    s.get(export.replace(APIS, OLD_APIS))
        .only("apiVersion spec/latestResourceSchemas")
        .await;

    let slices = format!("/clusters/<provider>/{OLD_APIS}/apiexportendpointslices");
    let (automatic, own) = (format!("{slices}/widgets"), format!("{slices}/own"));
    let reference = |name| json!({"export": {"path": "<top>:provider", "name": name}});
    s.get(&automatic).only(SLICE).until(has_urls(0)).await;
    s.post(&slices, slice("dangling", reference("missing")))
        .await;
    s.post(&slices, slice("own", reference("widgets")))
        .only("spec")
        .code(201)
        .await;
    let partitioned = with(&reference("widgets"), json!({"partition": "missing"}));
    s.post(&slices, slice("partitioned", partitioned))
        .only("spec")
        .await;

    let bindings = format!("/clusters/<tenant>/{APIS}/apibindings");
    let bound = format!("{bindings}/widgets");
    s.post(&bindings, binding("missing", json!([]))).await;
    s.bind("tenant", "widgets", json!([])).await;
    let status = "metadata/finalizers status/phase status/apiExportClusterName status/boundResources status/conditions";
    let all_true = |_, binding: &Value| elements(&binding["status"]["conditions"]).len() >= 6;
    s.get(&bound).only(status).until(all_true).await;
    s.get(bound.replace(APIS, OLD_APIS))
        .only("apiVersion spec/reference")
        .await;
    s.get(&automatic).only(SLICE).until(has_urls(1)).await;
    s.get(&own).only(SLICE).until(has_urls(1)).await;
    s.get(format!("{slices}/partitioned"))
        .only(SLICE)
        .until(fails)
        .await;
    s.get("/clusters/<tenant>/apis/<group>").code(200).await;
    s.get("/clusters/<tenant>/apis/<group>/v1")
        .only(RESOURCE)
        .await;
    s.get("/clusters/<tenant>/apis/<group>/v9").await;
    s.get("/clusters/<provider>/apis/<group>").await;
    s.get("/clusters/<provider>/apis/<group>/v1").await;
    s.get(format!("/clusters/<provider>/{WIDGETS}")).await;
    s.get(format!("/clusters/<tenant>/{CRDS}")).names().await;
    s.post(
        format!("/clusters/<tenant>/{CRDS}?dryRun=All"),
        widgets().to_json(),
    )
    .only("metadata/name")
    .await;

    s.install("rival", widgets()).await;
    let rival = format!("/clusters/<rival>/{APIS}/apibindings");
    s.post(&rival, binding("widgets", json!([])))
        .only("spec/reference")
        .await;
    let conflicts = |_, binding: &Value| binding["status"].to_string().contains("NamingConflicts");
    s.get(format!("{rival}/widgets"))
        .only("status/phase status/boundResources")
        .until(conflicts)
        .await;
    s.delete(format!("{rival}/widgets")).unrecorded().await;

    // Objects outlive the export, and hold their binding.
    let held = format!("/clusters/<tenant>/{WIDGETS}/held");
    let object = with(&widget("v1", "held"), finalizers(&["example.io/hold"]));
    s.post(format!("/clusters/<tenant>/{WIDGETS}"), object)
        .await;
    s.delete(&export).await;
    s.get(&automatic).code(404).await;
    s.get(&own).only(SLICE).until(fails).await;
    s.get(&bound)
        .only("status/phase status/boundResources")
        .until(fails)
        .await;
    s.get(&held).await;
    s.delete(&bound)
        .only("metadata/deletionTimestamp metadata/finalizers")
        .await;
    s.get(&held)
        .until(|_, held| held["metadata"]["deletionTimestamp"].is_string())
        .await;
    s.get(&bound)
        .only("metadata/deletionTimestamp metadata/finalizers")
        .await;
    s.merge(&held, finalizers(&[])).only("metadata/name").await;
    s.get(&bound).code(404).await;
    s.get(&held)
        .until(|code, body| code == 404 && body.is_null())
        .await;
    s.get("/clusters/*/apis/<group>/v1/widgets")
        .by_shard_admin()
        .metadata()
        .code(200)
        .await;
}

pub(super) async fn virtual_workspace(s: &Session<'_>) {
    s.workspaces(&["provider", "tenant", "stranger"]).await;
    s.export(ExportSpec::new("widgets").resource(widgets().versions(["v1", "v2"])))
        .await;
    let all = |version| format!("{VIRTUAL}/*/apis/<group>/{version}/widgets");
    s.get(all("v1")).code(200).await;
    s.get(all("v1")).metadata().await;
    s.stream(all("v1"), "").metadata().await;
    s.get(format!("{VIRTUAL}/*/{APIS}/apibindings")).await;
    s.get(format!("{VIRTUAL}/*/apis"))
        .only("name preferredVersion")
        .await;
    s.get(format!("{VIRTUAL}/*/apis/<group>/v1"))
        .only(RESOURCE)
        .await;
    s.get(format!("{VIRTUAL}/*/{APIS}")).only(RESOURCE).await;
    s.get(format!("{VIRTUAL}/*/apis/<group>/v9")).await;

    s.bind("tenant", "widgets", json!([])).await;
    let widgets = format!("{VIRTUAL}/<tenant>/{WIDGETS}");
    let a = format!("{widgets}/a");
    s.post(&widgets, widget("v1", "a")).code(201).await;
    s.get(all("v1")).count(1).await;
    s.get(all("v2")).metadata().await;
    s.stream(all("v2"), "")
        .metadata()
        .only("metadata/name metadata/annotations")
        .await;
    s.get(&widgets)
        .metadata()
        .only("metadata/name metadata/annotations")
        .await;
    s.get(format!("{VIRTUAL}/*/{APIS}/apibindings"))
        .only("metadata/name status/phase")
        .await;
    s.get(format!("{VIRTUAL}/<tenant>/{APIS}/apibindings/widgets"))
        .only("status/phase")
        .await;
    s.delete(format!("{VIRTUAL}/<tenant>/{APIS}/apibindings/widgets"))
        .await;
    s.get(format!("{widgets}/missing")).await;
    s.merge(format!("{widgets}/missing"), json!({})).await;
    s.delete(format!("{widgets}/missing")).await;
    s.merge(&a, json!({"spec": {"size": 2}})).await;
    s.merge(format!("{a}/status"), json!({"status": {"ready": true}}))
        .await;
    s.get(format!("{VIRTUAL}/*/{WIDGETS}")).await;
    s.get(format!("{VIRTUAL}/*/api/v1/configmaps")).await;
    s.get(format!("{VIRTUAL}/<tenant>/{MAPS}")).await;
    s.get(format!("{VIRTUAL}/<stranger>/{WIDGETS}")).await;
    s.get(format!("{VIRTUAL}/<stranger>/{WIDGETS}/a")).await;
    s.get(format!("{VIRTUAL}/<stranger>/{WIDGETS}"))
        .by_shard_admin()
        .await;
    s.get(format!("{VIRTUAL}/<stranger>/{WIDGETS}/a"))
        .by_shard_admin()
        .await;
    s.get(format!("{VIRTUAL}/<stranger>/apis/<group>/v1"))
        .only("name")
        .await;
    s.get(format!("{VIRTUAL}/<top>:tenant/{WIDGETS}")).await;
    let unknown = "/services/apiexport/<provider>/missing/clusters/*/apis/<group>/v1/widgets";
    s.get(unknown).await;
    s.get(unknown).by_shard_admin().await;

    // The virtual workspace turns an apply into an update, with which the next apply conflicts.
    for (subresource, field) in [("", "spec"), ("/status", "status")] {
        let path = format!("{widgets}/b{subresource}?fieldManager=provider");
        let intent = |value| with(&widget("v1", "b"), json!({"spec": null, field: value}));
        s.apply(&path, intent(json!({"size": 1, "color": "red"})))
            .only("spec status")
            .await;
        s.apply(&path, intent(json!({"size": 2}))).await;
        s.apply(path + "&force=true", intent(json!({"size": 2})))
            .only("spec status")
            .await;
    }
    s.delete(&a).await;

    // kcp lets a CRD in over a bound resource, and goes on serving the binding's.
    let crd = Crd::new("<group>", "widgets", "Widget").to_json();
    s.post(format!("/clusters/<tenant>/{CRDS}"), crd)
        .names()
        .await;
    s.get(format!("/clusters/<tenant>/{WIDGETS}")).names().await;
}

pub(super) async fn identities(s: &Session<'_>) {
    s.workspaces(&["provider", "tenant"]).await;
    let spec = ExportSpec::new("widgets").resource(widgets());
    let export = spec.to_json().pop().unwrap();
    s.export(spec).await;
    s.bind("tenant", "widgets", json!([])).await;
    let objects = format!("/clusters/<tenant>/{WIDGETS}");
    s.post(&objects, widget("v1", "a")).names().await;

    let exports = format!("/clusters/<provider>/{APIS}/apiexports");
    let secrets = "/clusters/<provider>/api/v1/namespaces/kcp-system/secrets";
    let secret = s.get(format!("{secrets}/widgets")).names().await;
    let secret = with(&named("saved"), json!({"data": secret["data"]}));
    s.post(secrets, secret).setup().await;
    let saved =
        json!({"spec": {"identity": {"secretRef": {"namespace": "kcp-system", "name": "saved"}}}});
    s.delete(format!("{secrets}/widgets")).await;
    let bound = format!("/clusters/<tenant>/{APIS}/apibindings/widgets");
    for (alias, export) in [("new", export.clone()), ("restored", with(&export, saved))] {
        s.delete(format!("{exports}/widgets")).await;
        s.post(&exports, export).names().await;
        let export = s.get(format!("{exports}/widgets"));
        let export = export
            .until(|_, export| export["status"]["identityHash"].is_string())
            .unrecorded()
            .await;
        let identity = &export["status"]["identityHash"];
        // The first alias of a value wins, so a restored identity shows under its old name.
        s.alias(&format!("{alias}-identity"), text(identity));
        s.get(&bound)
            .only("status/phase status/boundResources")
            .until(|_, b| b["status"]["boundResources"][0]["schema"]["identityHash"] == *identity)
            .await;
    }
    s.get(&objects).names().await;
}

pub(super) async fn claims(s: &Session<'_>) {
    s.workspaces(&["provider", "tenant"]).await;
    let gadgets = Crd::new("<group>", "gadgets", "Gadget");
    let new_events = Claim::new("events.k8s.io", "events");
    s.export(
        ExportSpec::new("gadgets")
            .resource(gadgets)
            .claim(new_events.clone()),
    )
    .await;
    let claims = [
        Claim::new("", "configmaps"),
        Claim::new("", "events"),
        Claim::new("", "serviceaccounts").verbs(["get", "list"]),
        Claim::new("", "secrets").rejected(),
        Claim::new("<group>", "gadgets").identity("<gadgets-identity>"),
    ];
    let spec = ExportSpec::new("widgets").resource(widgets());
    s.export(claims.iter().cloned().fold(spec, ExportSpec::claim))
        .await;
    s.post(format!("/clusters/<tenant>/{MAPS}"), named("older"))
        .await;
    s.post(
        "/clusters/<tenant>/api/v1/namespaces/default/secrets",
        named("private"),
    )
    .await;
    s.bind(
        "tenant",
        "widgets",
        claims.iter().map(Claim::to_json).collect(),
    )
    .await;

    let tenant = format!("{VIRTUAL}/<tenant>");
    s.get(format!("{tenant}/{MAPS}/older"))
        .only("metadata/labels")
        .code(200)
        .await;
    s.get(format!("{VIRTUAL}/*/api/v1/configmaps"))
        .names()
        .count(3)
        .await;
    s.get(format!(
        "{VIRTUAL}/*/api/v1/configmaps?fieldSelector=metadata.name%3Dolder"
    ))
    .only("metadata/annotations")
    .await;
    s.post(format!("{tenant}/{MAPS}"), named("newer")).await;
    let typed = |kind: &str, object| with(&object, json!({"apiVersion": "v1", "kind": kind}));
    s.post(
        format!("{tenant}/{MAPS}"),
        typed("ConfigMap", named("newer")),
    )
    .only("metadata/labels")
    .await;
    s.merge(
        format!("/clusters/<tenant>/{MAPS}/newer"),
        json!({"metadata": {"labels": null}}),
    )
    .only("metadata/labels")
    .await;
    s.get(format!("{VIRTUAL}/*/api/v1")).only("name").await;

    s.get(format!("{VIRTUAL}/*/api/v1/secrets")).names().await;
    s.get(format!(
        "{tenant}/api/v1/namespaces/default/secrets/private"
    ))
    .await;
    let account = format!("{tenant}/api/v1/namespaces/default/serviceaccounts/default");
    s.get(&account).names().code(200).await;
    s.delete(&account).await;

    let events = format!("{tenant}/api/v1/namespaces/default/events");
    let event = json!({"metadata": {"name": "e"}, "involvedObject": {"namespace": "default"}});
    s.post(&events, typed("Event", event)).names().await;
    s.merge(format!("{events}/e"), json!({"count": 2}))
        .only("count")
        .await;
    s.get(format!("{events}/e")).names().await;

    let events = format!("{tenant}/{NEW_EVENTS}");
    let event = json!({
        "apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": {"name": "new"},
        "eventTime": "2026-01-01T00:00:00.000000Z", "reportingController": "a", "reportingInstance": "a",
        "action": "Tested", "reason": "Test", "type": "Normal", "regarding": {"namespace": "default"},
    });
    s.post(&events, event)
        .only("metadata/name metadata/labels")
        .await;
    s.get(format!("{events}/new")).names().await;
    let series = json!({"series": {"count": 2, "lastObservedTime": "2026-01-01T00:00:01.000000Z"}});
    s.merge(format!("{events}/new"), series)
        .only("series")
        .await;

    // Nobody has bound the claimed gadgets.
    let all = format!("{VIRTUAL}/*/apis/<group>/v1/gadgets");
    s.get(&all).code(200).await;
    s.get(&all).metadata().await;
    s.stream(&all, "").metadata().await;
    let gadgets = "apis/<group>/v1/namespaces/default/gadgets";
    let gadget = json!({"apiVersion": "<group>/v1", "kind": "Gadget", "metadata": {"name": "a"}});
    s.get(format!("{tenant}/{gadgets}/a")).await;
    s.merge(format!("{tenant}/{gadgets}/a"), json!({})).await;
    s.delete(format!("{tenant}/{gadgets}/a")).await;
    s.post(format!("{tenant}/{gadgets}"), gadget.clone()).await;
    s.bind("tenant", "gadgets", json!([new_events.to_json()]))
        .await;
    s.post(format!("/clusters/<tenant>/{gadgets}"), gadget)
        .names()
        .await;
    s.get(&all).names().count(1).await;

    s.get(format!(
        "/services/apiexport/<provider>/gadgets/clusters/<tenant>/{NEW_EVENTS}"
    ))
    .await;

    let binding = format!("/clusters/<tenant>/{APIS}/apibindings/widgets");
    let rejected = claims.map(|claim| claim.rejected().to_json());
    s.merge(&binding, json!({"spec": {"permissionClaims": rejected}}))
        .setup()
        .await;
    s.get(format!("{VIRTUAL}/*/api/v1/configmaps"))
        .count(0)
        .await;
    s.get(format!("{tenant}/{MAPS}/older")).code(403).await;
    s.get(format!("/clusters/<tenant>/{MAPS}/older"))
        .only("metadata/name metadata/labels")
        .await;
}

/// What a provider does that publishes its API, and keeps a Secret and Events for each object.
pub(super) async fn a_provider_at_work(s: &Session<'_>) {
    s.workspaces(&["provider", "tenant"]).await;
    let claims = [Claim::new("", "secrets"), Claim::new("", "events")];
    let spec = ExportSpec::new("widgets").resource(widgets());
    let spec = claims.iter().cloned().fold(spec, ExportSpec::claim);
    let schemas = format!("/clusters/<provider>/{OLD_APIS}/apiresourceschemas");
    let schema = spec.to_json().remove(0);
    s.post(&schemas, with(&schema, named("v1.gadgets.<group>")))
        .await;
    s.export(spec).await;
    // The message quotes the whole spec as Go prints it.
    let change = json!({"spec": {"scope": "Cluster"}});
    let name = text(&schema["metadata"]["name"]);
    let refusal = s.merge(format!("{schemas}/{name}"), change).unrecorded();
    let refusal = refusal.await;
    assert_eq!(refusal["code"], 403);
    assert!(text(&refusal["message"]).contains("is immutable"));

    s.bind("tenant", "widgets", json!([])).await;
    let bound = format!("/clusters/<tenant>/{APIS}/apibindings/widgets");
    let asked = "status/exportPermissionClaims status/appliedPermissionClaims";
    s.get(&bound).only(asked).phase("Bound").await;
    let answers = claims.map(|claim| claim.to_json());
    s.merge(
        &bound,
        json!({"spec": {"permissionClaims": [answers[1], answers[0]]}}),
    )
    .setup()
    .await;
    s.get(&bound)
        .only("status/appliedPermissionClaims")
        .until(|_, it| elements(&it["status"]["appliedPermissionClaims"]).len() == 2)
        .await;

    let inside = format!("{VIRTUAL}/<tenant>/api/v1/namespaces/default");
    let owner = s.post(format!("/clusters/<tenant>/{WIDGETS}"), widget("v1", "a"));
    let uid = owner.setup().await["metadata"]["uid"].take();
    s.alias("owner", text(&uid));
    let owner = json!({
        "apiVersion": "<group>/v1", "kind": "Widget", "name": "a", "uid": "<owner>",
        "controller": true, "blockOwnerDeletion": true,
    });
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "stringData": {"size": "1"},
        "metadata": {"name": "a", "ownerReferences": [owner]},
    });
    let shown = "data type metadata/labels metadata/ownerReferences";
    s.post(format!("{inside}/secrets"), secret.clone())
        .only(shown)
        .code(201)
        .await;
    s.post(format!("{inside}/secrets"), secret.clone()).await;
    let one = format!("{inside}/secrets/a");
    s.merge(&one, json!({"stringData": {"size": "2"}}))
        .only(shown)
        .await;
    s.put(&one, secret).only(shown).await;

    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "a.1"}, "count": 1,
        "involvedObject": {"kind": "Widget", "namespace": "default", "name": "a"},
    });
    let counted = format!("{inside}/events/a.1");
    s.post(format!("{inside}/events"), event.clone())
        .only("count metadata/labels")
        .await;
    s.put(&counted, with(&event, json!({"count": 2})))
        .only("count")
        .await;
    s.merge(&counted, json!({"count": 3})).only("count").await;
    s.merge(format!("{inside}/events/missing"), json!({"count": 3}))
        .await;

    s.delete(format!("{VIRTUAL}/<tenant>/{WIDGETS}/a"))
        .setup()
        .await;
    s.get(&one).code(404).await;
}
