//! Creating, changing and deleting.

use serde_json::json;

use super::probe::{ITEM, compare, each, version, with};
use crate::support::{APPLY, JSON, JSON_PATCH, MERGE_PATCH, elements, text};

const STRATEGIC: &str = "application/strategic-merge-patch+json";
const OTHER_UID: &str = "00000000-0000-0000-0000-000000000000";

#[tokio::test]
async fn creates() {
    compare(async |p| {
        let (_, a) = p.create("a", json!({})).await;
        p.fact(&a["metadata"]["generation"], 1);
        let again = p.post(409, &p.widgets, &p.widget("a", json!({}))).await;
        p.fact(&again["reason"], "AlreadyExists");
        let with_status = p.widget("b", json!({"status": {"phase": "Up"}}));
        p.fact(
            p.post(201, &p.widgets, &with_status).await.get("status"),
            (),
        );
        let generated = p.widget("", json!({"metadata": {"generateName": "c-"}}));
        let generated = p.post(201, &p.widgets, &generated).await;
        p.fact(text(&generated["metadata"]["name"]).len(), 7);

        for (status, name, fields) in [
            (422, "", json!({})),
            (422, "Not_DNS", json!({})),
            (422, "d", json!({"spec": {"size": "big"}})),
            (
                422,
                "d",
                json!({"metadata": {"labels": {"a": "not a value"}}}),
            ),
            (400, "d", json!({"metadata": {"namespace": "default"}})),
        ] {
            p.post(status, &p.widgets, &p.widget(name, fields)).await;
        }
        p.send(400, "POST", &p.widgets, JSON, "{").await;
    })
    .await;
}

#[tokio::test]
async fn updates() {
    compare(async |p| {
        let (a, first) = p.create("a", json!({})).await;
        let v2 = json!({"apiVersion": format!("{}/v2", p.group)});
        p.put(400, &a, &with(&first, v2)).await;
        p.put(400, &a, &with(&first, json!({"metadata": {"name": "b"}})))
            .await;
        p.put(422, &a, &p.widget("a", json!({}))).await;
        p.put(
            409,
            &a,
            &with(&first, json!({"metadata": {"uid": OTHER_UID}})),
        )
        .await;

        let large = json!({"spec": {"size": 9_007_199_254_740_993_i64}, "status": {"phase": "Up"}});
        let second = p.put(200, &a, &with(&first, large.clone())).await;
        p.fact(&second["spec"], &large["spec"]);
        p.fact(second.get("status"), ());
        p.fact(&second["metadata"]["generation"], 2);
        p.fact(&p.put(409, &a, &first).await["reason"], "Conflict");

        // A metadata-only object, written back, takes the spec with it.
        let partial = p.read(200, &a, ITEM).await.json();
        p.put(400, &a, &partial).await;
        let wiped = p
            .put(200, &a, &with(&partial, p.widget("a", json!({}))))
            .await;
        p.fact(wiped.get("spec"), ());
    })
    .await;
}

#[tokio::test]
async fn writes_that_change_nothing() {
    compare(async |p| {
        let (a, first) = p.create("a", json!({})).await;
        p.fact(version(&p.put(200, &a, &first).await), version(&first));
        p.fact(version(&p.merge(200, &a, json!({})).await), version(&first));
        let same = p.merge(200, &a, json!({"spec": {"size": 1}})).await;
        p.fact(version(&same), version(&first));

        let dry = format!("{a}?dryRun=All");
        let grown = json!({"spec": {"size": 2}});
        p.fact(&p.merge(200, &dry, grown.clone()).await["spec"]["size"], 2);
        p.put(200, &dry, &with(&first, grown)).await;
        p.delete(200, &a, json!({"dryRun": ["All"]})).await;
        p.send(200, "DELETE", &dry, "", "").await;
        let b = p.widget("b", json!({}));
        p.post(201, &format!("{}?dryRun=All", p.widgets), &b).await;
        p.fact(&p.get(200, &p.widgets).await["items"], [first]);
    })
    .await;
}

