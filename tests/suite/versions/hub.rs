//! One type for a v1 with `spec.size` and a v2 with `spec.replicas` and `spec.colour`.

use crate::versions::fixture::{schema, v1, v2, widget};
use kcp_kube::testing::{Crd, Kcp, Workspace};
use kcp_kube::versions::{Conversions, Hub, HubClient};
use kcp_kube::{Client, ErrorKind, Object, Source};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

const GROUP: &str = "example.io";
const WIDGETS: &str = "widgets.example.io";

macro_rules! widget_type {
    ($name:ident, $spec:ident, $version:literal, $($field:ident),*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        struct $name { metadata: ObjectMeta, spec: $spec }

        #[derive(Clone, Debug, Serialize, Deserialize)]
        struct $spec { $(#[serde(skip_serializing_if = "Option::is_none")] $field: Option<i64>),* }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &str = concat!("example.io/", $version);
            const GROUP: &str = GROUP;
            const KIND: &str = "Widget";
            const VERSION: &str = $version;
            const URL_PATH_SEGMENT: &str = "widgets";
            type Scope = k8s_openapi::NamespaceResourceScope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = ObjectMeta;
            fn metadata(&self) -> &ObjectMeta { &self.metadata }
            fn metadata_mut(&mut self) -> &mut ObjectMeta { &mut self.metadata }
        }
    };
}
widget_type!(V1, V1Spec, "v1", size);
widget_type!(V2, V2Spec, "v2", replicas, colour);

impl TryFrom<V1> for V2 {
    type Error = &'static str;

    fn try_from(V1 { metadata, spec }: V1) -> Result<Self, Self::Error> {
        if spec.size < Some(0) {
            return Err("the size is missing or negative");
        }
        Ok(Self {
            metadata,
            spec: V2Spec {
                replicas: spec.size,
                colour: None,
            },
        })
    }
}

impl From<V2> for V1 {
    fn from(V2 { metadata, spec }: V2) -> Self {
        Self {
            metadata,
            spec: V1Spec {
                size: spec.replicas,
            },
        }
    }
}

impl Hub for V2 {
    fn conversions() -> Conversions<Self> {
        Conversions::new().spoke::<V1>()
    }
}

/// The widget `a` at v1, with a field `extra` that no type knows.
async fn at_v1() -> (Kcp, Workspace, Crd) {
    let kcp = Kcp::start_strict().await.unwrap();
    let (team, crd) = (
        kcp.create_workspace("team").unwrap(),
        v1(GROUP).schema("v1", schema(&["size", "extra"])),
    );
    team.install(&crd).unwrap();
    let mut widget = widget(GROUP, "a");
    widget["spec"]["extra"] = 7.into();
    team.create(widget).unwrap();
    (kcp, team, crd)
}

async fn observe(client: &Client) -> (HubClient<V2>, Object) {
    let informer = client.informer(WIDGETS).start().unwrap();
    informer.synced().await.unwrap();
    (
        HubClient::new(client).unwrap(),
        informer.store().list().remove(0),
    )
}

fn grow(widget: &mut V2) -> Result<(), kcp_kube::BoxError> {
    widget.spec.replicas = widget.spec.replicas.map(|it| it + 1);
    Ok(())
}

#[tokio::test]
async fn a_workspace_at_v1_is_read_watched_and_written_as_the_hub() {
    let (kcp, team, _) = at_v1().await;
    let client = kcp
        .client()
        .unwrap()
        .with_source(Source::workspace(team.cluster()))
        .unwrap();
    let (hub, seen) = observe(&client).await;
    assert_eq!(
        hub.get(&seen).await.unwrap().found().unwrap().spec.replicas,
        Some(3)
    );
    hub.update(&seen, grow).await.unwrap();
    let informer = hub.informer().await.unwrap().start().unwrap();
    informer.synced().await.unwrap();
    assert_eq!(informer.store().list()[0].spec.replicas, Some(4));

    let paint = hub.update(&seen, |widget| {
        widget.spec.colour = Some(1);
        Ok(())
    });
    let error = paint.await.unwrap_err();
    assert!(
        error.to_string().contains("cannot hold spec.colour"),
        "{error}"
    );
    assert_eq!(
        team.get(WIDGETS, "a").unwrap()["spec"],
        json!({"size": 4, "extra": 7})
    );
}

#[tokio::test]
async fn an_old_object_is_converted_only_where_nothing_is_lost() {
    let (kcp, team, _) = at_v1().await;
    let switch = |fields| {
        team.install(v2(GROUP, fields).schema("v1", schema(&["size", "extra"])))
            .unwrap()
    };
    let client = kcp.client().unwrap();
    switch(&["replicas", "colour"]);
    let (hub, seen) = observe(&client).await;
    let error = hub.update(&seen, grow).await.unwrap_err();
    assert!(
        error.to_string().contains("do not carry over spec.extra"),
        "{error}"
    );

    switch(&["replicas", "colour", "extra"]);
    let (blind, unseen) = observe(
        &client
            .with_source(Source::workspace(team.cluster()))
            .unwrap(),
    )
    .await;
    assert_eq!(
        blind.get(&unseen).await.unwrap_err().kind(),
        ErrorKind::Rejected
    );
    assert_eq!(
        blind.update(&unseen, grow).await.unwrap_err().kind(),
        ErrorKind::Rejected
    );
    hub.update(&seen, grow).await.unwrap();
    let stored = team.get("widgets.v2.example.io", "a").unwrap();
    assert_eq!(stored["spec"], json!({"replicas": 4, "extra": 7}));
}

#[test]
fn a_review_is_answered_with_the_same_conversions() {
    let answer = |size: i64| {
        let mut object = widget(GROUP, "a");
        object["spec"]["size"] = size.into();
        let request =
            json!({"uid": "1", "desiredAPIVersion": "example.io/v2", "objects": [object]});
        let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request});
        json!(V2::conversions().review(serde_json::from_value(review).unwrap()))["response"].take()
    };
    let converted = json!({"apiVersion": "example.io/v2", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"replicas": 3}});
    assert_eq!(
        (&answer(3)["uid"], &answer(3)["convertedObjects"]),
        (&json!("1"), &json!([converted]))
    );
    assert_eq!(answer(-1)["result"]["status"], "Failure");
}
