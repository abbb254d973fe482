//! Getting, listing, watching and discovery.

use serde_json::json;

use super::probe::{ITEM, LIST, compare, each, version};
use crate::support::{self, Bare, JSON, Space, World, elements, text, widget_crd};

const STREAMING: &str =
    "watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";

#[tokio::test]
async fn the_meanings_of_404() {
    compare(async |p| {
        let (a, _) = p.create("a", json!({})).await;
        for unrouted in [
            a.replace("/v1/", "/v3/"),
            a.replace(&p.group, "unknown.example.io"),
            format!("/apis/{}/v1/widgets/a", p.group),
        ] {
            p.fact(
                p.read(404, &unrouted, JSON).await.body,
                "404 page not found\n",
            );
        }
        for unknown in [
            "/apis/coordination.k8s.io/v9/namespaces/default/leases/a",
            "/api/v1/namespaces/default/gadgets/a",
        ] {
            p.fact(&p.get(404, unknown).await["details"], json!({}));
        }
        let missing = p.get(404, &format!("{}/b", p.widgets)).await;
        let details = |name| json!({"name": name, "group": p.group, "kind": "widgets"});
        p.fact(&missing["details"], details("b"));
        p.fact(
            &p.get(404, &format!("{a}/scale")).await["details"],
            details("a"),
        );
        let nowhere = format!("/apis/{}/v1/namespaces/nowhere/widgets", p.group);
        let refused = p.post(404, &nowhere, &p.widget("a", json!({}))).await;
        p.fact(&refused["details"]["kind"], "namespaces");

        p.fact(p.names(&nowhere).await, json!([]));
        for b in [format!("{}/b", p.widgets), format!("{}/b", p.maps)] {
            p.get(404, &b).await;
            p.merge(404, &b, json!({})).await;
            p.delete(404, &b, json!({})).await;
        }
        let b = p.widget("b", json!({"metadata": {"resourceVersion": "1"}}));
        p.put(404, &format!("{}/b", p.widgets), &b).await;
        p.merge(404, &format!("{a}/scale"), json!({})).await;
    })
    .await;
}

#[tokio::test]
async fn lists_and_selectors() {
    compare(async |p| {
        p.create("c", json!({})).await;
        p.create("a", json!({"labels": {"k": "x"}})).await;
        p.create("b", json!({"labels": {"k": "y"}})).await;
        for (query, names) in [
            ("labelSelector=k", json!(["a", "b"])),
            ("labelSelector=!k", json!(["c"])),
            ("labelSelector=k%3Dx", json!(["a"])),
            ("labelSelector=k!%3Dx", json!(["b", "c"])),
            ("labelSelector=k+in+(x,y),k+notin+(x)", json!(["b"])),
            ("fieldSelector=metadata.name%3Db", json!(["b"])),
            ("fieldSelector=metadata.name!%3Db", json!(["a", "c"])),
        ] {
            p.fact(p.names(&format!("{}?{query}", p.widgets)).await, names);
        }
        for query in [
            "labelSelector=k+in",
            "fieldSelector=spec.size%3D1",
            "continue=x",
        ] {
            p.get(400, &format!("{}?{query}", p.widgets)).await;
        }

        // Later pages show the moment of the first.
        let first = p.get(200, &format!("{}?limit=2", p.widgets)).await;
        p.fact(&first["metadata"]["remainingItemCount"], 1);
        p.create("d", json!({})).await;
        p.delete(200, &format!("{}/c", p.widgets), json!({})).await;
        let token = text(&first["metadata"]["continue"]);
        let last = p
            .get(200, &format!("{}?limit=2&continue={token}", p.widgets))
            .await;
        p.fact(each(&last["items"], "/metadata/name"), ["c"]);
        p.fact(version(&last), version(&first));
        p.fact(text(&last["metadata"]["continue"]), "");

        let future = p
            .get(504, &format!("{}?resourceVersion=999999999", p.widgets))
            .await;
        p.fact(
            each(&future["details"]["causes"], "/reason"),
            ["ResourceVersionTooLarge"],
        );
    })
    .await;
}

#[tokio::test]
async fn metadata_only_and_other_versions() {
    compare(async |p| {
        let (a, _) = p.create("a", json!({})).await;
        let item = p.read(200, &p.widgets, LIST).await.json()["items"][0].take();
        p.fact(&item["kind"], "PartialObjectMetadata");
        p.fact(item.get("spec"), ());
        p.read(406, &p.widgets, ITEM).await;
        let v2 = p.get(200, &a.replace("/v1/", "/v2/")).await;
        p.fact(&v2["apiVersion"], format!("{}/v2", p.group));
        p.fact(&v2["spec"]["size"], 1);

        // The items of a built-in list don't say what they are.
        p.post(201, &p.maps, &json!({"metadata": {"name": "a"}}))
            .await;
        p.fact(each(&p.get(200, &p.maps).await["items"], "/kind"), [()]);
    })
    .await;
}

#[tokio::test]
async fn watches() {
    compare(async |p| {
        let (a, created) = p.create("a", json!({})).await;
        let labels = |value| json!({"metadata": {"labels": {"k": value}}});
        let entered = p.merge(200, &a, labels("x")).await;
        let changed = p.merge(200, &a, json!({"spec": {"size": 2}})).await;
        let left = p.merge(200, &a, labels("y")).await;
        let watch = format!("{}?watch=true&timeoutSeconds=2", p.widgets);
        let since = format!(
            "{watch}&labelSelector=k%3Dx&resourceVersion={}",
            version(&created)
        );
        let mut events = p.space.watch(&since, ITEM).await;
        for (kind, object) in [
            ("ADDED", &entered),
            ("MODIFIED", &changed),
            ("DELETED", &left),
        ] {
            let event = events.next().await.unwrap_or_default();
            p.fact(&event["type"], kind);
            p.fact(&event["object"]["kind"], "PartialObjectMetadata");
            p.fact(version(&event["object"]), version(object));
            p.fact(&event["object"]["metadata"]["labels"]["k"], "x");
        }
        p.fact(events.next().await, ());

        // From resourceVersion 0, a watch starts with what exists.
        let mut events = p
            .space
            .watch(&format!("{watch}&resourceVersion=0"), "")
            .await;
        p.fact(
            events.next().await,
            json!({"type": "ADDED", "object": left}),
        );
    })
    .await;
}