#[tokio::test]
async fn guards_against_namesakes_and_stale_reads() {
    compare(async |p| {
        let (a, old) = p.create("a", json!({})).await;
        let now = p.merge(200, &a, json!({"spec": {"size": 2}})).await;
        let status = format!("{a}/status");
        let other = json!({"metadata": {"uid": OTHER_UID}});
        let stale = json!({"metadata": {"resourceVersion": version(&old)}});
        for guard in [&other, &stale] {
            p.delete(409, &a, json!({"preconditions": guard["metadata"]}))
                .await;
        }
        let refused = p.merge(422, &a, other.clone()).await;
        p.fact(&refused["details"]["causes"][0]["field"], "metadata.uid");
        p.put(409, &status, &with(&now, other.clone())).await;
        for path in [&a, &status] {
            p.merge(409, path, stale.clone()).await;
            let apply = format!("{path}?fieldManager=test");
            p.patch(409, &apply, APPLY, p.widget("a", stale.clone()))
                .await;
            let test = json!([{"op": "test", "path": "/metadata/uid", "value": OTHER_UID}]);
            p.fact(
                &p.patch(422, path, JSON_PATCH, test).await["details"],
                json!({}),
            );
        }

        // A subresource ignores the UID in a patch.
        let phase = |phase| with(&other, json!({"status": {"phase": phase}}));
        let merged = p.merge(200, &status, phase("Merged")).await;
        p.fact(&merged["status"]["phase"], "Merged");
        let apply = format!("{status}?fieldManager=test&force=true");
        let applied = p
            .patch(200, &apply, APPLY, p.widget("a", phase("Applied")))
            .await;
        p.fact(&applied["status"]["phase"], "Applied");
        p.fact(&applied["metadata"]["uid"], &old["metadata"]["uid"]);
        p.fact(&applied["metadata"]["generation"], 2);
        let spec = p.merge(200, &status, json!({"spec": {"size": 3}})).await;
        p.fact(&spec["spec"]["size"], 2);
    })
    .await;
}

#[tokio::test]
async fn kinds_of_patch() {
    compare(async |p| {
        let (a, _) = p.create("a", json!({})).await;
        p.patch(415, &a, STRATEGIC, json!({})).await;
        p.patch(415, &a, JSON, json!({})).await;
        p.patch(400, &a, JSON_PATCH, json!({})).await;
        p.patch(
            422,
            &a,
            JSON_PATCH,
            json!([{"op": "remove", "path": "/spec/color"}]),
        )
        .await;
        let add = json!([
            {"op": "test", "path": "/metadata/finalizers", "value": null},
            {"op": "add", "path": "/spec/color", "value": "red"},
        ]);
        p.patch(200, &a, JSON_PATCH, add).await;
        let removed = p.merge(200, &a, json!({"spec": {"size": null}})).await;
        p.fact(&removed["spec"], json!({"color": "red"}));

        let map = format!("{}/a", p.maps);
        let finalizers = |name| json!({"metadata": {"name": "a", "finalizers": [name]}});
        p.post(201, &p.maps, &finalizers("example.io/a")).await;
        let both = p
            .patch(200, &map, STRATEGIC, finalizers("example.io/b"))
            .await;
        p.fact(elements(&both["metadata"]["finalizers"]).len(), 2);
        let one = p.merge(200, &map, finalizers("example.io/c")).await;
        p.fact(&one["metadata"]["finalizers"], ["example.io/c"]);
        p.merge(422, &map, json!({"metadata": {"uid": OTHER_UID}}))
            .await;
    })
    .await;
}

#[tokio::test]
async fn server_side_apply() {
    compare(async |p| {
        let a = format!("{}/a", p.widgets);
        let apply = async |status, query: &str, fields| {
            let path = format!("{a}?fieldManager={query}");
            p.patch(status, &path, APPLY, p.widget("a", fields)).await
        };
        let other = json!({"metadata": {"uid": OTHER_UID}});
        let both = json!({"spec": {"size": 1, "color": "red"}});
        apply(409, "one", other.clone()).await;
        let status = format!("{a}/status?fieldManager=one");
        p.patch(404, &status, APPLY, p.widget("a", json!({}))).await;
        apply(422, "", both.clone()).await;
        let created = apply(201, "one", both.clone()).await;
        p.fact(
            each(&created["metadata"]["managedFields"], "/manager"),
            ["one"],
        );
        p.fact(version(&apply(200, "one", both).await), version(&created));
        apply(422, "one", other).await;

        let size = |size| json!({"spec": {"size": size}});
        let conflict = apply(409, "two", size(2)).await;
        p.fact(
            each(&conflict["details"]["causes"], "/field"),
            [".spec.size"],
        );
        apply(200, "two&force=true", size(2)).await;
        // What a manager leaves out is removed, unless another owns it too.
        apply(200, "one", json!({"spec": {"size": 2, "color": "red"}})).await;
        p.fact(
            &apply(200, "one", json!({})).await["spec"],
            json!({"size": 2}),
        );
        // An ordinary write takes a field over.
        p.merge(200, &a, size(3)).await;
        apply(409, "two", size(2)).await;
    })
    .await;
}

