//! Owners in another workspace, and the stored format.

use crate::gc::fixture::{Kind, PIN, Running, Site, Stage, Thing, dangling, on_all};
use crate::support::{Fault, Request};
use kcp_kube::{
    ErrorKind,
    gc::{Collector, HoldKind, OWNERS_ANNOTATION},
    testing::Kcp,
};
use serde_json::{Value, json};

on_all!(
    all_three_policies,
    refused_references_keep_the_dependent,
    another_collector_releases_the_owner,
    the_owners_workspace_seems_empty,
);

pub(crate) fn entry(owner: &Thing) -> Value {
    let mut entry = owner.blocking();
    entry["cluster"] = owner.space.cluster().into();
    entry["namespace"] = owner.json["metadata"]["namespace"].clone();
    entry
}

pub(crate) async fn annotated(site: &Site, name: &str, owners: impl ToString) -> Thing {
    let metadata = json!({"annotations": {"kcp-kube.io/owners": owners.to_string()}});
    site.make(Kind::Widget, name, metadata).await
}

fn start(stage: &Stage) -> Running {
    let (owners, dependents) = (stage.one.space.cluster(), stage.two.space.cluster());
    Running::new(stage.collector().allow(owners, dependents))
}

async fn all_three_policies(stage: Stage) {
    let (one, two, gc) = (&stage.one, &stage.two, start(&stage));
    let (back, fore) = (one.widget("back", &[]).await, one.widget("fore", &[]).await);
    let kind = one.widget("kind", &[]).await;
    let of_back = annotated(two, "of-back", json!([entry(&back)])).await;
    let of_fore = annotated(two, "of-fore", json!([entry(&fore)])).await;
    of_fore.edit(json!({"finalizers": [PIN]})).await;
    let shared = annotated(two, "shared", json!([entry(&back), entry(&kind)])).await;
    two.barrier().await;
    of_back.is_untouched().await;

    back.delete("Background").await;
    of_back.goes().await;
    let stored = |metadata: &Value| {
        let text = metadata["annotations"][OWNERS_ANNOTATION].as_str();
        text.map(|text| serde_json::from_str::<Value>(text).unwrap())
    };
    (shared.comes_to("one owner", |it| stored(it) == Some(json!([entry(&kind)])))).await;
    let managers = shared.exists().await["managedFields"].to_string();
    assert!(
        managers.contains(r#""manager":"kcp-kube-gc""#),
        "{managers}"
    );

    fore.delete("Foreground").await;
    (gc.holds(&fore, HoldKind::RemainingDependents, "of-fore")).await;
    of_fore.unpin().await;
    fore.goes().await;
    assert!(of_fore.metadata().await.is_none());

    kind.delete("Orphan").await;
    kind.goes().await;
    assert_eq!(stored(&shared.exists().await), None);
}

async fn refused_references_keep_the_dependent(stage: Stage) {
    let (one, two) = (&stage.one, &stage.two);
    let (gone, strict) = (one.map("gone", &[]).await, two.map("strict", &[]).await);
    gone.delete("Background").await;
    let with = |field: &str, value: Value| {
        let mut entry = entry(&gone);
        entry[field] = value;
        json!([entry]).to_string()
    };
    let mut kept = Vec::new();
    for (text, words) in [
        ("s3cret".to_owned(), "not a JSON array"),
        (with("s3cret", json!(1)), "not a JSON array"),
        (with("uid", json!("")), "empty field"),
        (with("cluster", json!("root:one")), "logical cluster"),
        (with("cluster", json!("*")), "logical cluster"),
        (with("cluster", json!("third")), "allow list"),
        (with("namespace", Value::Null), "lacks a namespace"),
        (json!(vec![entry(&gone); 65]).to_string(), "more than 64"),
    ] {
        let thing = annotated(two, &format!("kept{}", kept.len()), text).await;
        thing.set_owners(&[dangling()]).await;
        kept.push((thing, words));
    }
    // The list has a direction.
    let backwards = annotated(one, "backwards", json!([entry(&strict)])).await;

    let gc = start(&stage);
    strict.delete("Foreground").await;
    strict.goes().await;
    for (thing, words) in &kept {
        let hold = gc.holds(thing, HoldKind::RefusedReference, words).await;
        assert!(!hold.reason().contains("s3cret"), "{hold}");
        thing.is_left_with(&[dangling()]).await;
    }
    (gc.holds(&backwards, HoldKind::RefusedReference, "allow list")).await;
    backwards.is_untouched().await;
}

/// kcp's own collector knows nothing of the annotation, and may be the quicker one.
async fn another_collector_releases_the_owner(stage: Stage) {
    let tap = stage.world.tap();
    let owner = stage.one.widget("owner", &[]).await;
    let dependent = annotated(&stage.two, "dependent", json!([entry(&owner)])).await;
    let path = dependent.path.clone();
    let refuse = move |it: &Request| it.method == "PATCH" && it.path.ends_with(&path);
    tap.inject(move |request| refuse(request).then_some(Fault::status(403)));
    let gc = start(&stage);
    owner.delete("Orphan").await;
    gc.holds(&owner, HoldKind::RemainingDependents, "403").await;
    owner.unpin().await;
    gc.holds(&dependent, HoldKind::FailedWrite, "403").await;
    tap.heal();
    let is_free = |it: &Value| it["annotations"][OWNERS_ANNOTATION].is_null();
    dependent.comes_to("no annotation", is_free).await;
}

/// So a shard answers its admin about a workspace that has moved away.
async fn the_owners_workspace_seems_empty(stage: Stage) {
    let (tap, owner) = (stage.world.tap(), stage.one.map("owner", &[]).await);
    let dependent = annotated(&stage.two, "dependent", json!([entry(&owner)])).await;
    owner.delete("Background").await;
    tap.inject(|request| {
        let proofs = ["/logicalclusters/cluster", "/namespaces/default"];
        let is_proof = proofs.iter().any(|it| request.path.ends_with(it));
        is_proof.then_some(Fault::status(404))
    });
    let gc = start(&stage);
    (gc.holds(
        &dependent,
        HoldKind::UnprovenOwner,
        "still has the workspace",
    ))
    .await;
    tap.heal();
    dependent.goes().await;
}

#[tokio::test]
async fn the_allow_list_takes_cluster_names() {
    let kcp = Kcp::start_strict().await.unwrap();
    for bad in ["root:team", "*", ""] {
        let collector = Collector::new(&kcp.client().unwrap()).allow(bad, "root");
        let error = collector.run().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
}

#[test]
fn the_stored_format_is_documented() {
    let (_, table) = include_str!("../../../docs/stored-format.md")
        .split_once("## Garbage collector")
        .unwrap();
    for name in [
        OWNERS_ANNOTATION,
        "kcp-kube-gc",
        "orphan",
        "foregroundDeletion",
    ] {
        assert!(table.contains(&format!("`{name}`")), "{name}");
    }
}