#[tokio::test]
async fn discovery() {
    compare(async |p| {
        let group = p.get(200, &format!("/apis/{}", p.group)).await;
        p.fact(each(&group["versions"], "/version"), ["v2", "v1"]);
        p.fact(&group["preferredVersion"]["version"], "v2");
        let groups = p.get(200, "/apis").await;
        let listed = elements(&groups["groups"])
            .iter()
            .find(|g| g["name"] == p.group);
        p.fact(
            listed.map(|g| &g["preferredVersion"]),
            &group["preferredVersion"],
        );
        p.fact(&p.get(200, "/api").await["versions"], ["v1"]);
        p.get(404, "/apis/unknown.example.io").await;

        let resources = p.get(200, &format!("/apis/{}/v1", p.group)).await["resources"].take();
        p.fact(each(&resources, "/name"), ["widgets", "widgets/status"]);
        p.fact(each(&resources, "/kind"), ["Widget", "Widget"]);
        p.fact(each(&resources, "/namespaced"), [true, true]);
        p.fact(elements(&resources[0]["verbs"]).len(), 8);
        p.fact(&resources[1]["verbs"], ["get", "patch", "update"]);
        let core = p.get(200, "/api/v1").await;
        for (name, namespaced) in [("configmaps", true), ("namespaces", false)] {
            let found = elements(&core["resources"])
                .iter()
                .find(|r| r["name"] == name);
            p.fact(found.map(|r| &r["namespaced"]), namespaced);
        }
    })
    .await;
}

#[tokio::test]
async fn names_that_are_not_dns_names() {
    compare(async |p| {
        let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
        let role = |name| json!({"metadata": {"name": name}});
        let odd = format!("{roles}/a%20b%3Fc%23d:%C3%A9");
        p.post(201, roles, &role("a b?c#d:é")).await;
        p.fact(&p.get(200, &odd).await["metadata"]["name"], "a b?c#d:é");
        p.delete(200, &odd, json!({})).await;
        p.fact(&p.get(404, &odd).await["details"]["name"], "a b?c#d:é");
        for name in ["..", "a/b", "a%b"] {
            p.post(422, roles, &role(name)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_real_server_speaks_protobuf_and_aggregated_discovery() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let group = support::unique("t") + ".example.io";
    bare.install(widget_crd(&group, "v1", &["v1"])).await;
    let widgets = format!("/apis/{group}/v1/namespaces/default/widgets");
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "needle"}});
    bare.create(&widgets, widget).await;

    let protobuf = "application/vnd.kubernetes.protobuf";
    let watch = format!("{widgets}?watch=true&resourceVersion=0&timeoutSeconds=2");
    for (path, accept) in [(widgets, LIST), (watch, ITEM)] {
        let reply = bare.read(&path, &accept.replace(JSON, protobuf)).await;
        assert!(
            reply.header("content-type").starts_with(protobuf),
            "{reply:?}"
        );
        assert!(reply.body.contains("k8s\0") && reply.body.contains("needle"));
    }

    let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    let reply = bare.read("/apis", aggregated).await;
    assert_eq!(reply.ok()["kind"], "APIGroupDiscoveryList");
    assert_ne!(reply.header("etag"), "");
}

/// The embedded server is like a real one without its watch cache here.
#[tokio::test]
async fn streaming_lists() {
    let stream = async |space: &Space| {
        let path = format!("/api/v1/namespaces?{STREAMING}&fieldSelector=metadata.name%3Ddefault");
        let mut events = space.watch(&path, ITEM).await;
        let first = events.next().await.unwrap();
        if first["type"] == "ERROR" {
            return Err(first["object"].clone());
        }
        assert_eq!(first["type"], "ADDED");
        let end = events.next().await.unwrap();
        assert_eq!(end["type"], "BOOKMARK");
        Ok(end["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"].clone())
    };
    let world = World::embedded().await;
    assert_eq!(stream(world.workspace(0)).await, Ok(json!("true")));

    let Some(uncached) = Bare::private(&["--watch-cache=false"]).await else {
        return;
    };
    assert_eq!(stream(&uncached).await, Ok(json!("true")));

    // The watch cache needs progress notifications, which etcd 3.4.16 gets wrong.
    let etcd = std::process::Command::new(support::program("etcd").unwrap())
        .arg("--version")
        .output();
    let old_etcd = String::from_utf8_lossy(&etcd.unwrap().stdout).contains("3.4.16");
    let cached = Bare::shared().await.unwrap();
    match stream(&cached).await {
        Ok(end) => assert!(end == "true" && !old_etcd),
        Err(status) => assert_eq!(status["code"], 500),
    }
    if old_etcd {
        // For the same reason, a watch from "now" fails if the last write was to another resource.
        cached.create_namespace(world.namespace()).await;
        let mut events = cached.watch("/api/v1/secrets?watch=true", ITEM).await;
        assert_eq!(events.next().await.unwrap()["object"]["code"], 504);
    }
}
