//! The ready-made waiters for kcp's own objects.

use crate::support::{DEADLINE, Tap, World, kcp_scenarios};
use crate::waiters::common::{BRIEF, own, times_out_with, watches};
use kcp_kube::testing::{Claim, Crd, ExportSpec};

fn spec() -> ExportSpec {
    let widgets = Crd::new("example.io", "widgets", "Widget").status();
    let spec = ExportSpec::new("widgets").resource(widgets);
    spec.claim(Claim::new("", "configmaps"))
}

kcp_scenarios!(a_binding_brings_the_api_and_the_urls);

async fn a_binding_brings_the_api_and_the_urls(world: World) {
    let (home, consumer) = tokio::join!(world.new_workspace(), world.new_workspace_on(1));
    let export = home.export(spec()).await;
    let taps = [Tap::new(home.config()), Tap::new(consumer.config())];
    let provider = own(home.config());
    let brief = provider.wait(BRIEF);
    let slice = async || brief.endpoint_slice("widgets").await.unwrap_err();
    let ((), legacy) = tokio::join!(
        times_out_with("it has no URLs", slice),
        brief.export_urls("widgets")
    );
    let legacy = legacy.unwrap_err();
    assert!(legacy.to_string().contains("APIExportEndpointSlice"));

    let [wait, there] = taps.each_ref().map(|tap| own(tap.config()).wait(DEADLINE));
    let (urls, binding, ready, api, ()) = tokio::join!(
        wait.endpoint_slice("widgets"),
        there.binding("widgets"),
        there
            .object("apibindings.apis.kcp.io", None, "widgets")
            .condition("Ready"),
        there.api("widgets.example.io"),
        async {
            tokio::join!(watches(&taps[0], 1), watches(&taps[1], 2));
            consumer.bind(&export).await;
        }
    );
    assert_eq!(urls.unwrap(), [export.url(&consumer)]);
    assert_eq!(
        binding.unwrap().object().uid(),
        ready.unwrap().object().uid()
    );
    assert_eq!(api.unwrap().kind(), "Widget");
    if let Some(kcp) = world.kcp() {
        kcp.set_legacy_export_urls(true);
        // The legacy field lists every shard.
        let all = [export.url(&home), export.url(&consumer)];
        assert_eq!(wait.export_urls("widgets").await.unwrap(), all);
    }
}
