//! Whole objects without their managedFields, and objects that are decoded only when asked.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kcp_kube::controller::{Action, Controller};
use kcp_kube::testing::{Fault, Kcp, Verb};
use kcp_kube::{Client, ErrorKind, Informer, Item, Source};
use serde_json::{Value, json};

use crate::informers::kit::{paged, until};
use crate::support::{World, scenarios};

scenarios!(lean_forms_lack_managed_fields_and_nothing_else);

async fn only<T: Item>(informer: &Informer<T>, resource_version: &Value) -> T {
    let is_there = |item: &T| item.as_ref().resource_version() == resource_version;
    until("the object", || {
        informer.store().list().iter().any(is_there)
    })
    .await;
    informer.store().list().remove(0)
}

async fn lean_forms_lack_managed_fields_and_nothing_else(world: World) {
    let space = world.workspace(0);
    let maps = format!("/api/v1/namespaces/{}/configmaps", world.namespace());
    let metadata = json!({
        "name": "a",
        "labels": world.labels(),
        "annotations": {"note": "\"managedFields\": [], é\n"},
    });
    let data = json!({"managedFields": "}", "metadata": "\\"});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    let mut written = space.create(&maps, map).await;

    let client = Client::from_config(space.config()).unwrap();
    let client = client.with_source(Source::single()).unwrap();
    let informer = || client.informer("configmaps").labels(&*world.label());
    let whole = informer().typed::<ConfigMap>().start().unwrap();
    let typed = informer().drop_managed_fields().typed::<ConfigMap>();
    let dynamic = informer().dynamic().drop_managed_fields().start().unwrap();
    let (typed, lazy) = (typed.start().unwrap(), informer().lazy::<ConfigMap>());
    let lazy = lazy.start().unwrap();

    let reconciled = Arc::new(parking_lot::Mutex::new(None));
    let noted = reconciled.clone();
    let controller = Controller::new(&lazy).run(move |request| {
        let noted = noted.clone();
        async move {
            if let Some(map) = request.object() {
                *noted.lock() = Some(map.decode()?.into_arc());
            }
            Ok(Action::await_change())
        }
    });
    let _controller = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(controller));

    // First as listed, then as watched.
    for turn in ["1", "2"] {
        let version = &written["metadata"]["resourceVersion"];
        let mut expected = ConfigMap::clone(&*only(&whole, version).await);
        assert!(expected.metadata.managed_fields.take().is_some());
        assert_eq!(*only(&typed, version).await, expected);
        let untyped = only(&dynamic, version).await;
        assert_eq!(untyped.metadata, expected.metadata);
        assert_eq!(untyped.data["data"], json!(expected.data));
        assert_eq!(*only(&lazy, version).await.decode().unwrap(), expected);
        until("the reconcile", || {
            reconciled.lock().as_deref() == Some(&expected)
        })
        .await;
        let patch = json!({"data": {"turn": turn}});
        written = space.merge(&format!("{maps}/a"), patch).await;
    }
}

/// A client whose every list has just this item.
async fn listing(item: &str) -> (Kcp, Client) {
    let kcp = Kcp::start().await.unwrap();
    let list =
        format!(r#"{{"kind":"List","metadata":{{"resourceVersion":"1"}},"items":[{item}]}}"#);
    kcp.inject(Fault::raw(200, list).on_verb(Verb::List));
    kcp.inject(Fault::hang().on_verb(Verb::Watch));
    let client = Client::builder().watch_options(paged());
    let client = client.config(kcp.root().config()).unwrap();
    (kcp, client.with_source(Source::single()).unwrap())
}

#[tokio::test]
async fn members_are_cut_out_wherever_they_stand() {
    let managed = r#""managedFields" : [{"manager":"a,}"}]"#;
    for item in [
        format!(r#"{{"metadata":{{{managed},"name":"a"}},"data":{{"k":"v"}}}}"#),
        format!(r#"{{"data":{{"k":"v"}},"metadata":{{"name":"a",{managed}}}}}"#),
        format!(
            r#"{{ "immutable":true , "metadata":{{ "uid":"u" , {managed} , "name":"a" }} , "data":{{}} }}"#
        ),
        format!(r#"{{ "metadata":{{ {managed} , "name":"a" }} }}"#),
        r#"{"metadata":{"name":"a","managed\u0046ields":null}}"#.to_owned(),
        r#"{"metadata":{"name":"a"}}"#.to_owned(),
    ] {
        let mut expected: Value = serde_json::from_str(&item).unwrap();
        let metadata = expected["metadata"].as_object_mut().unwrap();
        metadata.remove("managedFields");
        let (_kcp, client) = listing(&item).await;
        let informer = || client.informer("configmaps");
        let lean = informer().full::<Value>().drop_managed_fields();
        let (lean, lazy) = (lean.start().unwrap(), informer().lazy::<ConfigMap>());
        let lazy = lazy.start().unwrap();
        tokio::try_join!(lean.synced(), lazy.synced()).unwrap();
        assert_eq!(*lean.store().list()[0], expected, "{item}");
        let expected: ConfigMap = serde_json::from_value(expected).unwrap();
        assert_eq!(
            *lazy.store().list()[0].decode().unwrap(),
            expected,
            "{item}"
        );
    }
}

#[tokio::test]
async fn a_lazy_object_that_does_not_fit_is_held_and_names_its_field_when_asked() {
    let (_kcp, client) = listing(r#"{"metadata":{"name":"a"},"immutable":"hunter2"}"#).await;
    let lazy = client.informer("configmaps").lazy::<ConfigMap>();
    let lazy = lazy.start().unwrap();
    lazy.synced().await.unwrap();
    let map = lazy.store().list().remove(0);
    let error = map.decode().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Decode);
    let shown = format!("{error} {map:?}");
    assert!(
        shown.contains("|a") && shown.contains("immutable"),
        "{shown}"
    );
    assert!(!shown.contains("hunter2"), "{shown}");
}
