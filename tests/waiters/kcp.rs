//! The ready-made waiters for kcp's own objects, and those objects against kcp's own CRDs.

use crate::{
    common::{BRIEF, own, watches},
    support::{Bare, DEADLINE, JSON, Tap, World, elements, eventually, kcp_scenarios, text},
};
use kcp_kube::{
    Client, ErrorKind, Source,
    testing::{Claim, Crd, ExportSpec, Kcp},
};
use serde_json::{Value, json};
use std::{io::Write, path::PathBuf};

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
    let (slice, legacy) = tokio::join!(
        brief.endpoint_slice("widgets"),
        brief.export_urls("widgets")
    );
    let (slice, legacy) = (slice.unwrap_err(), legacy.unwrap_err());
    assert_eq!(slice.kind(), ErrorKind::Timeout);
    assert!(slice.to_string().contains("it has no URLs"), "{slice}");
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

/// kcp's CRDs are no part of this project, so their absence is no failure, even under CI.
fn crds() -> Option<Vec<Value>> {
    let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../shared/kcp-crds");
    let folder = std::env::var_os("KCP_KUBE_TEST_CRDS").map_or_else(beside, PathBuf::from);
    let Ok(files) = std::fs::read_dir(&folder) else {
        let why = format!("{} is absent; set KCP_KUBE_TEST_CRDS", folder.display());
        let line = format!("\n*** SKIPPED the check against kcp's CRDs: {why}\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        return None;
    };
    let files = files.map(|file| file.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "yaml"));
    let read = |path| serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    Some(files.map(read).collect())
}

/// Writes `object` and its status with strict validation. Returns what the server refused.
async fn copy(bare: &Bare, collection: &str, mut object: Value) -> Option<String> {
    let path = format!("{collection}/{}", text(&object["metadata"]["name"]));
    bare.delete(&path).await;
    for field in ["uid", "resourceVersion", "finalizers", "managedFields"] {
        object["metadata"].as_object_mut().unwrap().remove(field);
    }
    let strict = |path: &str| format!("{path}?fieldValidation=Strict");
    let mut reply = bare.raw("POST", &strict(collection), JSON, &object).await;
    if reply.status < 300 && !object["status"].is_null() {
        object["metadata"] = reply.json()["metadata"].take();
        let status = strict(&format!("{path}/status"));
        reply = bare.raw("PUT", &status, JSON, &object).await;
    }
    (reply.status >= 300).then(|| format!("{path}: {}", reply.json()["message"]))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn embedded_objects_are_valid_under_kcps_crds() {
    let Some(crds) = crds() else { return };
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let kcp = Kcp::start().await.unwrap();
    let export = kcp.root().export(spec()).unwrap();
    let consumer = kcp.create_workspace("consumer").unwrap();
    consumer.bind(&export).unwrap();
    kcp.set_legacy_export_urls(true);
    let spaces = [kcp.root(), consumer].map(|space| crate::support::Space::new(space.config()));

    let mut refused = Vec::new();
    assert_eq!(crds.len(), 6);
    for mut crd in crds {
        // kcp converts in its own code.
        crd["spec"]["conversion"] = json!({"strategy": "None"});
        bare.install(&crd).await;
        let (group, plural) = (&crd["spec"]["group"], &crd["spec"]["names"]["plural"]);
        for version in elements(&crd["spec"]["versions"]) {
            let path = ["/apis", text(group), text(&version["name"]), text(plural)].join("/");
            let mut copied = 0;
            for space in &spaces {
                let list = space.get(&path).await.unwrap_or_default();
                for object in elements(&list["items"]) {
                    refused.extend(copy(&bare, &path, object.clone()).await);
                    copied += 1;
                }
            }
            assert!(copied > 0, "the embedded server has no {path}");
        }
    }
    assert!(refused.is_empty(), "{refused:#?}");

    let wait = own(bare.config()).wait(DEADLINE);
    wait.binding("widgets").await.unwrap();
    let binding = wait.object("apibindings.apis.kcp.io", None, "widgets");
    binding.condition("Ready").await.unwrap();
    assert_eq!(wait.endpoint_slice("widgets").await.unwrap(), export.urls());
    assert_eq!(wait.export_urls("widgets").await.unwrap(), export.urls());

    // The tap speaks plain HTTP, as the slice's URL does.
    let tap = Tap::new(bare.config());
    let client = Client::from_config(tap.config()).unwrap();
    let client = client
        .with_source(Source::endpoint_slice("widgets"))
        .unwrap();
    let informer = client.informer("widgets.example.io").start().unwrap();
    let urls = eventually("the slice's URL", async || {
        let status = informer.status();
        let urls = Vec::from_iter(status.endpoints().map(|(url, _)| url.to_string()));
        (!urls.is_empty()).then_some(urls)
    });
    assert_eq!(urls.await, export.urls());
}
