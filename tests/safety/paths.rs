//! No text can change a request's path, or lead to another workspace.

use crate::support::{Request, World, eventually, scenarios};
use kcp_kube::{Client, ErrorKind, Outcome, Patch, Resource, Result, Source};
use kube::core::DynamicObject;
use serde_json::{Value, json};

scenarios!(
    text_that_could_leave_its_segment_is_refused,
    other_text_stays_text
);

const ESCAPES: [&str; 7] = ["..", ".", "a/b", "../../../other", "a%2Fb", "%2e%2e", "/"];
/// Fine in some objects' names, and nowhere else in a path.
const ODD: [&str; 7] = [
    "*",
    "a?dryRun=All",
    "a#b",
    "a b",
    "a\r\nHost: b",
    "a\\..\\b",
    "a&b=c",
];

fn map(metadata: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
}

#[track_caller]
fn refused<T>(result: Result<T>, text: &str) {
    let kind = result.err().map(|error| error.kind());
    assert!(
        matches!(kind, Some(ErrorKind::InvalidInput | ErrorKind::Decode)),
        "{text:?}: {kind:?}"
    );
}

async fn text_that_could_leave_its_segment_is_refused(world: World) {
    let client = Client::from_config(world.config()).unwrap();
    let (cluster, namespace) = (world.workspace(0).cluster(), world.namespace());
    let workspace = client.workspace(cluster).unwrap();
    let created = workspace.create(
        "configmaps",
        &map(json!({"namespace": namespace, "name": "a"})),
    );
    let created = created.await.unwrap();
    let object = created.object().unwrap();
    let delete_as = async |field: &str, text: &str| {
        let mut json: Value = created.parse()?;
        *json.pointer_mut(field).unwrap() = text.into();
        let fetched: DynamicObject = serde_json::from_value(json).unwrap();
        client
            .delete(&client.adopt("configmaps.v1", &fetched)?)
            .await
    };
    world.clear_requests();

    for text in ESCAPES {
        refused(
            workspace.get("configmaps", Some(namespace), text).await,
            text,
        );
        let body = map(json!({"namespace": namespace, "name": text}));
        refused(workspace.apply("configmaps", &body).await, text);
        refused(delete_as("/metadata/name", text).await, text);
    }
    // This would be a delete of the whole collection.
    refused(delete_as("/metadata/name", "").await, "");
    for text in ESCAPES.into_iter().chain(ODD) {
        refused(client.workspace(text), text);
        refused(client.with_source(Source::workspace(text)), text);
        refused(client.with_source(Source::endpoint_slice(text)), text);
        refused(client.informer(format!("widgets.x{text}.io")).start(), text);
        refused(client.informer("configmaps").namespace(text).start(), text);
        refused(Resource::new("", text), text);
        refused(object.resource().clone().with_version(text), text);
        refused(object.resource().clone().with_identity(text), text);
        refused(workspace.get("configmaps", Some(text), "a").await, text);
        refused(workspace.list("configmaps").namespace(text).await, text);
        refused(
            workspace
                .list("configmaps")
                .labels(format!("a={text}"))
                .await,
            text,
        );
        refused(workspace.apis(text).await, text);
        refused(
            workspace
                .create("configmaps", &map(json!({"namespace": text, "name": "b"})))
                .await,
            text,
        );
        refused(client.get(object).subresource(text).await, text);
        refused(delete_as("/metadata/namespace", text).await, text);
        refused(
            delete_as("/metadata/annotations/kcp.io~1cluster", text).await,
            text,
        );
        assert!(
            client
                .patch(object, Patch::merge(text, json!({})))
                .await
                .is_err()
        );
    }
    let discovery = format!("/clusters/{cluster}/api/v1");
    for request in world.requests() {
        assert_eq!(request.method, "GET");
        assert!(
            request.path == discovery || is_proof(&request, cluster),
            "{request:?}"
        );
    }
}

/// Whether this is one of the fixed reads that tell if `cluster` exists.
fn is_proof(request: &Request, cluster: &str) -> bool {
    let landmarks = [
        "apis/core.kcp.io/v1alpha1/logicalclusters/cluster",
        "api/v1/namespaces/default",
    ];
    request.path == "/readyz"
        || landmarks
            .iter()
            .any(|tail| request.path == format!("/clusters/{cluster}/{tail}"))
}

async fn other_text_stays_text(world: World) {
    let (ours, theirs) = (world.workspace(0), world.workspace(1));
    let collection = format!("/api/v1/namespaces/{}/configmaps", world.namespace());
    let bystander = theirs.create(&collection, map(json!({"name": "a"}))).await;
    let annotations = json!({
        "kcp.io/cluster": theirs.cluster(),
        "kcp.io/original-api-version": format!("../../{}/api/v1", theirs.cluster()),
    });
    let forged = map(json!({"name": "a", "labels": world.labels(), "annotations": annotations}));
    ours.create(&collection, forged).await;

    let client = Client::from_config(world.config()).unwrap();
    let informer = client
        .informer("configmaps")
        .labels(world.label())
        .start()
        .unwrap();
    let object = eventually("the object", async || informer.store().list().pop()).await;
    drop(informer);
    let (workspace, base) = (
        client.workspace_of(&object),
        format!("/clusters/{}{collection}", ours.cluster()),
    );
    for text in ODD {
        world.clear_requests();
        assert!(
            workspace
                .get("configmaps", object.namespace(), text)
                .await
                .unwrap()
                .is_gone()
        );
        let sent = world
            .requests()
            .into_iter()
            .rfind(|request| !request.is_watch() && !is_proof(request, ours.cluster()))
            .unwrap();
        let path = percent_encoding::percent_decode_str(&sent.path)
            .decode_utf8()
            .unwrap();
        assert_eq!((&*path, &*sent.query), (&*format!("{base}/{text}"), ""));
    }
    let list = workspace.list("configmaps").namespace(world.namespace());
    assert!(
        list.fields("metadata.name=a&watch#/../..")
            .await
            .unwrap()
            .is_empty()
    );
    let label = client
        .edit_metadata(&object)
        .label("a", "b")
        .field_manager("x&dryRun=All");
    label.await.unwrap();
    assert_eq!(
        ours.get(&format!("{collection}/a")).await.unwrap()["metadata"]["labels"]["a"],
        "b"
    );

    assert_eq!(
        client.delete(&object).await.unwrap().outcome(),
        Outcome::Deleted
    );
    assert_eq!(ours.get(&format!("{collection}/a")).await, None);
    assert_eq!(
        theirs.get(&format!("{collection}/a")).await,
        Some(bystander)
    );
}
