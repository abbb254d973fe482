//! The one informer of APIBindings that a client's parts share.

use kcp_kube::claims::Claims;
use kcp_kube::testing::{ExportSpec, Fault};
use kcp_kube::{Client, Resource};
use tokio::time::sleep;

use crate::informers::kit::*;

#[tokio::test(start_paused = true)]
async fn clusters_pins_claims_and_a_factory_share_one_watch_of_bindings_and_one_of_crds() {
    let rig = Rig::without_widgets().await;
    let spec = ExportSpec::new("widgets").resource(widgets());
    let export = rig.kcp.root().export(spec).unwrap();
    rig.one.bind(&export).unwrap();
    add(&rig.one, "a");
    let client = rig.client();
    let pinned = WIDGETS.parse::<Resource>().unwrap();
    let pinned = pinned.with_identity(export.identity()).unwrap();

    let clusters = client.clusters().unwrap();
    let informers =
        ["a!=b", "c!=d"].map(|labels| client.informer(&pinned).labels(labels).start().unwrap());
    // Without `include`, the metadata of bindings and CRDs would be watched like any resource's.
    let claims = Claims::builder(&client).include("configmaps");
    let _claims = claims.start().await.unwrap();
    let factory = client.factory().include("*.example.io").start().unwrap();
    factory.settled().await;
    for informer in &informers {
        rig.converge(informer).await;
    }
    sleep(seconds(10)).await;

    assert!(clusters.get(&rig.one.cluster().parse().unwrap()).is_some());
    let watches = [
        "apibindings.apis.kcp.io",
        "customresourcedefinitions.apiextensions.k8s.io",
    ];
    assert_eq!(watches.map(|it| rig.kcp.open_watches_of(it)), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn bindings_are_read_at_the_newest_version_served() {
    let rig = Rig::without_widgets().await;
    let export = rig.kcp.root().export(ExportSpec::new("widgets")).unwrap();
    rig.one.bind(&export).unwrap();
    let version = async |client: Client| {
        let bindings = client.bindings().unwrap();
        bindings.synced().await.unwrap();
        let mut all = bindings.store().list().into_iter();
        let binding = all.find(|it| it.export() == Some(("root", "widgets")));
        binding.unwrap().object().resource().to_string()
    };
    assert_eq!(
        version(rig.client()).await,
        "apibindings.v1alpha2.apis.kcp.io"
    );
    rig.kcp
        .inject(Fault::text(404, "404 page not found").on_path("/v1alpha2/apibindings"));
    assert_eq!(
        version(rig.client()).await,
        "apibindings.v1alpha1.apis.kcp.io"
    );
}
