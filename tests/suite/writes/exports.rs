//! Writes through an APIExport's virtual workspace, and to `plural:identity`.

use crate::support::{Export, Space, World, eventually, kcp_scenarios};
use crate::writes::scene::{failure, observe, outcome};
use kcp_kube::testing::{Claim, Crd, ExportSpec, Fault, Verb};
use kcp_kube::{Client, ErrorKind, Lookup, Outcome, Patch, Resource, Source};
use serde_json::{Value, json};

kcp_scenarios!(
    writes_go_back_through_the_virtual_workspace,
    a_claimed_object_that_is_hidden_is_not_gone,
    a_pinned_identity_is_in_the_path,
);

const WIDGETS: &str = "widgets.example.io";

fn crd() -> Crd {
    Crd::new("example.io", "widgets", "Widget").status()
}

fn widget() -> Value {
    json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"size": 1}})
}

/// An export of widgets that claims ConfigMaps, and a consumer that shares those labelled `share`.
async fn bound(world: &World) -> (Export, Space) {
    let (home, consumer) = tokio::join!(world.new_workspace(), world.new_workspace());
    let claim = Claim::new("", "configmaps");
    let spec = ExportSpec::new("widgets").resource(crd());
    let export = home.export(spec.claim(claim.clone())).await;
    let shared = claim.selector(json!({"matchLabels": {"share": "yes"}}));
    consumer.bind_with(&export, [shared]).await;
    (export, consumer)
}

async fn provider(world: &World, export: &Export) -> Client {
    let client = Client::from_config(world.provider_config(export.workspace()).await).unwrap();
    client
        .with_source(Source::endpoint_slice(export.name()))
        .unwrap()
}

async fn writes_go_back_through_the_virtual_workspace(world: World) {
    let (export, consumer) = bound(&world).await;
    let other = world.new_workspace().await;
    other.bind(&export).await;
    let client = provider(&world, &export).await;
    let mut fetches = Vec::new();
    for workspace in [&consumer, &other] {
        let seen = observe(&client, WIDGETS, &workspace.add(widget()).await).await;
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
        let stored = workspace.object(WIDGETS, "a").await.unwrap();
        assert_eq!(
            (&stored["spec"]["size"], &stored["status"]["ready"]),
            (&json!(2), &json!(true))
        );

        assert_eq!(outcome(client.delete(&seen)).await, Outcome::Deleted);
        assert_eq!(seen.endpoint().url(), export.url(workspace));
        // Only the embedded server shows what reached a virtual workspace.
        if let Some(kcp) = world.kcp() {
            let delete = kcp.requests().into_iter().rfind(|r| r.method == "DELETE");
            let (provider, cluster) = (export.workspace().cluster(), workspace.cluster());
            let expected = format!(
                "/services/apiexport/{provider}/widgets/clusters/{cluster}/apis/example.io/v1/namespaces/default/widgets/a"
            );
            assert_eq!(delete.unwrap().path, expected);
        }

        // The export provides widgets, so it shows all that exist.
        assert_eq!(outcome(client.delete(&seen)).await, Outcome::Gone);
        assert_eq!(
            outcome(client.patch(&seen, Patch::apply(widget()))).await,
            Outcome::Gone
        );
        let namesake = workspace.add(widget()).await;
        assert_eq!(outcome(ready()).await, Outcome::Replaced);
        assert_eq!(outcome(client.delete(&seen)).await, Outcome::Replaced);
        assert_eq!(workspace.object(WIDGETS, "a").await.unwrap(), namesake);
        fetches.push(client.discovery_stats().fetches);
    }
    assert_eq!(fetches[0], fetches[1], "all consumers share one entry");
}

async fn a_claimed_object_that_is_hidden_is_not_gone(world: World) {
    let (export, consumer) = bound(&world).await;
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "labels": {"share": "yes"}}});
    let client = provider(&world, &export).await;
    let seen = observe(&client, "configmaps", &consumer.add(map).await).await;
    let label = || client.edit_metadata(&seen).label("seen", "yes");
    assert_eq!(outcome(label()).await, Outcome::Updated);

    let hidden = consumer
        .patch("configmaps", "a", json!({"metadata": {"labels": null}}))
        .await;
    let lookup = client.get(&seen).await.unwrap();
    assert!(matches!(lookup, Lookup::NotVisible) && !lookup.is_gone());
    assert_eq!(outcome(label()).await, Outcome::NotVisible);
    assert_eq!(
        outcome(client.update(&seen, |_, _| Ok(()))).await,
        Outcome::NotVisible
    );
    assert_eq!(outcome(client.delete(&seen)).await, Outcome::NotVisible);
    assert_eq!(consumer.object("configmaps", "a").await.unwrap(), hidden);

    // A claim that is withdrawn says nothing about the object.
    consumer
        .bind_with(&export, [Claim::new("", "configmaps").rejected()])
        .await;
    let refusal = eventually("kcp to take up the rejection", async || {
        let deleted = client.delete(&seen).await;
        deleted
            .map(|it| assert_eq!(it.outcome(), Outcome::NotVisible))
            .err()
    });
    assert_eq!(refusal.await.kind(), ErrorKind::Forbidden);
}

async fn a_pinned_identity_is_in_the_path(world: World) {
    let (export, consumer) = bound(&world).await;
    let tenant = world.new_workspace().await;
    tenant.install(crd().to_json()).await;
    let own = tenant.add(widget()).await;
    let pinned = WIDGETS
        .parse::<Resource>()
        .unwrap()
        .with_identity(export.identity())
        .unwrap();
    let client = Client::from_config(world.config()).unwrap();
    let seen = observe(&client, &pinned.to_string(), &consumer.add(widget()).await).await;

    let labelled = client.edit_metadata(&seen).label("a", "b").await.unwrap();
    assert_eq!(
        outcome(client.delete(labelled.object().unwrap())).await,
        Outcome::Deleted
    );
    assert_eq!(outcome(client.delete(&seen)).await, Outcome::Gone);
    let writes = world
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
    assert_eq!(tenant.object(WIDGETS, "a").await.unwrap(), own);
}

#[tokio::test]
async fn a_patch_at_a_version_that_the_consumer_lacks_is_not_taken_for_gone() {
    let world = World::empty_embedded().await;
    let (kcp, (export, consumer)) = (world.kcp().unwrap(), bound(&world).await);
    let client = provider(&world, &export).await;
    let seen = observe(&client, WIDGETS, &consumer.add(widget()).await).await;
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
    let world = World::empty_embedded().await;
    let (kcp, (export, consumer)) = (world.kcp().unwrap(), bound(&world).await);
    let client = provider(&world, &export).await;
    let seen = observe(&client, WIDGETS, &consumer.add(widget()).await).await;
    let conflict = json!({"kind": "Status", "code": 409, "reason": "Conflict"}).to_string();
    let lost = kcp.inject(Fault::raw(409, conflict).on_verb(Verb::Patch).times(2));
    let resize = Patch::merge("v1", json!({"spec": {"size": 2}}));
    assert_eq!(
        (outcome(client.patch(&seen, resize)).await, lost.fired()),
        (Outcome::Updated, 2)
    );
}
