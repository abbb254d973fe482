//! Consumers behind an endpoint slice or on several shards, on the embedded server.

use crate::{
    rig::{hashed, start},
    support::eventually,
};
use kcp_kube::{
    Client, Source,
    sync::{Related, SyncedResource, Syncer},
    testing::{Claim, Crd, Export, ExportSpec, Kcp, Shard, Workspace},
};
use serde_json::{Value, json};
use std::time::Duration;

const WIDGETS: &str = "widgets.example.io";

/// One consumer on each of two shards, each with a widget `a`.
struct Provider {
    kcp: Kcp,
    second: Shard,
    export: Export,
    tenants: [Workspace; 2],
    target: Kcp,
}

impl Provider {
    async fn start() -> Self {
        let (kcp, target) = (Kcp::start().await.unwrap(), Kcp::start().await.unwrap());
        let crd = Crd::new("example.io", "widgets", "Widget").status();
        target.root().install(&crd).unwrap();
        let spec = ExportSpec::new("widgets")
            .resource(crd)
            .claim(Claim::new("", "secrets"));
        let export = kcp
            .create_workspace("provider")
            .unwrap()
            .export(spec)
            .unwrap();
        let second = kcp.add_shard("second").await.unwrap();
        let tenants = [
            kcp.create_workspace("one").unwrap(),
            second.create_workspace("two").unwrap(),
        ];
        for tenant in &tenants {
            tenant.bind(&export).unwrap();
            let widget = json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"secret": "down"}});
            tenant.create(widget).unwrap();
        }
        Self {
            kcp,
            second,
            export,
            tenants,
            target,
        }
    }

    fn syncer(&self) -> Syncer {
        let source = Client::from_config(self.export.workspace().provider_config()).unwrap();
        let widgets = SyncedResource::new(WIDGETS)
            .related(Related::down("secrets", "/spec/secret"))
            .related(Related::up("secrets", "/status/secret"));
        self.syncer_from(
            source
                .with_source(Source::endpoint_slice("widgets"))
                .unwrap(),
            widgets,
        )
    }

    fn syncer_from(&self, source: Client, resource: SyncedResource) -> Syncer {
        let target = Client::from_config(self.target.root().config()).unwrap();
        Syncer::new("id", &source, &target)
            .resource(resource)
            .grace_period(Duration::from_millis(200))
    }

    fn key(&self, index: usize, name: &str) -> String {
        format!(
            "{}/{name}",
            hashed(&format!("id/{}/default", self.tenants[index].cluster()))
        )
    }

    fn below(&self, resource: &str, index: usize, name: &str) -> Option<Value> {
        self.target
            .root()
            .get(resource, &self.key(index, name))
            .ok()
    }

    async fn copies(&self, count: usize) -> Vec<Value> {
        let list = || self.target.root().list(WIDGETS).unwrap();
        eventually(&format!("{count} copies"), async || {
            Some(list()).filter(|all| all.len() == count)
        })
        .await
    }
}

fn secret(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "data": {"a": "YQ=="}})
}

/// Several grace periods, in which a wrong deletion would happen.
async fn give_it_time() {
    tokio::time::sleep(Duration::from_secs(2)).await;
}

#[tokio::test]
async fn everything_travels_through_the_slice_and_unbinding_cleans_up() {
    let provider = Provider::start().await;
    let (_running, target) = (start(provider.syncer()), provider.target.root());
    provider.copies(2).await;
    for (index, tenant) in provider.tenants.iter().enumerate() {
        tenant.create(secret("default", "down")).unwrap();
        let copy = eventually("a secret below", async || {
            provider.below("secrets", index, "down")
        })
        .await;
        assert_eq!(
            copy["metadata"]["labels"],
            json!({"kcp-kube.io/syncer": "id"})
        );
        target
            .create(secret(
                copy["metadata"]["namespace"].as_str().unwrap(),
                "up",
            ))
            .unwrap();
        target
            .patch_status(
                WIDGETS,
                &provider.key(index, "a"),
                json!({"status": {"secret": "up"}}),
            )
            .unwrap();
        eventually("a secret above", async || {
            tenant.get("secrets", "default/up").ok()
        })
        .await;
        let status = || tenant.get(WIDGETS, "default/a").unwrap()["status"].take();
        eventually("the status", async || {
            (status()["secret"] == "up").then_some(())
        })
        .await;
    }

    let tenant = &provider.tenants[1];
    tenant.unbind(&provider.export).unwrap();
    eventually("the binding to go", async || {
        (provider.export.urls().len() == 1).then_some(())
    })
    .await;
    eventually("its secret to go", async || {
        provider.below("secrets", 1, "down").is_none().then_some(())
    })
    .await;
    assert_eq!(provider.below(WIDGETS, 1, "a"), None);
    assert!(
        tenant.get("secrets", "default/up").is_err()
            && tenant.get("secrets", "default/down").is_ok()
    );
    assert!(provider.below(WIDGETS, 0, "a").is_some());
}

