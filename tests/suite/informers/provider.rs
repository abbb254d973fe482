//! A service provider and its consumers, on the strict embedded server or a real kcp.

use kcp_kube::testing::{Crd, ExportSpec};
use kcp_kube::{Client, Source};
use serde_json::json;

use crate::informers::kit::brisk;
use crate::support::{Export, Space, World};

pub(crate) fn crd(world: &World) -> Crd {
    Crd::new(world.group(), "widgets", "Widget")
}

pub(crate) fn client(config: kube::Config, source: Source) -> Client {
    let client = Client::builder().watch_options(brisk()).config(config);
    client.unwrap().with_source(source).unwrap()
}

/// Creates a namespaced object of this kind, whose plural is `widgets`.
pub(crate) async fn create(world: &World, space: &Space, kind: &str, name: &str) {
    let (group, namespace) = (world.group(), world.namespace());
    let object =
        json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": name}});
    let path = format!("/apis/{group}/v1/namespaces/{namespace}/widgets");
    space.create(&path, object).await;
}

/// An export of widgets, and a consumer with the widget `a`.
pub(crate) async fn bound(world: &World) -> (Export, Space) {
    let (home, consumer) = tokio::join!(world.new_workspace(), world.new_workspace());
    let export = home
        .export(ExportSpec::new("widgets").resource(crd(world)))
        .await;
    consumer.bind(&export).await;
    create(world, &consumer, "Widget", "a").await;
    (export, consumer)
}

/// The provider's client, whose URL names its workspace by path.
pub(crate) async fn by_path(world: &World, export: &Export, slice: &str) -> Client {
    let home = export.workspace();
    let mut config = world.provider_config(home).await;
    let url = home.url().replace(home.cluster(), home.path());
    config.cluster_url = url.parse().unwrap();
    client(config, Source::endpoint_slice(slice))
}
