use kcp_kube::testing::Kcp;
use serde_json::{Value, json};

use crate::embedded::raw::*;

const ORIGINAL: &str = "kcp.io/original-api-version";

#[tokio::test]
async fn workspaces_are_reached_by_name_and_path() {
    let (kcp, team, _) = setup(&["a"]).await;
    let child = team.create_workspace("child").unwrap();
    let shard = Raw::over_tcp(kcp.config());
    for cluster in [team.cluster(), "root:team"] {
        assert_eq!(
            shard
                .get(&format!("/clusters/{cluster}{WIDGETS}"))
                .await
                .names(),
            ["a"]
        );
    }
    assert_eq!(
        kcp.workspace(&format!("{}:child", team.cluster()))
            .unwrap()
            .path(),
        child.path()
    );
    assert_eq!(
        shard.get("/clusters/root:x/api").await.expect(404)["details"]["name"],
        "root:x"
    );
    shard.get("/clusters/Root/api").await.expect(400);
    assert!(
        shard
            .get("/clusters/unknown/api/v1/secrets")
            .await
            .names()
            .is_empty()
    );
    assert_eq!(
        kcp.create_workspace("team").unwrap_err().reason(),
        "AlreadyExists"
    );
    assert_eq!(kcp.create_workspace("a/b").unwrap_err().code(), 422);
}