#[tokio::test]
async fn copies_of_a_departed_cluster_go_only_when_every_list_is_fresh() {
    let provider = Provider::start().await;
    let running = start(provider.syncer());
    provider.copies(2).await;
    drop(running);
    provider.kcp.delete_workspace(&provider.tenants[0]).unwrap();

    for syncer in [
        provider.syncer().keep_departed(),
        provider.syncer().grace_period(Duration::from_secs(600)),
    ] {
        let _running = start(syncer);
        give_it_time().await;
        assert!(provider.below(WIDGETS, 0, "a").is_some());
    }
    provider.second.kill();
    let _running = start(provider.syncer());
    give_it_time().await;
    assert_eq!(provider.target.root().list(WIDGETS).unwrap().len(), 2);
    provider.second.revive();
    provider.copies(1).await;
    assert!(provider.below(WIDGETS, 1, "a").is_some());

    // With its last consumer, the slice loses its last URL.
    provider.kcp.delete_workspace(&provider.tenants[1]).unwrap();
    provider.copies(0).await;
}

#[tokio::test]
async fn a_missing_slice_and_a_hidden_secret_prove_nothing() {
    let provider = Provider::start().await;
    let _running = start(provider.syncer());
    provider.tenants[0]
        .create(secret("default", "down"))
        .unwrap();
    eventually("a secret below", async || {
        provider.below("secrets", 0, "down")
    })
    .await;
    provider.copies(2).await;

    let (bindings, slices) = (
        "apibindings.apis.kcp.io",
        "apiexportendpointslices.apis.kcp.io",
    );
    let rejected =
        json!({"spec": {"permissionClaims": [Claim::new("", "secrets").rejected().to_json()]}});
    provider.tenants[0]
        .patch(bindings, "widgets", rejected)
        .unwrap();
    provider.tenants[0]
        .patch(
            "secrets",
            "default/down",
            json!({"metadata": {"labels": {"a": "b"}}}),
        )
        .unwrap();
    let home = provider.export.workspace();
    let skip =
        json!({"metadata": {"annotations": {"apiexports.apis.kcp.io/skip-endpointslice": "true"}}});
    give_it_time().await;
    home.patch("apiexports.apis.kcp.io", "widgets", skip)
        .unwrap();
    home.delete(slices, "widgets").unwrap();
    assert!(home.get(slices, "widgets").is_err());
    give_it_time().await;
    assert_eq!(provider.target.root().list(WIDGETS).unwrap().len(), 2);
    assert!(provider.below("secrets", 0, "down").is_some());
}

#[tokio::test]
async fn a_live_shard_does_not_speak_for_a_dead_one() {
    let provider = Provider::start().await;
    let syncer = || {
        let source = provider
            .kcp
            .client()
            .unwrap()
            .with_source(Source::shards())
            .unwrap();
        provider.syncer_from(source, SyncedResource::new("secrets"))
    };
    let running = start(syncer());
    for (index, tenant) in provider.tenants.iter().enumerate() {
        tenant.create(secret("default", "s")).unwrap();
        eventually("a copy", async || provider.below("secrets", index, "s")).await;
    }
    drop(running);
    provider.second.kill();
    provider.tenants[0]
        .patch(
            "secrets",
            "default/s",
            json!({"metadata": {"finalizers": null}}),
        )
        .unwrap();
    provider.tenants[0].delete("secrets", "default/s").unwrap();

    let _running = start(syncer());
    eventually("the orphan to go", async || {
        provider.below("secrets", 0, "s").is_none().then_some(())
    })
    .await;
    give_it_time().await;
    assert!(provider.below("secrets", 1, "s").is_some());
}
