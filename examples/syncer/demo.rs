//! Two tenants, one provider and a target, all inside this process.

use anyhow::{Context, Result};
use kcp_kube::{
    Client, Source,
    sync::{SyncedResource, Syncer},
    testing::{Crd, ExportSpec, Kcp},
};
use serde_json::{Value, json};
use std::time::Duration;

const WIDGETS: &str = "widgets.example.io";

pub(crate) async fn run() -> Result<()> {
    let crd = Crd::new("example.io", "widgets", "Widget").status();
    let (kcp, cluster) = (Kcp::start_strict().await?, Kcp::start_strict().await?);
    let target = cluster.root();
    target.install(&crd)?;
    let provider = kcp.create_workspace("provider")?;
    let export = provider.export(ExportSpec::new("widgets").resource(&crd))?;

    let source = Client::from_config(provider.provider_config())?;
    let source = source.with_source(Source::endpoint_slice("widgets"))?;
    let syncer = Syncer::new("demo", &source, &Client::from_config(target.config())?);
    let syncer = syncer.resource(SyncedResource::new(WIDGETS));
    tokio::spawn(syncer.run());

    let tenants = [kcp.create_workspace("red")?, kcp.create_workspace("blue")?];
    for tenant in &tenants {
        tenant.bind(&export)?;
        let (metadata, spec) = (json!({"name": "a"}), json!({"for": tenant.path()}));
        tenant.create(
            json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": metadata, "spec": spec}),
        )?;
        println!("{} creates the widget default/a", tenant.path());
    }
    let copies = until(|| target.list(WIDGETS).ok().filter(|all| all.len() == 2)).await?;
    for copy in copies {
        let key = format!("{}/a", text(&copy["metadata"]["namespace"]));
        println!("the target has {key} for {}", text(&copy["spec"]["for"]));
        target.patch_status(WIDGETS, &key, json!({"status": {"phase": "Ready"}}))?;
    }
    for tenant in &tenants {
        let read = || tenant.get(WIDGETS, "default/a").ok();
        let widget = until(|| read().filter(|widget| widget["status"].is_object())).await?;
        println!(
            "{} sees {}, and deletes it",
            tenant.path(),
            widget["status"]
        );
        tenant.delete(WIDGETS, "default/a")?;
        until(|| read().is_none().then_some(())).await?;
    }
    println!("the target has {} copies", target.list(WIDGETS)?.len());
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

async fn until<T>(check: impl Fn() -> Option<T>) -> Result<T> {
    let poll = async {
        loop {
            match check() {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    let done = tokio::time::timeout(Duration::from_secs(60), poll).await;
    done.context("the syncer did not catch up")
}
