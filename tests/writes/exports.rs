//! Writes through an APIExport's virtual workspace, and to `plural:identity`.

use crate::scene::{failure, observe, outcome};
use kcp_kube::testing::{Claim, Crd, Export, ExportSpec, Fault, Kcp, Verb, Workspace};
use kcp_kube::{Client, ErrorKind, Lookup, Outcome, Patch, Resource, Source};
use serde_json::{Value, json};

const WIDGETS: &str = "widgets.example.io";

fn crd() -> Crd {
    Crd::new("example.io", "widgets", "Widget").status()
}

fn widget() -> Value {
    json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"size": 1}})
}

/// An export of widgets that claims ConfigMaps, and a consumer that shares those labelled `share`.
async fn bound() -> (Kcp, Export, Workspace) {
    let kcp = Kcp::start().await.unwrap();
    let claim = Claim::new("", "configmaps");
    let spec = ExportSpec::new("widgets")
        .resource(crd())
        .claim(claim.clone());
    let export = kcp
        .create_workspace("provider")
        .unwrap()
        .export(spec)
        .unwrap();
    let consumer = kcp.create_workspace("consumer").unwrap();
    let shared = claim.selector(json!({"matchLabels": {"share": "yes"}}));
    consumer.bind_with(&export, [shared]).unwrap();
    (kcp, export, consumer)
}

fn provider(export: &Export) -> Client {
    let client = Client::from_config(export.workspace().provider_config()).unwrap();
    client
        .with_source(Source::endpoint_slice(export.name()))
        .unwrap()
}

#[tokio::test]
async fn writes_go_back_through_the_virtual_workspace() {
    let (kcp, export, consumer) = bound().await;
    let other = kcp.create_workspace("other").unwrap();
    other.bind(&export).unwrap();
    let client = provider(&export);
    let mut fetches = Vec::new();
    for workspace in [&consumer, &other] {
        let seen = observe(&client, WIDGETS, &workspace.create(widget()).unwrap()).await;
        let update = client.update(&seen, |json, _| {
            json["spec"]["size"] = 2.into();
            Ok(())
        });
        assert_eq!(outcome(update).await, Outcome::Updated);
        let ready = || {
            client
                .patch(
                    &seen,
                    Patch::merge("v1", json!({"status": {"ready": true}})),
                )
                .status()
        };
        assert_eq!(outcome(ready()).await, Outcome::Updated);
        let stored = workspace.get(WIDGETS, "a").unwrap();
        assert_eq!(
            (&stored["spec"]["size"], &stored["status"]["ready"]),
            (&json!(2), &json!(true))
        );

        assert_eq!(outcome(client.delete(&seen)).await, Outcome::Deleted);
        let delete = kcp
            .requests()
            .into_iter()
            .rfind(|r| r.method == "DELETE")
            .unwrap();
        let (provider, cluster) = (export.workspace().cluster(), workspace.cluster());
        let expected = format!(
            "/services/apiexport/{provider}/widgets/clusters/{cluster}/apis/example.io/v1/namespaces/default/widgets/a"
        );
        assert_eq!(delete.path, expected);

        // The export provides widgets, so it shows all that exist.
        assert_eq!(outcome(client.delete(&seen)).await, Outcome::Gone);
        assert_eq!(
            outcome(client.patch(&seen, Patch::apply(widget()))).await,
            Outcome::Gone
        );
        let namesake = workspace.create(widget()).unwrap();
        assert_eq!(outcome(ready()).await, Outcome::Replaced);
        assert_eq!(outcome(client.delete(&seen)).await, Outcome::Replaced);
        assert_eq!(workspace.get(WIDGETS, "a").unwrap(), namesake);
        fetches.push(client.discovery_stats().fetches);
    }
    assert_eq!(fetches[0], fetches[1], "all consumers share one entry");
}

