use serde_json::{Value, json};

use crate::embedded::raw::*;

const A: &str = "/apis/example.io/v1/namespaces/default/widgets/a";
const JSON_PATCH: &str = "application/json-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";

#[tokio::test]
async fn generation_status_and_writes_that_change_nothing() {
    let (_kcp, team, raw) = setup(&[]).await;
    let created = raw.send("POST", WIDGETS, widget("a")).await.expect(201);
    assert_eq!(
        raw.send("POST", WIDGETS, widget("a")).await.expect(409)["reason"],
        "AlreadyExists"
    );
    assert_eq!(
        raw.send("PUT", A, created.clone()).await.expect(200),
        created
    );
    assert_eq!(
        raw.patch(A, MERGE, json!({"status": {"ready": true}}))
            .await
            .expect(200),
        created
    );
    let both = json!({"spec": {"size": 2}, "status": {"ready": true}});
    raw.patch(&format!("{A}?dryRun=All"), MERGE, both.clone())
        .await
        .expect(200);
    assert_eq!(team.get(RESOURCE, "a").unwrap(), created);

    let status = raw
        .patch(&format!("{A}/status"), MERGE, both.clone())
        .await
        .expect(200);
    assert_eq!(
        json!([
            status["spec"]["size"],
            status["status"]["ready"],
            status["metadata"]["generation"]
        ]),
        json!([1, true, 1])
    );
    assert_eq!(
        raw.patch(A, MERGE, both).await.expect(200)["metadata"]["generation"],
        2
    );
    raw.send("PUT", A, created).await.expect(409);
    raw.send("PUT", A, widget("a")).await.expect(422);
}

#[tokio::test]
async fn a_wrong_uid_is_refused_except_in_a_status_patch() {
    let (_kcp, team, raw) = setup(&["a"]).await;
    let mut other = team.get(RESOURCE, "a").unwrap();
    other["metadata"]["uid"] = "other".into();
    other["status"] = json!({"ready": true});
    raw.send("DELETE", A, json!({"preconditions": {"uid": "other"}}))
        .await
        .expect(409);
    raw.send("PUT", &format!("{A}/status"), other.clone())
        .await
        .expect(409);
    assert_eq!(
        raw.patch(A, MERGE, other.clone()).await.expect(422)["details"]["causes"][0]["field"],
        "metadata.uid"
    );
    let test = json!([{"op": "test", "path": "/metadata/uid", "value": "other"}]);
    assert_eq!(
        raw.patch(A, JSON_PATCH, test).await.expect(422)["details"],
        json!({})
    );
    assert_eq!(
        raw.patch(&format!("{A}/status"), MERGE, other.clone())
            .await
            .expect(200)["status"]["ready"],
        true
    );
    team.delete(RESOURCE, "a").unwrap();
    raw.send("PUT", A, other.clone()).await.expect(404);
    raw.patch(&format!("{A}?fieldManager=m"), APPLY, other)
        .await
        .expect(409);
}

#[tokio::test]
async fn finalizers_hold_objects_namespaces_and_crds() {
    let (_kcp, team, raw) = setup(&[]).await;
    team.create_namespace("n").unwrap();
    let mut held = widget("a");
    held["metadata"]["namespace"] = "n".into();
    team.create(held.clone()).unwrap();
    let path = A.replace("default", "n");
    let deleting = raw
        .send("DELETE", &path, json!({"propagationPolicy": "Foreground"}))
        .await
        .expect(200);
    assert_eq!(
        deleting["metadata"]["finalizers"],
        json!(["foregroundDeletion"])
    );
    raw.patch(
        &path,
        MERGE,
        json!({"metadata": {"finalizers": ["example.io/new"]}}),
    )
    .await
    .expect(422);
    team.delete("namespaces", "n").unwrap();
    assert_eq!(team.create(held).unwrap_err().code(), 403);
    team.uninstall(crd()).unwrap();
    assert_eq!(team.create(widget("b")).unwrap_err().code(), 405);

    raw.patch(&path, MERGE, json!({"metadata": {"finalizers": null}}))
        .await
        .expect(200);
    assert!(team.get("namespaces", "n").unwrap_err().is_not_found());
    assert_eq!(raw.get(WIDGETS).await.expect(404), "404 page not found");
}

#[tokio::test]
async fn apply_tracks_who_owns_each_field() {
    let (_kcp, _, raw) = setup(&[]).await;
    let apply = async |manager: &str, spec: Value| {
        let mut object = widget("a");
        object["spec"] = spec;
        object["metadata"]["finalizers"] = json!([format!("example.io/{}", &manager[..1])]);
        raw.patch(&format!("{A}?fieldManager={manager}"), APPLY, object)
            .await
    };
    let first = apply("m", json!({"own": 1, "shared": 1, "deep": {"x": 1}}))
        .await
        .expect(201);
    assert_eq!(apply("m", first["spec"].clone()).await.expect(200), first);
    let second = apply("n", json!({"shared": 1})).await.expect(200);
    assert_eq!(
        second["metadata"]["finalizers"],
        json!(["example.io/m", "example.io/n"])
    );
    assert_eq!(
        apply("m", json!({"own": 1})).await.expect(200)["spec"],
        json!({"own": 1, "shared": 1})
    );
    raw.patch(A, MERGE, json!({"spec": {"own": 2}}))
        .await
        .expect(200);
    assert_eq!(
        apply("m", json!({"own": 1})).await.expect(409)["details"]["causes"][0]["field"],
        ".spec.own"
    );
    assert_eq!(
        apply("m&force=true", json!({"own": 1})).await.expect(200)["spec"]["own"],
        1
    );
    raw.patch(A, APPLY, widget("a")).await.expect(422);
}