#[tokio::test]
async fn fields_that_the_schema_lacks() {
    compare(async |p| {
        let (a, first) = p.create("a", json!({"labels": {"tell": "tale"}})).await;
        let unknown = json!({"spec": {"shape": "round"}});
        let dropped = p.send(200, "PATCH", &a, MERGE_PATCH, &unknown).await;
        p.fact(dropped.header("warning").contains("spec.shape"), true);
        p.fact(&dropped.json()["spec"], json!({"size": 1}));

        let strict = format!("{a}?fieldValidation=Strict&fieldManager=test");
        p.put(400, &strict, &with(&first, unknown.clone())).await;
        let quoted = p.merge(422, &strict, unknown.clone()).await;
        p.fact(text(&quoted["message"]).contains("tale"), true);
        p.patch(500, &strict, APPLY, p.widget("a", unknown.clone()))
            .await;
        let strict = format!("{}?fieldValidation=Strict", p.widgets);
        p.post(400, &strict, &p.widget("b", unknown)).await;
    })
    .await;
}

#[tokio::test]
async fn deletion_and_finalizers() {
    compare(async |p| {
        let (a, created) = p.create("a", json!({})).await;
        let gone = p
            .delete(200, &a, json!({"propagationPolicy": "Background"}))
            .await;
        p.fact(&gone["status"], "Success");
        p.fact(&gone["details"]["uid"], &created["metadata"]["uid"]);

        let finalizers = |names: &[&str]| json!({"metadata": {"finalizers": names}});
        let (b, _) = p.create("b", json!({"finalizers": ["example.io/a"]})).await;
        let held = p.delete(200, &b, json!({})).await;
        p.fact(held["metadata"]["deletionTimestamp"].is_string(), true);
        p.fact(&held["metadata"]["generation"], 2);
        p.fact(version(&p.delete(200, &b, json!({})).await), version(&held));
        p.merge(422, &b, finalizers(&["example.io/a", "example.io/b"]))
            .await;
        p.merge(200, &b, finalizers(&[])).await;
        p.get(404, &b).await;

        for (policy, finalizer) in [("Foreground", "foregroundDeletion"), ("Orphan", "orphan")] {
            let (path, _) = p.create(&policy.to_lowercase(), json!({})).await;
            let held = p
                .delete(200, &path, json!({"propagationPolicy": policy}))
                .await;
            p.fact(&held["metadata"]["finalizers"], [finalizer]);
            // A later policy overrides the earlier one.
            p.delete(200, &path, json!({"propagationPolicy": "Background"}))
                .await;
            p.get(404, &path).await;
        }
        let (c, _) = p.create("c", json!({"finalizers": ["orphan"]})).await;
        p.delete(422, &c, json!({"propagationPolicy": "Sideways"}))
            .await;
        p.fact(
            &p.delete(200, &c, json!({})).await["metadata"]["finalizers"],
            ["orphan"],
        );
    })
    .await;
}

#[tokio::test]
async fn leases() {
    compare(async |p| {
        let leases = format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            p.namespace
        );
        let holder = |name| json!({"spec": {"holderIdentity": name}});
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "a"},
            "spec": {"leaseDurationSeconds": 15, "renewTime": "2020-01-01T00:00:00.000001Z"},
        });
        let (a, free) = (format!("{leases}/a"), p.post(201, &leases, &lease).await);
        p.fact(&free["spec"], &lease["spec"]);
        p.post(409, &leases, &lease).await;
        p.put(200, &a, &with(&free, holder("one"))).await;
        p.put(409, &a, &with(&free, holder("two"))).await;
        p.put(422, &a, &with(&lease, holder("two"))).await;
        p.delete(
            409,
            &a,
            json!({"preconditions": {"resourceVersion": version(&free)}}),
        )
        .await;
        let held = p.get(200, &a).await;
        p.fact(&held["spec"]["holderIdentity"], "one");
        p.delete(200, &a, json!({})).await;
        // The UID keeps a late renewal from creating the lease again.
        p.put(409, &a, &held).await;
    })
    .await;
}
