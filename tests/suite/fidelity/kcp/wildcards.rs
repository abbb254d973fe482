//! A shard's `/clusters/*`.

use kcp_kube::testing::{Crd, ExportSpec};
use serde_json::json;

use super::session::{APIS, MAPS, Session, WIDGETS, named, widget, widgets};

const ANNOTATED: &str = "kind metadata/name metadata/annotations";

pub(super) async fn wildcards_of_a_shard(s: &Session<'_>) {
    s.workspaces(&["old", "new", "provider", "tenant"]).await;
    let all = |version: &str| format!("/clusters/*/apis/<group>/{version}/widgets");
    s.get(all("v1")).by_shard_admin().metadata().await;

    s.install("old", widgets().versions(["v1", "v2"])).await;
    s.install("new", widgets().versions(["v2", "v1"])).await;
    s.export(ExportSpec::new("widgets").resource(widgets().versions(["v1", "v2"])))
        .await;
    s.bind("tenant", "widgets", json!([])).await;
    for cluster in ["old", "new", "tenant"] {
        s.post(
            format!("/clusters/<{cluster}>/{WIDGETS}"),
            widget("v1", cluster),
        )
        .await;
    }

    // The annotation names the stored version, whatever the URL's.
    s.get(all("v1")).by_shard_admin().metadata().count(3).await;
    for version in ["v2", "v9"] {
        s.get(all(version))
            .by_shard_admin()
            .metadata()
            .only(ANNOTATED)
            .await;
    }
    s.get(all("v1") + "?resourceVersion=0")
        .by_shard_admin()
        .metadata()
        .only(ANNOTATED)
        .await;
    s.stream(all("v2"), "")
        .by_shard_admin()
        .metadata()
        .only(ANNOTATED)
        .await;
    s.get("/clusters/<new>/apis/<group>/v1/widgets")
        .metadata()
        .only(ANNOTATED)
        .await;
    s.get(format!("/clusters/<new>/{WIDGETS}/new"))
        .object_metadata()
        .await;

    // Whole objects need an identity, which a metadata list ignores.
    let bound = all("v2") + ":<widgets-identity>";
    s.get(all("v1")).by_shard_admin().await;
    s.get(&bound).by_shard_admin().await;
    s.get(&bound).by_shard_admin().metadata().names().await;
    s.stream(&bound, "").by_shard_admin().only(ANNOTATED).await;
    s.get(all("v1") + ":0000").by_shard_admin().await;

    for selector in [
        "fieldSelector=metadata.name%3Dold",
        "fieldSelector=metadata.namespace%3Ddefault",
        "labelSelector=absent",
    ] {
        s.get(format!("{}?{selector}", all("v1")))
            .by_shard_admin()
            .metadata()
            .names()
            .await;
    }
    s.get(format!("/clusters/*/{WIDGETS}"))
        .by_shard_admin()
        .metadata()
        .names()
        .await;
    s.get(all("v1")).metadata().await;
    s.get(format!("/clusters/*/{MAPS}/a"))
        .by_shard_admin()
        .await;
    s.post(format!("/clusters/*/{MAPS}"), named("a"))
        .by_shard_admin()
        .await;
    s.delete(format!("/clusters/*/{MAPS}/a"))
        .by_shard_admin()
        .await;

    // Only streamed: a wildcard metadata list of a built-in can crash kcp.
    s.post(format!("/clusters/<old>/{MAPS}"), named("fidelity"))
        .await;
    let (maps, by_name) = (
        "/clusters/*/api/v1/configmaps",
        "&fieldSelector=metadata.name%3Dfidelity",
    );
    s.stream(maps, by_name)
        .by_shard_admin()
        .metadata()
        .only(ANNOTATED)
        .await;
    s.stream(maps, by_name)
        .by_shard_admin()
        .only(ANNOTATED)
        .await;
    s.get("/clusters/*/api/v1/namespaces?fieldSelector=metadata.name!%3Dkube-system")
        .by_shard_admin()
        .only("metadata/name metadata/annotations/kcp.io~1cluster")
        .await;

    s.delete(format!("/clusters/<tenant>/{APIS}/apibindings/widgets"))
        .only("metadata/finalizers")
        .await;
    s.get(all("v1"))
        .by_shard_admin()
        .metadata()
        .names()
        .count(2)
        .await;
}

pub(super) async fn mixed_kinds_and_scopes(s: &Session<'_>) {
    s.workspaces(&["first", "second"]).await;
    s.post("/clusters/<second>/api/v1/namespaces", named("other"))
        .await;
    let crd = |plural: &str, kind: &str| Crd::new("<group>", plural, kind);
    for (plural, first, second) in [
        ("kinds", crd("kinds", "One"), crd("kinds", "Another")),
        (
            "narrows",
            crd("narrows", "Narrow"),
            crd("narrows", "Narrow").cluster_scoped(),
        ),
        (
            "wides",
            crd("wides", "Wide").cluster_scoped(),
            crd("wides", "Wide"),
        ),
    ] {
        let all = format!("/clusters/*/apis/<group>/v1/{plural}");
        for (cluster, crd) in [("first", first), ("second", second)] {
            let spec = crd.to_json()["spec"].take();
            s.install(cluster, crd).await;
            let places: &[_] = match (spec["scope"] == "Cluster", cluster) {
                (true, _) => &[""],
                (false, "first") => &["namespaces/default/"],
                (false, _) => &["namespaces/default/", "namespaces/other/"],
            };
            for place in places {
                let object = json!({"apiVersion": "<group>/v1", "kind": spec["names"]["kind"], "metadata": {"name": cluster}});
                s.post(
                    format!("/clusters/<{cluster}>/apis/<group>/v1/{place}{plural}"),
                    object,
                )
                .setup()
                .await;
            }
            s.get(&all)
                .by_shard_admin()
                .metadata()
                .only("metadata/name")
                .code(200)
                .await;
        }
        s.stream(&all, "")
            .by_shard_admin()
            .metadata()
            .only("metadata/name")
            .await;
        s.get(format!("/clusters/<second>/apis/<group>/v1/{plural}"))
            .metadata()
            .names()
            .await;
    }
}