#[tokio::test]
async fn schemas_prune_default_and_validate() {
    let (_kcp, team, raw) = setup(&["a"]).await;
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}, "color": {"type": "string", "default": "red"}}});
    team.install(crd().schema(
        "v1",
        json!({"type": "object", "properties": {"spec": spec}}),
    ))
    .unwrap();
    let extra = json!({"spec": {"extra": 1}});
    let pruned = raw.patch(A, MERGE, extra.clone()).await;
    assert_eq!(
        pruned.headers["warning"],
        r#"299 - "unknown field \"spec.extra\"""#
    );
    assert_eq!(
        pruned.expect(200)["spec"],
        json!({"size": 1, "color": "red"})
    );
    raw.patch(&format!("{A}?fieldValidation=Strict"), MERGE, extra)
        .await
        .expect(422);
    raw.patch(A, MERGE, json!({"spec": {"size": "big"}}))
        .await
        .expect(422);
    assert_eq!(
        team.install(crd().versions(["v2"])).unwrap_err().code(),
        422
    );
}

#[tokio::test]
async fn strategic_patches_are_for_built_ins() {
    let (_kcp, team, raw) = setup(&["a"]).await;
    raw.patch(A, STRATEGIC, json!({})).await.expect(415);
    let metadata = json!({"name": "s", "finalizers": ["a.io/x", "a.io/y"]});
    team.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
        .unwrap();
    let metadata =
        json!({"finalizers": ["a.io/z"], "$deleteFromPrimitiveList/finalizers": ["a.io/x"]});
    let patch = json!({"metadata": metadata, "stringData": {"k": "v"}});
    let secret = raw
        .patch("/api/v1/namespaces/default/secrets/s", STRATEGIC, patch)
        .await
        .expect(200);
    assert_eq!(
        secret["metadata"]["finalizers"],
        json!(["a.io/y", "a.io/z"])
    );
    assert_eq!(secret["data"], json!({"k": "dg=="}));
}

#[tokio::test]
async fn oversized_bodies_and_exploding_patches_are_refused() {
    let (_kcp, _, raw) = setup(&["a"]).await;
    raw.patch(A, MERGE, json!({"spec": "x".repeat(4 << 20)}))
        .await
        .expect(413);
    raw.patch(A, MERGE, json!({"spec": {"text": "x".repeat(100_000)}}))
        .await
        .expect(200);
    let doubling =
        (0..40).map(|n| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{n}")}));
    raw.patch(A, JSON_PATCH, doubling.collect())
        .await
        .expect(422);
}

/// Replaces a random part of `value` with something of another shape.
fn mangle(value: &mut Value, rng: &mut fastrand::Rng) {
    let parts: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    match rng.choice(parts).filter(|_| rng.u8(..5) > 0) {
        Some(part) => mangle(part, rng),
        None => {
            *value = rng
                .choice([
                    json!(null),
                    json!(-1),
                    json!("é"),
                    json!([[], 1]),
                    json!({"é": {"": 1}}),
                    json!(true),
                ])
                .unwrap()
        }
    }
}

#[tokio::test]
async fn mangled_bodies_get_an_answer() {
    let (_kcp, team, raw) = setup(&[]).await;
    let mut rng = fastrand::Rng::with_seed(7);
    let mut samples = Vec::new();
    for (path, mut object) in [
        (
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            kcp_kube::testing::Crd::new("b.io", "bs", "B").to_json(),
        ),
        (
            "/api/v1/namespaces",
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}, "status": {}}),
        ),
        (WIDGETS, widget("a")),
    ] {
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "K", "name": "o", "uid": "1"}]);
        samples.push((path, object));
    }
    for _ in 0..1500 {
        let (path, mut object) = rng.choice(&samples).unwrap().clone();
        let named = format!("{path}/{}", object["metadata"]["name"].as_str().unwrap());
        if rng.bool()
            && let Reply {
                code: 200, body, ..
            } = raw.get(&named).await
        {
            object = body;
        }
        mangle(&mut object, &mut rng);
        let named = format!(
            "{named}{}?fieldManager=m",
            if rng.u8(..4) == 0 { "/status" } else { "" }
        );
        let reply = match rng
            .choice(["POST", "PUT", "DELETE", MERGE, STRATEGIC, APPLY])
            .unwrap()
        {
            "POST" => raw.send("POST", path, object).await,
            method @ ("PUT" | "DELETE") => raw.send(method, &named, object).await,
            media => raw.patch(&named, media, object).await,
        };
        assert!(
            reply.code < 300 || reply.body["code"] == reply.code,
            "{reply:?}"
        );
    }
    assert!(team.create(json!([1])).is_err());
}