#[tokio::test]
async fn a_claimed_object_that_is_hidden_is_not_gone() {
    let (_kcp, export, consumer) = bound().await;
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "labels": {"share": "yes"}}});
    let client = provider(&export);
    let seen = observe(&client, "configmaps", &consumer.create(map).unwrap()).await;
    let label = || client.edit_metadata(&seen).label("seen", "yes");
    assert_eq!(outcome(label()).await, Outcome::Updated);

    let hidden = consumer
        .patch("configmaps", "a", json!({"metadata": {"labels": null}}))
        .unwrap();
    let lookup = client.get(&seen).await.unwrap();
    assert!(matches!(lookup, Lookup::NotVisible) && !lookup.is_gone());
    assert_eq!(outcome(label()).await, Outcome::NotVisible);
    assert_eq!(
        outcome(client.update(&seen, |_, _| Ok(()))).await,
        Outcome::NotVisible
    );
    assert_eq!(outcome(client.delete(&seen)).await, Outcome::NotVisible);
    assert_eq!(consumer.get("configmaps", "a").unwrap(), hidden);

    // A claim that is withdrawn says nothing about the object.
    consumer
        .bind_with(&export, [Claim::new("", "configmaps").rejected()])
        .unwrap();
    assert_eq!(
        failure(client.delete(&seen)).await.kind(),
        ErrorKind::Forbidden
    );
}

#[tokio::test]
async fn a_pinned_identity_is_in_the_path() {
    let (kcp, export, consumer) = bound().await;
    let tenant = kcp.create_workspace("tenant").unwrap();
    tenant.install(crd()).unwrap();
    let own = tenant.create(widget()).unwrap();
    let pinned = WIDGETS
        .parse::<Resource>()
        .unwrap()
        .with_identity(export.identity())
        .unwrap();
    let client = kcp.client().unwrap();
    let seen = observe(
        &client,
        &pinned.to_string(),
        &consumer.create(widget()).unwrap(),
    )
    .await;

    let labelled = client.edit_metadata(&seen).label("a", "b").await.unwrap();
    assert_eq!(
        outcome(client.delete(labelled.object().unwrap())).await,
        Outcome::Deleted
    );
    assert_eq!(outcome(client.delete(&seen)).await, Outcome::Gone);
    let writes = kcp
        .requests()
        .into_iter()
        .filter(|request| request.method != "GET");
    let suffix = format!("/widgets:{}/a", export.identity());
    assert_eq!(
        Vec::from_iter(writes.map(|write| write.path.ends_with(&suffix))),
        [true; 3]
    );

    // The tenant's own CRD of that name is out of reach.
    let fetched: kube::core::DynamicObject = serde_json::from_value(own.clone()).unwrap();
    let error = failure(client.delete(&client.adopt(&pinned, &fetched).unwrap())).await;
    assert_eq!(error.kind(), ErrorKind::NotServed, "{error}");
    assert_eq!(tenant.get(WIDGETS, "a").unwrap(), own);
}

#[tokio::test]
async fn a_patch_at_a_version_that_the_consumer_lacks_is_not_taken_for_gone() {
    let (kcp, export, consumer) = bound().await;
    let client = provider(&export);
    let seen = observe(&client, WIDGETS, &consumer.create(widget()).unwrap()).await;
    let missing = json!({
        "kind": "Status", "code": 404, "reason": "NotFound",
        "details": {"name": "a", "group": "example.io", "kind": "widgets"},
    });
    kcp.inject(Fault::raw(404, missing.to_string()).on_verb(Verb::Patch));
    kcp.inject(
        Fault::text(404, "404 page not found")
            .on_verb(Verb::Get)
            .on_resource(WIDGETS),
    );
    let error = client
        .edit_metadata(&seen)
        .label("a", "b")
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotServed);
}

#[tokio::test]
async fn a_patch_is_sent_again_when_the_virtual_workspace_loses_its_own_race() {
    let (kcp, export, consumer) = bound().await;
    let client = provider(&export);
    let seen = observe(&client, WIDGETS, &consumer.create(widget()).unwrap()).await;
    let conflict = json!({"kind": "Status", "code": 409, "reason": "Conflict"}).to_string();
    let lost = kcp.inject(Fault::raw(409, conflict).on_verb(Verb::Patch).times(2));
    let resize = Patch::merge("v1", json!({"spec": {"size": 2}}));
    assert_eq!(
        (outcome(client.patch(&seen, resize)).await, lost.fired()),
        (Outcome::Updated, 2)
    );
}