#[tokio::test]
async fn the_annotation_names_the_stored_version_unless_a_forgery_survives() {
    let (kcp, team, own) = setup(&["old", "forged"]).await;
    let forgery =
        json!({"metadata": {"annotations": {ORIGINAL: "evil.io/v9", "kcp.io/cluster": "root"}}});
    team.patch(RESOURCE, "forged", forgery).unwrap();
    team.install(crd().versions(["v2"]).retired("v1")).unwrap();
    let shard = Raw(kcp.kube_client());
    let seen = async |path: &str| {
        let list = shard
            .get_as(&format!("/clusters/*{path}"), METADATA_LIST)
            .await
            .expect(200);
        let annotations = list["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| &item["metadata"]["annotations"]);
        annotations
            .filter(|a| a["kcp.io/cluster"] == team.cluster())
            .map(|a| a[ORIGINAL].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        seen("/apis/example.io/v1/widgets").await,
        ["evil.io/v9", "example.io/v1"]
    );
    assert_eq!(
        seen("/apis/example.io/any/widgets").await,
        ["example.io/v1", "example.io/v1"]
    );
    assert_eq!(seen("/api/v1/namespaces").await, [""]);
    team.patch(RESOURCE, "old", json!({})).unwrap();
    assert_eq!(
        seen("/apis/example.io/any/widgets").await,
        ["example.io/v1", "example.io/v2"]
    );

    assert_eq!(own.get(WIDGETS).await.expect(404), "404 page not found");
    let one = own
        .get_as(
            "/apis/example.io/v2/namespaces/default/widgets/old",
            METADATA,
        )
        .await
        .expect(200);
    assert_eq!(
        one["metadata"]["annotations"],
        json!({"kcp.io/cluster": team.cluster()})
    );
}

#[tokio::test]
async fn the_wildcard_refuses_and_misleads_as_kcp_does() {
    let (kcp, team, _) = setup(&["a"]).await;
    let shard = Raw(kcp.kube_client());
    let namespaced = format!("/clusters/*{WIDGETS}");
    shard.get(ALL_WIDGETS).await.expect(404);
    shard.get(&format!("{namespaced}/a")).await.expect(405);
    shard
        .send("POST", &namespaced, widget("b"))
        .await
        .expect(405);
    shard.get_as(ALL_WIDGETS, METADATA).await.expect(406);
    shard.get(&format!("{ALL_WIDGETS}:")).await.expect(500);
    let protobuf = METADATA_LIST.replace("json", "vnd.kubernetes.protobuf");
    shard.get_as(ALL_WIDGETS, &protobuf).await.expect(406);
    assert_eq!(
        shard
            .get_as(ALL_WIDGETS, &format!("{protobuf},{METADATA_LIST}"))
            .await
            .names(),
        ["a"]
    );
    for (path, count) in [
        (namespaced, 0),
        (
            format!("{ALL_WIDGETS}?fieldSelector=metadata.namespace%3Ddefault"),
            0,
        ),
        (format!("{ALL_WIDGETS}?fieldSelector=metadata.name%3Da"), 1),
        (
            "/clusters/*/api/v1/namespaces?fieldSelector=metadata.name%3Ddefault".into(),
            0,
        ),
        ("/clusters/*/api/v1/namespaces".into(), 2),
    ] {
        assert_eq!(
            shard.get_as(&path, METADATA_LIST).await.names().len(),
            count,
            "{path}"
        );
    }
    team.uninstall(crd()).unwrap();
    shard.get_as(ALL_WIDGETS, METADATA_LIST).await.expect(404);
}

#[tokio::test]
async fn discovery_shows_served_versions_by_preference() {
    let (kcp, team, raw) = setup(&[]).await;
    team.install(crd().versions(["v1beta1", "x", "v10", "v2"]).retired("v1"))
        .unwrap();
    let group = raw.get("/apis/example.io").await.expect(200);
    let versions: Vec<_> = group["versions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|v| &v["version"])
        .collect();
    assert_eq!(versions, ["v10", "v2", "v1beta1", "x"]);
    assert_eq!(
        raw.get("/apis/example.io/v2").await.expect(200)["resources"][1]["name"],
        "widgets/status"
    );
    assert_eq!(
        raw.get("/apis/example.io/v1").await.expect(200)["resources"],
        json!([])
    );
    let everywhere = Raw(kcp.kube_client())
        .get("/clusters/*/apis")
        .await
        .expect(200)
        .to_string();
    assert!(everywhere.contains("apis.kcp.io") && !everywhere.contains("example.io"));
}

#[tokio::test]
async fn label_selectors() {
    let (_kcp, team, raw) = setup(&["a", "b", "c"]).await;
    team.patch(
        RESOURCE,
        "a",
        json!({"metadata": {"labels": {"x": "1", "y": ""}}}),
    )
    .unwrap();
    team.patch(RESOURCE, "b", json!({"metadata": {"labels": {"x": "2"}}}))
        .unwrap();
    let select = async |text: &str| {
        let text: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
        raw.get(&format!("{WIDGETS}?labelSelector={text}")).await
    };
    for (text, names) in [
        ("x=1", "a"),
        ("x!=1", "bc"),
        ("!x", "c"),
        ("x in (1, 2),!y", "b"),
        ("x notin (2)", "ac"),
        ("y=", "a"),
        ("x>1", "b"),
    ] {
        assert_eq!(select(text).await.names().concat(), names, "{text}");
    }
    for text in ["x=,", "x in 1", "é=1", "x y", "x=a/b"] {
        select(text).await.expect(400);
    }
}

#[tokio::test]
async fn pages_show_one_revision_until_it_is_compacted() {
    let (kcp, team, raw) = setup(&["a", "b", "c", "d", "e"]).await;
    let page = async |previous: &Value| {
        raw.get(&format!(
            "{WIDGETS}?limit=2&continue={}",
            previous["metadata"]["continue"].as_str().unwrap_or("")
        ))
        .await
    };
    let first = page(&Value::Null).await.expect(200);
    team.delete(RESOURCE, "c").unwrap();
    team.create(widget("bb")).unwrap();
    team.patch(RESOURCE, "d", json!({"spec": {"size": 2}}))
        .unwrap();
    assert_eq!(page(&first).await.names(), ["c", "d"]);
    let second = page(&first).await.expect(200);
    assert_eq!(second["metadata"]["remainingItemCount"], 1);
    assert_eq!(second["items"][1]["spec"]["size"], 1);
    assert_eq!(
        second["metadata"]["resourceVersion"],
        first["metadata"]["resourceVersion"]
    );
    assert_eq!(page(&second).await.names(), ["e"]);
    kcp.compact();
    assert_eq!(page(&second).await.expect(410)["reason"], "Expired");
    raw.get(&format!("{WIDGETS}?continue=nonsense"))
        .await
        .expect(400);
    let future = raw
        .get(&format!("{WIDGETS}?resourceVersion=99999"))
        .await
        .expect(504);
    assert_eq!(
        future["details"]["causes"][0]["reason"],
        "ResourceVersionTooLarge"
    );
}

async fn page_through(workspaces: usize, each: usize) {
    let kcp = Kcp::start().await.unwrap();
    for number in 0..workspaces {
        let workspace = kcp.create_workspace(&format!("w{number}")).unwrap();
        workspace.install(crd()).unwrap();
        (0..each).for_each(|number| drop(workspace.create(widget(&format!("o{number}"))).unwrap()));
    }
    let (shard, mut token, mut uids) = (
        Raw(kcp.kube_client()),
        String::new(),
        std::collections::HashSet::new(),
    );
    loop {
        let page = shard
            .get_as(
                &format!("{ALL_WIDGETS}?limit=97&continue={token}"),
                METADATA_LIST,
            )
            .await
            .expect(200);
        assert!(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .all(|item| uids.insert(item["metadata"]["uid"].to_string()))
        );
        match page["metadata"]["continue"].as_str() {
            Some(next) => token = next.into(),
            None => break assert_eq!(uids.len(), workspaces * each),
        }
    }
}

#[tokio::test]
async fn pages_cut_through_clusters() {
    page_through(30, 10).await;
}

#[tokio::test]
#[ignore = "slow: 10,000 workspaces with 100,000 objects"]
async fn a_large_shard() {
    page_through(10_000, 10).await;
}
